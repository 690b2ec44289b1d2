"""Rules about stretches of time in which a job did no work."""

from __future__ import annotations

from collections.abc import Iterable

from kempnerpulse.core.units import duration, power
from kempnerpulse.reports.finding_model import FindingId, Waste
from kempnerpulse.summary.gpu_model import Activity

from .case import Case, Finding
from .io_course import moves_data, moves_data_at_the_end, moves_data_in_the_pause
from .spin import Spin, seconds_without_memory_traffic, spin_by_power
from .step_counter import standstill

_LONG_PAUSE_FRACTION = 0.25
_NEAR_THE_END_FRACTION = 0.95
_ENDING_PER_IDLE_SECONDS = 0.4  # How long a job may take to end, as a share of `idle_seconds`.
_ACTION_FOR_A_WAIT = (
    "Look for what it waits on (a lock, a prompt, a dead rank), and give that a timeout."
)

# Spinning kernels count as busy, but keep few SMs and no tensor core at work.
_SPIN_SYMPTOMS: tuple[FindingId, ...] = ("low-sm-activity", "no-tensor-cores")
# What a job that hung until its end seems to suffer from as well.
_FINAL_HANG_SYMPTOMS: tuple[FindingId, ...] = (
    "idle-tail",
    "idle-pause",
    "timeout",
    "mostly-idle-gpu",
    "slowdown",
    "low-gpu",
    *_SPIN_SYMPTOMS,
    "data-starved",
    "fits-mig",
    "gpu-imbalance",
    "node-imbalance",
    "rank-imbalance",
    "io-bound",
    "cpu-contention",
    "low-cpu",
    "serial-code",
    "excess-time",
)


def idle_start(case: Case) -> Finding | None:
    """Find a long time before the job's first work."""
    seconds = case.idle_start_seconds
    moved = moves_data(case, 0, seconds)
    if not seconds or (moved and not case.has_gpus):
        return None
    action = "Download, unpack and preprocess in a small job of its own, chained with --dependency."
    if not case.is_slurm_job:
        action = "Download, unpack and preprocess once, and keep the result for later runs."
    return Finding(
        "A long idle start",
        _nothing_worked(case, f"first {duration(seconds)}", moved),
        action,
        _idle_time_waste(case, seconds),
    )


def idle_tail(case: Case) -> Finding | None:
    """Find a long time after the job's last work."""
    seconds = case.idle_tail_seconds
    moved = moves_data_at_the_end(case, seconds)
    if not seconds or (moved and not case.has_gpus):
        return None
    action = (
        "End the job when its work ends, and leave uploads and analysis to a small job after it."
    )
    if not case.is_slurm_job:
        action = "Look at what the program does after its main work, or what keeps it from ending."
    return Finding(
        "A long idle tail",
        _nothing_worked(case, f"last {duration(seconds)}", moved),
        action,
        _idle_time_waste(case, seconds),
    )


def idle_pause(case: Case) -> Finding | None:
    """Find one long time in the middle in which all GPUs stood still, and the job did not hang."""
    pauses = [gpu.activity for gpu in case.used_gpus]
    starts = [one["longest_pause_unix_seconds"] or 0 for one in pauses]
    ends = [at + one["longest_pause_seconds"] for at, one in zip(starts, pauses, strict=True)]
    seconds = min(ends) - max(starts) if starts and all(starts) else 0
    if seconds < max(case.limits.hang_seconds, _LONG_PAUSE_FRACTION * case.seconds):
        return None
    if case.common_pause_seconds and not moves_data_in_the_pause(case):
        return None
    began = duration(max(starts) - (case.job["start_unix_seconds"] or 0))
    action = "See what the program does then, and whether that can run beside the GPUs' work."
    if case.is_slurm_job:
        action = "Give what it does then a job without GPUs, chained with --dependency."
    return Finding(
        "A long pause of the GPUs",
        f"No GPU did any work for {duration(seconds)}, from {began} on.",
        action,
        _idle_time_waste(case, seconds),
    )


def _nothing_worked(case: Case, when: str, moved_data: bool) -> str:
    meanwhile = ", while the job read or wrote data" if moved_data else ""
    return f"No {'GPU' if case.has_gpus else 'CPU'} did any work in the {when}{meanwhile}."


def hang(case: Case) -> Finding | None:
    """Find a job that stopped making progress: until its end, or for long in the middle."""
    unfinished = case.job["state"] not in ("COMPLETED", None)
    seen = _hang_in_samples(case, unfinished)
    stopped = standstill(case) if unfinished else None
    if not stopped:
        return seen
    if seen and seen.also_hides == _FINAL_HANG_SYMPTOMS:
        return seen._replace(evidence=f"{seen.evidence} {stopped.evidence}")
    cores = sum(node.report["cpus"] or 0 for node in case.nodes)
    return Finding(
        "The job hung",
        stopped.evidence,
        "Look for what it waits on or loops in, and give that a timeout. More time will not help.",
        case.waste(gpu_seconds=stopped.seconds * len(case.used_gpus))
        if case.used_gpus
        else case.waste(core_seconds=stopped.seconds * cores or None),
        also_hides=_FINAL_HANG_SYMPTOMS,
    )


def _hang_in_samples(case: Case, unfinished: bool) -> Finding | None:
    """The hang that the use of the CPUs and GPUs shows."""
    if not case.main_activities:
        return None
    spin = spin_by_power(case)
    if spin and spin.is_final:
        return _spun(case, spin)
    if unfinished and (seconds := seconds_without_memory_traffic(case)):
        return Finding(
            "The job hung",
            f"For the last {duration(seconds)}, kernels spun without touching GPU memory.",
            _action_for_a_spin(case),
            case.waste(gpu_seconds=seconds * len(case.used_gpus)),
            also_hides=_FINAL_HANG_SYMPTOMS,
        )
    seconds = _shortest_idle_tail_seconds(case.all_activities)
    is_long = case.is_long(seconds, case.limits.hang_seconds)
    if unfinished and is_long and not moves_data_at_the_end(case, seconds):
        return Finding(
            "The job hung",
            f"The job worked, then did nothing at all for the last {duration(seconds)}.",
            _ACTION_FOR_A_WAIT,
            _idle_time_waste(case, seconds),
            also_hides=_FINAL_HANG_SYMPTOMS,
        )
    if unfinished and (finding := _hang_until_it_was_ended(case)):
        return finding
    if (seconds := case.common_pause_seconds) and not moves_data_in_the_pause(case):
        began = max(one["longest_pause_unix_seconds"] or 0 for one in case.all_activities)
        return Finding(  # It hides nothing, since the other rules leave this time out.
            "The job hung",
            f"In the middle of the run, the job did nothing at all for {duration(seconds)}.",
            "Look for what it waited on (a file system, a server), and give that a timeout.",
            _idle_time_waste(case, seconds),
            during_unix_seconds=(began, began + seconds),
        )
    return _spun(case, spin) if spin else None


def _hang_until_it_was_ended(case: Case) -> Finding | None:
    """A hang after which the job stirred once more, as signal handlers and exiting make it."""
    start, end = case.job["start_unix_seconds"], case.job["end_unix_seconds"]
    if case.report["live"] or start is None or end is None or not case.all_activities:
        return None
    ending = end - _ENDING_PER_IDLE_SECONDS * case.limits.idle_seconds
    rests = [_last_rest(activity, ending, end) for activity in case.all_activities]
    first = max(began for began, _ in rests)
    last = min(ended for _, ended in rests)
    seconds = last - first
    is_long = case.is_long(seconds, case.limits.hang_seconds)
    if not is_long or moves_data(case, first - start, last - start):
        return None
    return Finding(
        "The job hung",
        f"The job worked, then did nothing at all for {duration(seconds)}, until just before its "
        "end.",
        _ACTION_FOR_A_WAIT,
        _idle_time_waste(case, seconds),
        also_hides=_FINAL_HANG_SYMPTOMS,
        during_unix_seconds=(first, last),
    )


def _last_rest(activity: Activity, ending: float, end: float) -> tuple[float, float]:
    """The Unix times of the longest pause if it lasted until `ending`, and else of the tail."""
    began = activity["longest_pause_unix_seconds"]
    if began is not None and began + activity["longest_pause_seconds"] >= ending:
        return began, began + activity["longest_pause_seconds"]
    return end - activity["idle_tail_seconds"], end


def _spun(case: Case, spin: Spin) -> Finding:
    """The finding for GPUs that were fully busy at little power."""
    spinning = "Kernels ran"
    if spin.stopped:
        spinning = f"{case.gpu_names([gpu.report for gpu in spin.stopped])} stopped; the rest ran"
    length = duration(spin.end_seconds - spin.start_seconds)
    when = f"for about the last {length}"
    if spin.end_seconds < _NEAR_THE_END_FRACTION * case.seconds:
        when = f"for about {length}, from {duration(spin.start_seconds)} on"
    each = " a GPU" if len(case.used_gpus) > 1 else ""
    start = case.job["start_unix_seconds"] or 0
    return Finding(
        "The job hung",
        f"{spinning} without a break {when}, but power fell from {power(spin.working_watts)} to "
        f"{power(spin.watts)}{each}, as when they only wait.",
        _action_for_a_spin(case),
        case.waste(gpu_seconds=spin.seconds * len(case.used_gpus), joules=spin.joules),
        also_hides=_FINAL_HANG_SYMPTOMS if spin.is_final else _SPIN_SYMPTOMS,
        during_unix_seconds=(start + spin.start_seconds, start + spin.end_seconds),
    )


def _action_for_a_spin(case: Case) -> str:
    if len(case.used_gpus) == 1:
        return "See where the log stops: a kernel may loop, or wait for a peer that is gone."
    action = "A rank probably died or left a collective: give NCCL a timeout"
    return f"{action}, and use srun -K." if case.is_slurm_job else f"{action}."


def _shortest_idle_tail_seconds(activities: Iterable[Activity]) -> float:
    return min((activity["idle_tail_seconds"] for activity in activities), default=0.0)


def _idle_time_waste(case: Case, seconds: float) -> Waste:
    """The waste of the used GPUs for this long or, for a job without GPUs, of its cores."""
    if case.has_gpus:
        return case.idle_gpu_waste([(gpu, seconds) for gpu in case.used_gpus])
    cores = sum(node.report["cpus"] or 0 for node in case.used_nodes)
    return case.waste(core_seconds=cores * seconds or None)
