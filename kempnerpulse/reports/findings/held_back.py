"""What the rules about waiting share: whether a wait cost the job anything, and how much."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.reports.finding_model import FindingId, Waste
from kempnerpulse.reports.model import NodeReport

from .case import Case

# What a job that waits seems to suffer from. Their advice is to ask for less than it needs.
SYMPTOMS_OF_WAITING: tuple[FindingId, ...] = (
    "serial-code",
    "low-cpu",
    "fits-mig",
    "mostly-idle-gpu",
    "low-gpu",
)


def gpus_kept_busy(case: Case) -> bool:
    """True if the job's GPUs had enough to do, so that its processes' waiting did no harm."""
    if case.has_gpus and not case.gpus:
        return True  # Nothing shows that they had not.
    busy = case.gpu_mean("busy_fraction")
    return busy is not None and case.while_working(busy) >= case.limits.starved_gpu_fraction


def unused_core_seconds(case: Case, node: NodeReport) -> float:
    """The time of a node's allocated CPUs that the job did not use."""
    return max(0.0, (node["cpus"] or 0) * case.seconds - (node["cpu_seconds"] or 0))


def waiting_waste(case: Case, nodes: Sequence[NodeReport], seconds: float) -> Waste:
    """What stood idle while these nodes waited for `seconds`: the GPUs or else the nodes' cores."""
    if case.used_gpus:
        return case.idle_gpu_waste(
            [(gpu, min(seconds, (1 - gpu.busy_fraction) * case.seconds)) for gpu in case.used_gpus]
        )
    core_seconds = sum(
        min((node["cpus"] or 0) * seconds, unused_core_seconds(case, node)) for node in nodes
    )
    return case.waste(core_seconds=core_seconds or None)
