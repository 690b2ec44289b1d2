"""The analyses that sum a period up: KPIs, consumers, waste and health."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.ledger.rollup import OTHERS, Label, Totals, TotalsRow, name_if_absent, roll_up

from . import columns
from .bins import statistics
from .columns import FIELDS, USER_OR_UID, By, at_least
from .enums import DataType, Resolution, ResultStatus
from .groups import UNGROUPED, UNKNOWN, top_groups
from .results import (
    DetailStatsDTO,
    EnergyMetricsDTO,
    HardwareStatsDTO,
    LogsMetricsDTO,
    Series,
    UnhealthyGpuDTO,
    WasterDTO,
    WorkloadMixDTO,
)
from .snapshots import capacity
from .timeline import Array, Axis, axis_of, period, timelines
from .workload import Empty, Workload, filters_by_column


def consumers(workload: Workload, *keys: str) -> dict[Label, Totals]:
    """The totals that `kpulse accounts` would print, by any keys."""
    grouping = [columns.key(key).sql for key in keys]
    workload.require()
    if groups := roll_up(workload.ledger, workload.settings, grouping, workload.selection):
        return groups
    raise Empty(ResultStatus.NO_RESULTS)


def behind_series(
    workload: Workload, by: By | None, series: Sequence[Series]
) -> tuple[Totals, list[Totals]]:
    """The totals of all runs, and of each series' group, which say what it leaves out."""
    if by is None:
        whole = consumers(workload)[()]
        return whole, [whole for _ in series]
    groups = {
        UNKNOWN if name == name_if_absent(by.key.sql) else name: sums
        for (name,), sums in consumers(workload, by.key.name).items()
    }
    named = {one.group for one in series} - {OTHERS}
    others = Totals.of(sums for name, sums in groups.items() if name not in named)
    own = {name: sums for name, sums in groups.items() if name in named}
    return Totals.of(groups.values()), [own.get(str(one.group), others) for one in series]


def overall(workload: Workload) -> TotalsRow:
    """The figures of `kpulse accounts` for all runs together."""
    return consumers(workload)[()].row()


def details(workload: Workload, only: Mapping[str, str]) -> DetailStatsDTO:
    """The statistics of every numeric field, over the runs that have the values in `only`."""
    wanted = filters_by_column(only)
    workload.require()
    conditions = ["true"]
    for column, values in wanted.items():
        workload.execute(f"SET VARIABLE only_{column} = $value", value=values[0])
        conditions.append(f"coalesce(\"{column}\", '{UNKNOWN}') = getvariable('only_{column}')")
    runs = f"(FROM {workload.runs} WHERE {' AND '.join(conditions)})"
    count = workload.count(runs)
    if not count:
        raise Empty(ResultStatus.NO_RESULTS)
    found = {
        field.name: statistics(workload, runs, field, UNGROUPED)
        for field in FIELDS.values()
        if field.unit not in ("text", "time")
    }
    return DetailStatsDTO(count, {name: stats[0] for name, stats in found.items() if stats})


class _Hardware(NamedTuple):
    """The utilization of cores or GPUs, and their number, over the days when that is known."""

    utilization: float | None = None
    stats: HardwareStatsDTO | None = None


def _cores_and_gpus(workload: Workload) -> list[_Hardware]:
    kinds = DataType.CORE, DataType.GPU
    unknown = [_Hardware() for _ in kinds]
    if not workload.exists(f"{workload.runs} WHERE begins IS NOT NULL"):
        return unknown
    axis = axis_of(workload, Resolution.DAY)
    sizes = [capacity(workload, axis, f"{kind}s") for kind in kinds]
    if np.isnan(sizes).all():
        return unknown
    amounts = [f"{kind}_seconds" for kind in kinds]
    held = timelines(workload, axis, workload.runs, amounts, UNGROUPED)
    is_held = (workload.exists(f"{workload.runs} WHERE {name} IS NOT NULL") for name in amounts)
    return [
        _hardware(axis, own_sizes, by_day if is_known else None)
        for own_sizes, (by_day,), is_known in zip(sizes, held, is_held, strict=True)
    ]


def _hardware(axis: Axis, sizes: Array, held_seconds: Array | None) -> _Hardware:
    known = ~np.isnan(sizes)
    if not known.any():
        return _Hardware()
    sizes = sizes[known]
    seconds = axis.seconds[known]
    stats = HardwareStatsDTO(
        min=float(sizes.min()),
        max=float(sizes.max()),
        avg=float(np.average(sizes, weights=seconds)),
    )
    held = None if held_seconds is None else float(held_seconds[known].sum())
    return _Hardware(ratio(held, float(sizes @ seconds)), stats)


def logs_metrics(workload: Workload, whole: TotalsRow) -> LogsMetricsDTO:
    """The period's jobs, users, hours and utilization. `whole` is what `overall` gives."""
    ((users,),) = workload.aggregate(workload.runs, [], [f"count(DISTINCT {USER_OR_UID})"])
    (core_utilization, core_stats), (gpu_utilization, gpu_stats) = _cores_and_gpus(workload)
    return LogsMetricsDTO(
        job_count=whole["jobs"],
        run_count=whole["runs"],
        user_count=users or None,
        core_hours=whole["core_hours"],
        gpu_hours=whole["gpu_hours"],
        core_utilization=core_utilization,
        gpu_utilization=gpu_utilization,
        cpu_efficiency=whole["cpu_efficiency"],
        gpu_efficiency=whole["gpu_efficiency"],
        core_stats=core_stats,
        gpu_stats=gpu_stats,
        gpu_from_accounting=whole["gpu_from_accounting"],
    )


def energy_metrics(workload: Workload, whole: TotalsRow) -> EnergyMetricsDTO:
    """The period's energy, and its mean power unless some run has no date."""
    kwh = whole["energy_kwh"]
    if kwh is None:
        raise Empty(ResultStatus.NO_DATA)
    watts = None
    if not workload.exists(f"{workload.runs} WHERE begins IS NULL"):
        since, until = period(workload)
        watts = kwh * JOULES_PER_KWH / (until - since)
    return EnergyMetricsDTO(
        energy_kwh=kwh,
        avg_power_watts=watts,
        measured_energy_fraction=whole["measured_energy_fraction"],
        failed_energy_kwh=whole["failed_energy_kwh"],
        unknown_energy_core_hours=whole["unknown_energy_core_hours"],
        unknown_energy_gpu_hours=whole["unknown_energy_gpu_hours"],
        energy_leaves_out=whole["energy_leaves_out"],
        failed_energy_leaves_out=whole["failed_energy_leaves_out"],
    )


def wasters(workload: Workload, by: By) -> list[WasterDTO]:
    """The groups that left most GPU-hours idle, among the runs whose GPU use was measured."""
    measured = "sampled_gpu_seconds > 0"
    workload.require(measured, "measured GPU use")
    runs = f"(FROM {workload.runs} WHERE {measured})"
    sampled_hours = "sampled_gpu_seconds * share(begins, stops) / 3600"
    idle_hours = f"(1 - gpu_efficiency) * {sampled_hours}"
    groups = top_groups(workload, runs, by, idle_hours)
    measures = ["count(*)", f"sum({sampled_hours})", f"sum({idle_hours})"]
    rows = workload.aggregate(runs, [groups.index_sql], measures)
    return [
        WasterDTO(groups.names[index], count, hours, idle, 1 - idle / hours)
        for index, count, hours, idle in sorted(rows)
    ]


def workload_mix(workload: Workload, by: By | None = None) -> list[WorkloadMixDTO]:
    """Each group's sampled GPU-hours by workload class."""
    classified = "len(workload_classes) > 0 AND gpu_seconds > 0"
    workload.require(classified, "workload classes")
    runs = f"(FROM {workload.runs} WHERE {classified})"
    hours = "coalesce(sampled_gpu_seconds, gpu_seconds) * share(begins, stops) / 3600"
    groups = top_groups(workload, runs, by, hours)
    shares = f"""(SELECT {groups.index_sql} AS group_index, {hours} AS gpu_hours,
        unnest(workload_classes) AS class FROM {runs})"""
    keys = ["group_index", "class.name"]
    rows = workload.aggregate(shares, keys, ["sum(gpu_hours * class.fraction)"])
    rows.sort(key=lambda row: (-row[2], row[1]))  # By hours, the largest first, and then by name.
    return [
        WorkloadMixDTO(group, {name: summed for at, name, summed in rows if at == index})
        for index, group in enumerate(groups.names)
    ]


def unhealthy_gpus(workload: Workload, least_runs: int) -> list[UnhealthyGpuDTO]:
    """The GPUs that were unhealthy in at least `least_runs` runs, the worst first."""
    at_least(1, "min_jobs", least_runs)
    workload.require("len(gpu_health) > 0", "GPU health")
    # Distinct, so that a board that is split into MIG slices counts once in a run.
    statuses = f"""(
        FROM (
            SELECT stops, unnest(list_distinct(gpu_health), recursive := true) FROM {workload.runs}
        ) WHERE status <> 'unknown')"""
    measures = [
        "max(model)",
        "count(*)",
        *(f"count_if(status = '{status}')" for status in ("HOT", "WARN", "CRIT")),
        "max(if(status <> 'OK', stops, NULL))",
    ]
    rows = workload.aggregate(statuses, ["node", "uuid"], measures)
    if not rows:
        raise Empty(ResultStatus.NO_DATA, "The ledger has no GPU health for these jobs.")
    found = [
        UnhealthyGpuDTO(node, uuid, model, runs, hot, warned, critical, workload.moment(last))
        for node, uuid, model, runs, hot, warned, critical, last in rows
        if hot + warned + critical >= least_runs
    ]
    return sorted(
        found, key=lambda g: (-g.critical_runs, -g.warning_runs, -g.hot_runs, g.node, g.uuid)
    )
