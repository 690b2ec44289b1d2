"""Rules about stretches of time in which a job did no work."""

from __future__ import annotations

from collections.abc import Iterable

from kempnerpulse.core.units import duration
from kempnerpulse.reports.finding_model import FindingId, Waste
from kempnerpulse.summary.gpu_model import Activity

from .case import Case, Finding

# What a job that hung until its end seems to suffer from as well.
_FINAL_HANG_SYMPTOMS: tuple[FindingId, ...] = (
    "idle-tail",
    "timeout",
    "mostly-idle-gpu",
    "low-sm-activity",
    "data-starved",
    "fits-mig",
    "no-tensor-cores",
    "gpu-imbalance",
    "node-imbalance",
    "low-cpu",
    "serial-code",
    "excess-time",
)


def idle_start(case: Case) -> Finding | None:
    """Find a long time before the job's first work."""
    seconds = case.idle_start_seconds
    if not seconds:
        return None
    return Finding(
        "A long idle start",
        f"No {'GPU' if case.has_gpus else 'CPU'} did any work in the first {duration(seconds)}.",
        "Download, unpack and preprocess in a small job of its own, chained with --dependency.",
        _idle_time_waste(case, seconds),
    )


def idle_tail(case: Case) -> Finding | None:
    """Find a long time after the job's last work."""
    seconds = case.idle_tail_seconds
    if not seconds:
        return None
    return Finding(
        "A long idle tail",
        f"No {'GPU' if case.has_gpus else 'CPU'} did any work in the last {duration(seconds)}.",
        "End the job when its work ends, and leave uploads and analysis to a small job after it.",
        _idle_time_waste(case, seconds),
    )


def hang(case: Case) -> Finding | None:
    """Find a job that stopped making progress: until its end, or for long in the middle."""
    if not case.main_activities:
        return None
    unfinished = case.job["state"] not in ("COMPLETED", None)
    if unfinished and (seconds := _spinning_seconds(case)):
        return Finding(
            "The job hung",
            f"For the last {duration(seconds)}, kernels spun without touching GPU memory.",
            "A rank probably died or left a collective: give NCCL a timeout, and use srun -K.",
            case.waste(gpu_seconds=seconds * len(case.used_gpus)),
            also_hides=_FINAL_HANG_SYMPTOMS,
        )
    seconds = _shortest_idle_tail_seconds(case.all_activities)
    if unfinished and case.is_long(seconds, case.limits.hang_seconds):
        return Finding(
            "The job hung",
            f"The job worked, then did nothing at all for the last {duration(seconds)}.",
            "Look for what it waits on (a lock, a prompt, a dead rank), and give that a timeout.",
            _idle_time_waste(case, seconds),
            also_hides=_FINAL_HANG_SYMPTOMS,
        )
    if seconds := case.common_pause_seconds:
        return Finding(  # It hides nothing, since the other rules leave this time out.
            "The job hung",
            f"In the middle of the run, the job did nothing at all for {duration(seconds)}.",
            "Look for what it waited on (a file system, a server), and give that a timeout.",
            _idle_time_waste(case, seconds),
        )
    return None


def _spinning_seconds(case: Case) -> float:
    """How long several GPUs ran kernels at the end without memory traffic, or 0 if not long."""
    gpus = case.used_gpus
    if len(gpus) < 2:
        return 0.0
    seconds = min(gpu.report["memory_quiet_seconds"] or 0 for gpu in gpus)
    kernels_ran = _shortest_idle_tail_seconds(gpu.activity for gpu in gpus) < seconds / 2
    return seconds if kernels_ran and case.is_long(seconds, case.limits.hang_seconds) else 0.0


def _shortest_idle_tail_seconds(activities: Iterable[Activity]) -> float:
    return min((activity["idle_tail_seconds"] for activity in activities), default=0.0)


def _idle_time_waste(case: Case, seconds: float) -> Waste:
    """The waste of the used GPUs for this long or, for a job without GPUs, of its cores."""
    if case.has_gpus:
        return case.idle_gpu_waste([(gpu, seconds) for gpu in case.used_gpus])
    cores = sum(node.report["cpus"] or 0 for node in case.used_nodes)
    return case.waste(core_seconds=cores * seconds or None)
