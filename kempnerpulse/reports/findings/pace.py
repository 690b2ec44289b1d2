"""Rules about GPUs that lost their pace: again and again, or once and for good."""

from typing import NamedTuple

from kempnerpulse.core.maths import median
from kempnerpulse.core.units import duration, percent
from kempnerpulse.summary.gpu_model import Stalls

from .case import Case, Finding, SampledGpu
from .gpu_course import used_gpus_trend

_LEAST_OLD_PAUSES = 6  # Fewer may be the pieces of one pause, and alike by chance.
_STALL_PER_IDLE_SECONDS = 0.1  # The shortest stall, as a share of the setting `idle_seconds`.
_ALIKE_FRACTION = 0.7
_LEAST_SURE_STALLS = 12  # Among many irregular pauses, fewer are evenly spaced by chance.

_LEAST_POINTS = 3  # Of a level. A single point may only hold the start or the end of the work.
_LEAST_DROP_FRACTION = 0.25
_LEAST_SLOW_FRACTION = 0.01  # A GPU that is less busy has stopped, which makes an idle tail.
_LASTING_FRACTION = 0.9  # Of the points after a drop, those that must stay down.
_OTHER_MEMORY_FRACTION = 0.25  # A change of GPU memory by this much shows another kind of work.


def periodic_stalls(case: Case) -> Finding | None:
    """Find GPUs that all stood still together, at a regular interval and for much of the run."""
    every = [_stalls_of(gpu) for gpu in case.used_gpus]
    series = [stalls for stalls in every if stalls and stalls["count"]]
    if not series or len(series) < len(every):
        return None
    least = min(series, key=lambda stalls: stalls["seconds"])
    stall_seconds = least["seconds"] / least["count"]
    if stall_seconds < _STALL_PER_IDLE_SECONDS * case.limits.idle_seconds:
        return None
    if least["seconds"] < case.limits.stall_fraction * case.working_seconds:
        return None
    paused_seconds = min(map(_paused_seconds, case.used_gpus)) - case.common_pause_seconds
    if least["count"] < _LEAST_SURE_STALLS and least["seconds"] < _ALIKE_FRACTION * paused_seconds:
        return None
    if not all(_coincide(least, stalls, stall_seconds / 2) for stalls in series):
        return None
    subject = "The GPU" if len(series) == 1 else "All GPUs"
    return Finding(
        f"{case.the_gpus} stalled at regular intervals",
        f"{subject} stood idle for about {duration(stall_seconds)} in every "
        f"{duration(least['period_seconds'])}: {least['count']:,} times, and "
        f"{percent(least['seconds'] / case.seconds)} of the run.",
        "Find what runs at that interval (a checkpoint, an evaluation, a loader's restart), and "
        "make it faster or run it in the background.",
        case.idle_gpu_waste([(gpu, least["seconds"]) for gpu in case.used_gpus]),
    )


def _paused_seconds(gpu: SampledGpu) -> float:
    """All of the GPU's idle time between its first work and its last."""
    activity = gpu.activity
    ends_seconds = activity["idle_start_seconds"] + activity["idle_tail_seconds"]
    return gpu.report["busy_sampled_seconds"] - ends_seconds - activity["active_seconds"]


def _stalls_of(gpu: SampledGpu) -> Stalls | None:
    """The GPU's regular stalls. Of an older summary, its pauses if they are all about as long."""
    if gpu.report["stalls"] is not None:
        return gpu.report["stalls"]
    activity = gpu.activity
    seconds = _paused_seconds(gpu)
    count = activity["pauses"]
    if count < _LEAST_OLD_PAUSES:
        return None
    if seconds / count < _ALIKE_FRACTION * activity["longest_pause_seconds"]:
        return None
    return Stalls(
        count=count,
        seconds=seconds,
        period_seconds=seconds / count + activity["active_seconds"] / (count + 1),
        first_unix_seconds=None,
        last_unix_seconds=None,
    )


def _coincide(one: Stalls, other: Stalls, slack_seconds: float) -> bool:
    """True if two GPUs stalled about as often and, where that is known, at the same times."""
    if min(one["count"], other["count"]) < _ALIKE_FRACTION * max(one["count"], other["count"]):
        return False
    pairs = (
        (one["first_unix_seconds"], other["first_unix_seconds"]),
        (one["last_unix_seconds"], other["last_unix_seconds"]),
    )
    return any(a is None or b is None or abs(a - b) <= slack_seconds for a, b in pairs)


class _Drop(NamedTuple):
    """A lasting fall of the GPUs' busy time."""

    at_seconds: float  # From the job's start.
    seconds: float
    before_fraction: float
    after_fraction: float
    misfit: float  # How far the trend is from these two levels, as a sum of squares.


def slowdown(case: Case) -> Finding | None:
    """Find GPUs that became far less busy, and stayed so until their work ended."""
    trend = used_gpus_trend(case, "gpu_busy_fraction")
    if not trend or not case.main_activities:
        return None
    point_seconds = case.seconds / len(trend)
    first_seconds = min(one["idle_start_seconds"] for one in case.main_activities)
    last_seconds = case.seconds - min(one["idle_tail_seconds"] for one in case.main_activities)
    points = {
        at * point_seconds: point
        for at, point in enumerate(trend)
        if point is not None and first_seconds <= (at + 0.5) * point_seconds <= last_seconds
    }
    if max(points.values(), default=0) - min(points.values(), default=0) < _LEAST_DROP_FRACTION:
        return None
    drops = (_drop_at(case, points, at_seconds, point_seconds) for at_seconds in points)
    drop = min(filter(None, drops), key=lambda drop: drop.misfit, default=None)
    if not drop or _other_work_began(case, drop, 1.5 * point_seconds):
        return None
    lost_seconds = (drop.before_fraction - drop.after_fraction) * drop.seconds
    return Finding(
        f"{case.the_gpus} slowed down",
        f"Busy time fell from {percent(drop.before_fraction)} to {percent(drop.after_fraction)} "
        f"about {duration(drop.at_seconds)} into the run, and stayed down for "
        f"{duration(drop.seconds)}.",
        "Unless lighter work began then, look in the log for what changed: slower storage, data "
        "that no longer fit the cache, or a loader's worker that died.",
        case.idle_gpu_waste([(gpu, lost_seconds) for gpu in case.used_gpus]),
    )


def _drop_at(
    case: Case, points: dict[float, float], at_seconds: float, point_seconds: float
) -> _Drop | None:
    """The drop at this time, if the points before and after it make one that is long and deep."""
    before = [point for start, point in points.items() if start < at_seconds]
    after = [point for start, point in points.items() if start >= at_seconds]
    seconds = len(after) * point_seconds
    limits = case.limits
    if min(len(before), len(after)) < _LEAST_POINTS:
        return None
    if not case.is_long(len(before) * point_seconds, limits.idle_seconds):
        return None
    # Many jobs end with an evaluation, so the slow part must be twice as long as an idle tail.
    if not case.is_long(seconds / 2, limits.idle_seconds):
        return None
    high, low = median(before), median(after)
    is_deep = high - low >= max(_LEAST_DROP_FRACTION, limits.slowdown_fraction * high)
    stays_down = sum(point < (high + low) / 2 for point in after) >= _LASTING_FRACTION * len(after)
    if not is_deep or not stays_down or low < _LEAST_SLOW_FRACTION:
        return None
    misfit = sum((point - high) ** 2 for point in before) + sum((p - low) ** 2 for p in after)
    return _Drop(at_seconds, seconds, high, low, misfit)


def _other_work_began(case: Case, drop: _Drop, slack_seconds: float) -> bool:
    """True if a step or a phase began or ended at the drop, or a GPU was left or loaded anew."""
    at_unix_seconds = (case.job["start_unix_seconds"] or 0) + drop.at_seconds
    for stretch in (*case.report["steps"], *case.report["phases"]):
        start = stretch["start_unix_seconds"]
        edges = () if start is None else (start, start + (stretch["seconds"] or 0))
        if any(abs(edge - at_unix_seconds) <= slack_seconds for edge in edges):
            return True
    tails = [activity["idle_tail_seconds"] for activity in case.main_activities]
    if max(tails) - min(tails) > drop.seconds / 2:
        return True
    return all(_memory_changed(gpu, drop.at_seconds / case.seconds) for gpu in case.used_gpus)


def _memory_changed(gpu: SampledGpu, at_fraction: float) -> bool:
    """True if the GPU's memory jumped to another level at this share of the run."""
    peaks = gpu.report["memory_stage_peaks_bytes"]
    at = int(at_fraction * len(peaks))
    if not 0 < at < len(peaks) - 1:
        return False
    before, after = peaks[at - 1], peaks[at + 1]
    if before is None or after is None:
        return False
    return abs(after - before) > _OTHER_MEMORY_FRACTION * max(before, after)
