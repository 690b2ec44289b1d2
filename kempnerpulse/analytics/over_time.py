"""The analyses of what jobs hold, wait for and do over time. `footprint` has energy and cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kempnerpulse.core.maths import ratio

from .columns import FIELDS, LEFT_QUEUE, USER_OR_UID, By, joined_queue
from .enums import DataType, Resolution, ResultStatus, SubmissionDatetimeCol, ThroughputDatetimeCol
from .groups import top_groups
from .results import CongestionMetricsDTO, Counts, GpuUseDTO, Load, RunningAndWaitingUsersDTO
from .snapshots import capacity
from .timeline import (
    Array,
    Axis,
    axis_of,
    check_resolution,
    count_distinct,
    divided,
    nan_to_none,
    timeline,
    timelines,
)
from .workload import Empty, Workload, sql_double


class _Resource(NamedTuple):
    """Something that jobs hold or wait for."""

    noun: str
    size_sql: str  # How many of it a run has.
    seconds_sql: str  # That number × the run's time.


_RESOURCES = {
    "cores": _Resource("cores", "cpus", "core_seconds"),
    "gpus": _Resource("GPUs", "gpus", "gpu_seconds"),
    "jobs": _Resource("jobs", "1", "(stops - begins)"),
}


class Events(NamedTuple):
    """The SQL of some runs, and of the time at which something happened to each."""

    runs: str
    moment: str


def load(
    workload: Workload,
    resource: str,
    resolution: Resolution | None,
    origin: str = "Submit",
    by: By | None = None,
    hours: bool = False,
) -> list[Load]:
    """Each group's mean number of "cores", "gpus" or "jobs" in each bucket, running and waiting.

    With `hours`, it gives each bucket's resource-hours instead. Waiting begins at `origin`.
    """
    joined = joined_queue(SubmissionDatetimeCol(origin))
    noun, size_sql, seconds_sql = _RESOURCES[resource]
    axis = axis_of(workload, resolution)
    holds_any = f"{size_sql} > 0 AND begins IS NOT NULL"
    workload.require(holds_any, noun)
    runs = f"(FROM {workload.present} WHERE {holds_any})"
    groups = top_groups(workload, runs, by, f"{seconds_sql} * share(begins, stops)")

    # These three are in resource-seconds.
    running = timeline(workload, axis, runs, seconds_sql, groups)
    waiting = np.full_like(running, np.nan)
    if workload.exists(f"{runs} WHERE {joined} IS NOT NULL"):
        waited = f"{size_sql} * (span_stops - span_begins)"
        waiting = timeline(workload, axis, runs, waited, groups, joined, LEFT_QUEUE)
    offered = axis.seconds * (np.nan if resource == "jobs" else capacity(workload, axis, resource))
    known = ~np.isnan(offered)

    divisor = 3600 if hours else axis.seconds
    divisor_of_mean = 3600 * len(axis.seconds) if hours else axis.seconds.sum()
    capacities = nan_to_none(offered / divisor)
    buckets = axis.buckets(workload)
    return [
        Load(
            name,
            **buckets,
            unit=f"{resource.removesuffix('s')}_hours" if hours else resource,
            running=(own_running / divisor).tolist(),
            waiting=nan_to_none(own_waiting / divisor),
            capacity=capacities,
            avg_running=float(own_running.sum() / divisor_of_mean),
            avg_waiting=nan_to_none(own_waiting.sum(keepdims=True) / divisor_of_mean)[0],
            total_hours=float(own_running.sum() / 3600),
            utilization_rate=ratio(float(own_running[known].sum()), float(offered[known].sum())),
        )
        for name, own_running, own_waiting in zip(groups.names, running, waiting, strict=True)
    ]


def congestion(
    workload: Workload, kind: DataType, resolution: Resolution | None
) -> CongestionMetricsDTO:
    """The running and the waiting cores or GPUs, as percentages of capacity."""
    (flat,) = load(workload, f"{DataType(kind)}s", resolution)
    series = flat.running, flat.waiting, flat.capacity, flat.seconds
    running, waiting, size, seconds = np.array(series, dtype=float)  # None becomes NaN.

    def share_over_time(part: Array, whole: Array) -> float | None:
        known = ~np.isnan(part + whole)
        return ratio(float(part[known] @ seconds[known]), float(whole[known] @ seconds[known]))

    excess = running + waiting - size
    congested = np.where(np.isnan(excess), np.nan, excess > 1e-6)
    return CongestionMetricsDTO(
        group=None,
        resolution=flat.resolution,
        timestamps=flat.timestamps,
        seconds=flat.seconds,
        since=flat.since,
        running_pct=nan_to_none(divided(100 * running, size)),
        waiting_pct=nan_to_none(divided(100 * waiting, size)),
        avg_running_pct=share_over_time(100 * running, size),
        avg_waiting_pct=share_over_time(100 * waiting, size),
        congested_fraction=share_over_time(congested, np.ones_like(congested)),
        waiting_fraction=share_over_time(waiting, running + waiting),
    )


def gpu_use(
    workload: Workload, resolution: Resolution | None, by: By | None = None
) -> list[GpuUseDTO]:
    """Each group's GPU-hours in each bucket: allocated, measured, and measured as busy."""
    axis = axis_of(workload, resolution)
    workload.require("gpu_seconds > 0 AND gpu_efficiency IS NOT NULL", "measured GPU use")
    runs = f"(FROM {workload.runs} WHERE gpu_seconds > 0)"
    groups = top_groups(workload, runs, by, "gpu_seconds * share(begins, stops)")
    seconds = "gpu_seconds", "sampled_gpu_seconds", "gpu_efficiency * sampled_gpu_seconds"
    hours = [f"{amount} / 3600" for amount in seconds]
    allocated, measured, used = timelines(workload, axis, runs, hours, groups)
    used_where_known = np.where((allocated > 0) & (measured == 0), np.nan, used)
    buckets = axis.buckets(workload)
    return [
        GpuUseDTO(
            name,
            **buckets,
            allocated_hours=allocated[index].tolist(),
            measured_hours=measured[index].tolist(),
            used_hours=nan_to_none(used_where_known[index]),
            efficiency=ratio(float(used[index].sum()), float(measured[index].sum())),
        )
        for index, name in enumerate(groups.names)
    ]


def events(workload: Workload, column: str) -> Events:
    """The runs whose Submit, Eligible, Start or End lies in the period, and that time."""
    field = FIELDS[ThroughputDatetimeCol(column)]
    workload.require(f"{field.sql} IS NOT NULL", f"{field.name} time")
    since, until = sql_double(workload.since), sql_double(workload.until)
    inside = f"{field.sql} >= {since} AND {field.sql} < {until}"
    return Events(f"(FROM {workload.present} WHERE {inside})", field.sql)


def _events_with_axis(
    workload: Workload, column: str, resolution: Resolution | None
) -> tuple[Events, Axis]:
    """The events, and an axis whose open ends lie at the first and the last of them."""
    check_resolution(workload, resolution)
    found = events(workload, column)
    measures = [f"min({found.moment})", f"max({found.moment}) + 1"]
    ((first, last),) = workload.aggregate(found.runs, [], measures)
    if first is None:
        raise Empty(ResultStatus.NO_RESULTS)
    return found, axis_of(workload, resolution, (first, last))


def frequency(
    workload: Workload, resolution: Resolution | None, column: str, by: By | None = None
) -> list[Counts]:
    """How many runs of each group had their Submit, Eligible, Start or End in each bucket."""
    (runs, moment), axis = _events_with_axis(workload, column, resolution)
    groups = top_groups(workload, runs, by)
    counts = timeline(workload, axis, runs, "1", groups, moment, moment).astype(int).tolist()
    buckets = axis.buckets(workload)
    return [
        Counts(name, **buckets, counts=own) for name, own in zip(groups.names, counts, strict=True)
    ]


def submitting_users(workload: Workload, resolution: Resolution | None) -> Counts:
    """How many different users submitted a job in each bucket."""
    (runs, moment), axis = _events_with_axis(workload, "Submit", resolution)
    workload.require("uid IS NOT NULL", "users")
    counts = count_distinct(workload, axis, runs, USER_OR_UID, moment, moment)
    return Counts(None, **axis.buckets(workload), counts=counts)


def active_users(workload: Workload, resolution: Resolution | None) -> RunningAndWaitingUsersDTO:
    """How many different users had a job running, and one waiting, in each bucket."""
    axis = axis_of(workload, resolution)
    workload.require("uid IS NOT NULL", "users")
    runs = workload.present
    running = count_distinct(workload, axis, runs, USER_OR_UID, "start_unix_seconds", "stops")
    waiting: Sequence[int | None] = [None] * len(running)
    joined = joined_queue("Submit")
    if workload.exists(f"{runs} WHERE {joined} IS NOT NULL"):
        waited = f"(FROM {runs} WHERE {LEFT_QUEUE} > {joined})"
        waiting = count_distinct(workload, axis, waited, USER_OR_UID, joined, LEFT_QUEUE)
    return RunningAndWaitingUsersDTO(
        None, **axis.buckets(workload), running=running, waiting=list(waiting)
    )
