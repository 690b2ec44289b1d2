"""A run's row in the ledger: flat facts and amounts, ready to be priced.

resolve.sql and runs_view.py make the row from a run's accounting record and its profile.
`run_row_of` makes the same row from a profile alone, so that most reports need not open the ledger.
Change a rule in both: tests/ledger/test_run_row.py holds that they agree.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
import re
import time
from typing import TypedDict

from kempnerpulse.core.maths import product, ratio
from kempnerpulse.summary.model import Summary
from kempnerpulse.summary.unsampled import wall_seconds

from .node_gpus import GpuRun, NodeGpus, Sighting
from .profile import ProfileDetails, RunFacts, profile_details, run_facts

FAILED_STATES = ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
LEAST_SUSPENSION_SECONDS = 2  # Less may only be Slurm's rounding.
_GIB = 2**30


class DerivedColumns(TypedDict):
    """The columns of a run that are not stored. runs_view.py derives them on reading."""

    gpu_product: str | None  # The other name of `gpu_model`: see `NodeGpus.product_of`.
    # What it held × elapsed, as `core_seconds` is.
    billing_seconds: float | None
    shard_seconds: float | None
    gib_seconds: float | None
    suspended_seconds: float | None
    # A GPU's activity over its sampled time, times this, is its activity while the job ran.
    suspension_factor: float
    sampled_gpu_seconds: float | None  # The part of `gpu_seconds` that `gpu_efficiency` rests on.
    accounted_gpu_fraction: float | None  # Without a profile, its GPUs were at most this busy.
    implausible_cpu_seconds: float | None  # Accounting's, if it cannot be. No other column has it.

    # The rest of its nodes, beside CPUs, memory and GPUs. See `STEADY`.
    base_joules: float | None
    unsampled_base_joules: float | None
    unmetered_node_seconds: float | None

    # What the run's energy leaves out, whatever the site's factors.
    unmodelled_gpu_seconds: float  # Of shards or a log's GPUs that gave no power.
    cpu_left_out_fraction: float  # Of the run's CPUs and time.
    memory_left_out: bool


class LookedUp(TypedDict):
    """The fields of a run that the view `runs` lacks. `queries` adds them to the rows it gives."""

    # These two are slow to read, so lists of jobs do without.
    rule: str | None
    failed_step_count: int | None
    # Only `runs_of` fills these in. `AccountedRun` explains them.
    slurm_energy_joules: float | None
    accounted_gpu_memory_bytes: int | None


class RunRow(RunFacts, DerivedColumns, LookedUp):
    """One run, with the columns of the ledger's view `runs`. None is unknown."""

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

    # The amounts that are modelled: see `STEADY`.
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


def run_row_of(
    summary: Summary, file: str | None = None, node_gpus: NodeGpus | None = None
) -> RunRow:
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
    node_gpus = node_gpus or NodeGpus()
    gpu_run = _gpu_run(summary, node_gpus)
    facts["gpu_model"] = node_gpus.model_of(gpu_run)

    # Without any meter, the memory of nodes that did not report is modelled too.
    unmetered_bytes = details["unmetered_bytes"]
    if facts["memory_joules"] is None and job["memory_bytes"] is not None:
        unmetered_bytes = job["memory_bytes"]

    # An imported log says nothing of GPUs beyond those that it measured.
    unmetered_gpus = (
        0 if job["source"] == "import" else (job["gpus"] or 0) - details["metered_gpus"]
    )

    gpu_product = node_gpus.product_of(facts["gpu_model"], gpu_run)
    derived = _derived_columns(summary, facts, details, gpu_seconds, gpu_product)
    if facts["gpu_efficiency"] is not None:
        facts["gpu_efficiency"] = min(1.0, facts["gpu_efficiency"] * derived["suspension_factor"])

    return RunRow(
        **facts,
        **derived,
        rule=details["rule"],
        failed_step_count=None,
        slurm_energy_joules=None,
        accounted_gpu_memory_bytes=None,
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


def _gpu_run(summary: Summary, node_gpus: NodeGpus) -> GpuRun:
    """What decides the model of a profile's GPUs. It tells `node_gpus` which products they were."""
    job = summary["job"]
    cluster = job["cluster"]
    begins = job["start_unix_seconds"]
    if job["source"] == "hooks":
        node_gpus.add_sightings(
            Sighting(cluster, node["name"], begins, gpu["model"])
            for node in summary["nodes"]
            for gpu in node["gpus"]
        )
    profiled_model = job["gpu_model"] and job["gpu_model"].lower()
    nodes = ",".join(job["nodes"])
    return GpuRun(cluster, nodes, begins, job["end_unix_seconds"], job["gpus"], profiled_model)


def _derived_columns(
    summary: Summary,
    facts: RunFacts,
    details: ProfileDetails,
    gpu_seconds: float | None,
    gpu_product: str | None,
) -> DerivedColumns:
    job = summary["job"]
    elapsed_seconds = float(job["elapsed_seconds"])
    suspended_seconds = wall_seconds(job) - elapsed_seconds
    if suspended_seconds < LEAST_SUSPENSION_SECONDS:
        suspended_seconds = 0.0

    # Samples go on while a job is suspended, and show its GPUs as idle. They do not show when
    # that was, so only as much of it as must lie within the samples is taken out of them.
    fraction = 1.0 if details["gpu_sampled_fraction"] is None else details["gpu_sampled_fraction"]
    running_seconds = fraction * elapsed_seconds
    suspension_factor = 1.0
    if suspended_seconds and elapsed_seconds:
        running_seconds = min(elapsed_seconds, fraction * wall_seconds(job))
        suspension_factor = max(1.0, fraction * wall_seconds(job) / elapsed_seconds)
    sampled_gpu_seconds = None
    if facts["gpu_efficiency"] is not None and gpu_seconds is not None:
        sampled_gpu_seconds = min(gpu_seconds, details["judged_gpus"] * running_seconds)

    all_memory_is_modelled = facts["memory_joules"] is None and job["memory_bytes"] is not None
    lacks_memory = details["nodes_without_memory_energy"] > 0 and not all_memory_is_modelled

    def held(amount: float | None) -> float | None:
        return product(amount, elapsed_seconds) if elapsed_seconds else 0.0

    unmetered_share = details["node_share"]
    if unmetered_share is not None and details["metered_node_share"] is not None:
        unmetered_share = unmetered_share - details["metered_node_share"] or None

    return DerivedColumns(
        base_joules=product(details["base_watts"], wall_seconds(job)),
        unsampled_base_joules=product(details["unsampled_base_watts"], wall_seconds(job)),
        unmetered_node_seconds=product(unmetered_share, elapsed_seconds),
        gpu_product=gpu_product,
        billing_seconds=held(details["billing"]),
        shard_seconds=held(details["shards"]),
        gib_seconds=held(ratio(job["memory_bytes"], _GIB)),
        suspended_seconds=suspended_seconds,
        suspension_factor=suspension_factor,
        sampled_gpu_seconds=sampled_gpu_seconds,
        accounted_gpu_fraction=None,
        implausible_cpu_seconds=None,
        unmodelled_gpu_seconds=details["unmodelled_gpus"] * elapsed_seconds,
        cpu_left_out_fraction=details["unknown_cpu_energy_fraction"] if elapsed_seconds else 0.0,
        memory_left_out=lacks_memory and elapsed_seconds > 0,
    )
