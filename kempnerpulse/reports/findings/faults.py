"""Rules about the node's own faults. None of these is the user's doing."""

from __future__ import annotations

from kempnerpulse.core.units import percent
from kempnerpulse.reports.finding_model import FindingId
from kempnerpulse.reports.model import GpuReport
from kempnerpulse.reports.wording import hardware_errors, listed

from .case import Case, Finding
from .needs import failed_during_the_run

# What a job looks like once one of its GPUs has failed.
_SYMPTOMS: tuple[FindingId, ...] = (
    "hang",
    "idle-tail",
    "idle-pause",
    "timeout",
    "mostly-idle-gpu",
    "slowdown",
    "low-gpu",
    "gpu-imbalance",
    "node-imbalance",
)
# If the failure stopped the work, the little that the job then used says nothing of its needs.
_SYMPTOMS_OF_A_STOP: tuple[FindingId, ...] = (
    *_SYMPTOMS,
    "unused-node",
    "idle-gpu",
    "idle-start",
    "data-starved",
    "periodic-stalls",
    "fits-mig",
    "low-sm-activity",
    "no-tensor-cores",
    "serial-code",
    "low-cpu",
    "excess-memory",
    "excess-time",
)


def errors(case: Case) -> Finding | None:
    """Find GPUs that failed during the run, or that cannot remap a row of their memory."""
    failed = [gpu for gpu in case.report["gpus"] if failed_during_the_run(gpu)]
    unsound = [gpu for gpu in case.report["gpus"] if gpu["health"]["row_remap_failed"]]
    gpus = failed + [gpu for gpu in unsound if gpu not in failed]
    if not gpus:
        return None
    run_was_lost = bool(failed) and case.job["state"] in ("FAILED", "NODE_FAIL", "TIMEOUT")
    symptoms: tuple[FindingId, ...] = ()
    if failed:
        stopped = not case.completed or any(gpu["health"]["lost"] for gpu in failed)
        symptoms = _SYMPTOMS_OF_A_STOP if stopped else _SYMPTOMS
    return Finding(
        "Hardware errors",
        _evidence(case, gpus),
        _action(case, gpus),
        case.whole_run_waste() if run_was_lost else case.waste(),
        also_hides=symptoms,
    )


def throttled(case: Case) -> Finding | None:
    """Find GPUs whose clocks were forced down by heat or by the power supply."""
    gpus = []
    worst_fraction = 0.0
    for gpu in case.used_gpus:
        fraction = gpu.report["health"]["throttled_fraction"]
        if fraction and fraction >= case.limits.throttled_fraction:
            gpus.append(gpu.report)
            worst_fraction = max(worst_fraction, fraction)
    if not gpus:
        return None
    share = f"up to {percent(worst_fraction)}" if len(gpus) > 1 else percent(worst_fraction)
    return Finding(
        "Throttled by heat or power supply",
        f"{case.gpu_names(gpus)} ran with clocks forced down for {share} of the time.",
        _action(case, gpus),
        case.waste(),
    )


def _evidence(case: Case, gpus: list[GpuReport]) -> str:
    """The first GPU's errors, with the GPUs that had the same, and then the names of the others."""
    first_errors = hardware_errors(gpus[0]["health"])
    alike = [gpu for gpu in gpus if hardware_errors(gpu["health"]) == first_errors]
    others = [gpu for gpu in gpus if gpu not in alike]
    evidence = f"{case.gpu_names(alike)}: {', '.join(first_errors)}."
    return f"{evidence} {case.gpu_names(others)} had errors too." if others else evidence


def _action(case: Case, gpus: list[GpuReport]) -> str:
    if not case.is_slurm_job:
        return f"Have {case.gpu_names(gpus)} checked by whoever looks after the machine."
    nodes = list(dict.fromkeys(gpu["node"] for gpu in gpus))
    return f"Tell the admins about {listed(nodes)}; until it is mended, add --exclude={nodes[0]}."
