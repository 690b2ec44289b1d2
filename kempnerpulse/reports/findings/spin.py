"""Telling GPUs that spin from GPUs that work.

A kernel that waits for a peer keeps its GPU 100% busy, but draws little power and moves no memory.
"""

from itertools import groupby
from typing import NamedTuple

from kempnerpulse.core.gpu_models import rated_watts
from kempnerpulse.core.maths import median
from kempnerpulse.summary.model import Trend
from kempnerpulse.summary.spinning import (
    AT_LIMIT_FRACTION,
    SPINNING_BUSY_FRACTION,
    most_spinning_watts,
)

from .case import Case, SampledGpu
from .gpu_course import used_gpus_trend

_FLAT_FRACTION = 0.15  # How far the power of a spin may stray from its median.
_LEAST_FLAT_POINTS_FRACTION = 0.8
_LAST_POINTS = 2  # Of a trend. A job that is being ended may spend them on anything.


class Spin(NamedTuple):
    """A time in which GPUs were fully busy at a fraction of their earlier power."""

    start_seconds: float  # These two count from the job's start.
    end_seconds: float
    seconds: float  # The sampled time between them.
    is_final: bool  # No work came after it.
    working_watts: float  # Of one GPU, before it.
    watts: float  # Of one GPU that spun.
    joules: float  # Of all the used GPUs.
    stopped: list[SampledGpu]  # The GPUs that stood idle meanwhile, which the others may wait for.


def spin_by_power(case: Case) -> Spin | None:
    """The longest spin that the trends of power and busy time show, or None if none is long."""
    watts = used_gpus_trend(case, "gpu_watts")
    busy = used_gpus_trend(case, "gpu_busy_fraction")
    if not watts or len(watts) != len(busy):
        return None
    spins = [_spin_in(case, points, watts, busy) for points in _times_at_low_power(case, watts)]
    return max(filter(None, spins), key=lambda spin: spin.seconds, default=None)


def _most_spinning_watts(case: Case, working_watts: float) -> float:
    """The power under which a GPU that drew `working_watts` before can hardly be at work."""
    rated = [rated_watts(model) for model in {gpu.report["model"] for gpu in case.used_gpus}]
    least_rated_watts = min(watts or 0 for watts in rated)
    return most_spinning_watts(working_watts, least_rated_watts, case.limits.spin_power_fraction)


def _times_at_low_power(case: Case, watts: Trend) -> list[list[int]]:
    """Each series of points that lie far below the highest before them. Gaps do not end one."""
    highest = low_watts = 0.0
    is_low = {}
    for at, point in enumerate(watts):
        if point is None:
            continue
        is_low[at] = point < low_watts
        if point > highest:
            highest = point
            low_watts = _most_spinning_watts(case, highest)
    return [list(points) for low, points in groupby(is_low, is_low.__getitem__) if low]


def _spin_in(case: Case, low: list[int], watts: Trend, busy: Trend) -> Spin | None:
    """The spin among these points of low power, if there is a long one."""
    point_seconds = case.seconds / len(watts)
    is_final = low[-1] >= len(watts) - 1 - _LAST_POINTS
    if is_final:
        stopped = _stopped_gpus(case, case.seconds - low[0] * point_seconds)
    else:
        stopped = _paused_gpus(case, low[0] * point_seconds, (low[-1] + 1) * point_seconds)
    gpus = len(case.used_gpus)
    spinning = gpus - len(stopped)
    points = [at for at in low if (busy[at] or 0) * gpus >= SPINNING_BUSY_FRACTION * spinning]
    if not spinning or len(points) < 2:
        return None
    level = median(watts[at] or 0 for at in points)
    flat = [at for at in points if abs((watts[at] or 0) - level) <= _FLAT_FRACTION * level]
    if len(flat) < _LEAST_FLAT_POINTS_FRACTION * (low.index(points[-1]) - low.index(points[0]) + 1):
        return None

    earlier = [point for point in watts[: low[0]] if point is not None]
    working_watts = median(point for point in earlier if point >= 0.75 * max(earlier))
    # One GPU that works on alone, after the others have finished, also makes the mean fall.
    stopped_watts = sum(gpu.report["idle_watts"] or 0 for gpu in stopped)
    spinning_watts = (level * gpus - stopped_watts) / spinning
    if spinning_watts >= _most_spinning_watts(case, max(earlier)) or level >= working_watts:
        return None

    # The point before it holds the end of the work, and the start of the spin.
    early_share = 0.0
    if points[0] == low[0] and (busy[low[0] - 1] or 0) * gpus >= spinning / 2:
        early_share = min(1.0, max(0.0, (working_watts - earlier[-1]) / (working_watts - level)))
    seconds = (len(points) + early_share) * point_seconds
    if not case.is_long(seconds, case.limits.hang_seconds):
        return None
    spin = Spin(
        start_seconds=(points[0] - early_share) * point_seconds,
        end_seconds=(points[-1] + 1) * point_seconds,
        seconds=seconds,
        is_final=is_final,
        working_watts=working_watts,
        watts=spinning_watts,
        joules=level * gpus * seconds,
        stopped=stopped,
    )
    return None if any(_was_only_slow(case, gpu, spin) for gpu in case.used_gpus) else spin


def _stopped_gpus(case: Case, last_seconds: float) -> list[SampledGpu]:
    """The used GPUs that were idle for about all of this time at the end of the run."""
    return [gpu for gpu in case.used_gpus if gpu.activity["idle_tail_seconds"] > 0.9 * last_seconds]


def _paused_gpus(case: Case, first_seconds: float, last_seconds: float) -> list[SampledGpu]:
    """The used GPUs whose longest pause filled about all of this time in the middle of the run."""
    paused = []
    for gpu in case.used_gpus:
        if (began := gpu.activity["longest_pause_unix_seconds"]) is None:
            continue
        start = began - (case.job["start_unix_seconds"] or 0)
        end = start + gpu.activity["longest_pause_seconds"]
        shared_seconds = min(end, last_seconds) - max(start, first_seconds)
        if shared_seconds > 0.9 * (last_seconds - first_seconds):
            paused.append(gpu)
    return paused


def _was_only_slow(case: Case, gpu: SampledGpu, spin: Spin) -> bool:
    """True if the GPU was held to its low power, or its memory traffic shows that it worked on."""
    if gpu.report["energy_basis"] == "apportioned":  # The power may have fallen with another job.
        return True
    limit_watts = gpu.report["lowest_power_limit_watts"]
    if limit_watts and spin.watts >= AT_LIMIT_FRACTION * limit_watts:
        return True
    if (gpu.report["health"]["throttled_fraction"] or 0) * case.seconds >= spin.seconds / 2:
        return True
    light_seconds = gpu.report["memory_light_seconds"]
    return light_seconds is not None and light_seconds < spin.seconds / 2


def seconds_without_memory_traffic(case: Case) -> float:
    """How long several GPUs ran kernels at the end without memory traffic, or 0 if not long."""
    gpus = case.used_gpus
    if len(gpus) < 2:
        return 0.0
    seconds = min(gpu.report["memory_quiet_seconds"] or 0 for gpu in gpus)
    kernels_ran = min(gpu.activity["idle_tail_seconds"] for gpu in gpus) < seconds / 2
    return seconds if kernels_ran and case.is_long(seconds, case.limits.hang_seconds) else 0.0
