"""A run's row in the ledger: flat facts and amounts, ready to be priced.

resolve.sql makes the row from a run's accounting record and its profile. `run_row_of` makes the
same row from a profile alone, so that most reports need not open the ledger. Change a rule in
both: tests/ledger/test_run_row.py holds that they agree.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
import re
import time

from kempnerpulse.core.config import Settings
from kempnerpulse.core.maths import product, ratio
from kempnerpulse.summary.model import QUANTITIES, Summary

from .pricing.carbon import grid_intensity
from .pricing.prices import STEADY, Amounts, Bill, factors_for, price
from .profile import RunFacts, profile_details, run_facts

FAILED_STATES = ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
_GIB = 2**30


class RunRow(RunFacts):
    """One run, with the columns that resolve.sql gives. None is unknown."""

    # Only accounting knows these.
    group: str | None
    gid: int | None
    cancelled_by_uid: int | None
    eligible_unix_seconds: float | None

    counted: bool  # False if another row bills the same time.
    failed: bool
    # Where the run lies, in Unix seconds. One that never started lies at its submission.
    begins: float | None
    stops: float | None
    previous_stops: float | None  # When the same job's previous run stopped, if it had one.
    core_seconds: float | None  # Allocated × elapsed, as is `gpu_seconds`.
    gpu_seconds: float | None
    cpu_from_accounting: bool  # The profile lacks some CPU time, so accounting's is used.

    # The amounts whose energy is modelled: see `STEADY`.
    accounted_cpu_seconds: float | None
    unmetered_gib_seconds: float | None
    unmetered_gpu_seconds: float | None
    node_seconds: float | None
    unsized_core_seconds: float | None

    # How the row is found: by the `job_number` of its id and raw id, in the file of its month.
    number: int
    raw_number: int
    month: str  # Of `begins`, in UTC, or "undated".


def job_number(job_id: str) -> int:
    """The number that an id starts with, or -1. The ledger's SQL has a macro of the same name."""
    digits = re.match(r"[0-9]+", job_id)
    return int(digits[0]) if digits and int(digits[0]) < 2**63 else -1


def run_row_of(summary: Summary, file: str | None = None) -> RunRow:
    """The row of a run that has a profile and no accounting record."""
    job = summary["job"]
    facts = run_facts(summary, file)
    details = profile_details(summary)
    elapsed_seconds = float(job["elapsed_seconds"])

    # A run of no length held nothing, even if its size is unknown.
    core_seconds = product(job["cpus"], elapsed_seconds) if elapsed_seconds else 0.0
    gpu_seconds = product(job["gpus"], elapsed_seconds) if elapsed_seconds else 0.0

    # A complete profile is judged against all that is billed, and any other against what it saw.
    if facts["complete"] and core_seconds is not None:
        facts["cpu_efficiency"] = ratio(facts["cpu_seconds"], core_seconds)
    facts["gpu_model"] = job["gpu_model"] and job["gpu_model"].lower()

    # Without any meter, the memory of nodes that did not report is modelled too.
    unmetered_bytes = details["unmetered_bytes"]
    if facts["memory_joules"] is None and job["memory_bytes"] is not None:
        unmetered_bytes = job["memory_bytes"]

    # An imported log says nothing of GPUs beyond those that it measured.
    unmetered_gpus = (
        0 if job["source"] == "import" else (job["gpus"] or 0) - details["metered_gpus"]
    )

    return RunRow(
        **facts,
        group=None,
        gid=None,
        cancelled_by_uid=None,
        eligible_unix_seconds=None,
        counted=True,
        failed=job["state"] in FAILED_STATES,
        begins=job["start_unix_seconds"],
        stops=job["end_unix_seconds"],
        previous_stops=None,
        core_seconds=core_seconds,
        gpu_seconds=gpu_seconds,
        cpu_from_accounting=False,
        accounted_cpu_seconds=None,
        unmetered_gib_seconds=product(ratio(unmetered_bytes, _GIB), elapsed_seconds),
        unmetered_gpu_seconds=unmetered_gpus * elapsed_seconds if unmetered_gpus > 0 else None,
        node_seconds=product(details["node_share"], elapsed_seconds),
        unsized_core_seconds=core_seconds if details["node_share"] is None else None,
        number=job_number(job["id"]),
        raw_number=job_number(job["raw_id"]),
        month=time.strftime("%Y-%m", time.gmtime(job["start_unix_seconds"])),
    )


def amounts_of(run: RunRow) -> Amounts:
    """Everything of a run that has a price."""
    amounts = {"core_seconds": run["core_seconds"], "gpu_seconds": run["gpu_seconds"]}
    amounts.update({name: run[name] for name in QUANTITIES})
    amounts.update({name: run[name] for name in STEADY})
    return amounts


def bill_for(run: RunRow, settings: Settings) -> Bill:
    """A run's energy, CO₂ and cost. What was measured has the carbon intensity of its hour."""
    grid = grid_intensity(settings.carbon)
    over_the_run = grid.mean(run["begins"], run["stops"])
    weighted: dict[str, float | None] = {name: product(run[name], over_the_run) for name in STEADY}
    hours = [(hour, grid.mean(hour["begins"], hour["stops"])) for hour in run["hours"] or ()]
    for name in QUANTITIES:
        if run[name] is not None:
            weighted[name] = sum((hour[name] or 0) * intensity for hour, intensity in hours)
    factors = factors_for(settings, run["partition"], run["gpu_model"])
    return price(amounts_of(run), weighted, factors)
