"""The analyses that sum a period up: KPIs, consumers, waste and health."""

from __future__ import annotations

import numpy as np

from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.ledger.rollup import Label, Totals, TotalsRow, roll_up

from . import columns
from .columns import FIELDS, WHO, By, at_least
from .enums import Resolution, ResultStatus
from .mechanisms import HOURS, UNKNOWN, Groups, aggregate, describe, top_groups, values_of
from .results import (
    DetailStatsDTO,
    EnergyMetricsDTO,
    HardwareStatsDTO,
    LogsMetricsDTO,
    UnhealthyGpuDTO,
    WasterDTO,
    WorkloadMixDTO,
)
from .snapshots import capacity
from .timeline import axis_of, period, timeline
from .workload import Empty, Workload, columns_of


def consumers(workload: Workload, *keys: str) -> dict[Label, Totals]:
    """What `kpulse accounts` would print, by any keys."""
    grouping = [columns.key(key).sql for key in keys]
    workload.require()
    if groups := roll_up(workload.ledger, workload.settings, grouping, workload.selection):
        return groups
    raise Empty(ResultStatus.NO_RESULTS)


def details(workload: Workload, only: dict[str, str]) -> DetailStatsDTO:
    wanted = columns_of(only)
    workload.require()
    for column, values in wanted.items():
        workload.execute(f"SET VARIABLE only_{column} = $value", value=values[0])
    same = (f"coalesce(\"{c}\", '{UNKNOWN}') = getvariable('only_{c}')" for c in wanted)
    runs = f"(FROM {workload.runs} WHERE {' AND '.join(same) or 'true'})"
    ((count,),) = aggregate(workload, runs, [], ["count(*)"])
    if not count:
        raise Empty(ResultStatus.NO_RESULTS)
    found = {
        field.name: describe(workload, values_of(runs, field, Groups([None])))
        for field in FIELDS.values()
        if field.unit not in ("text", "time")
    }
    return DetailStatsDTO(count, {name: stats[0] for name, stats in found.items() if stats})


def _hardware(workload: Workload, kind: str) -> tuple[float | None, HardwareStatsDTO | None]:
    """Utilization and size, over the days whose capacity is known."""
    if not workload.exists(f"{workload.runs} WHERE begins IS NOT NULL"):
        return None, None
    axis = axis_of(workload, Resolution.DAY)
    size = capacity(workload, axis, f"{kind}s")
    if not (known := ~np.isnan(size)).any():
        return None, None
    size, seconds, used = size[known], axis.seconds[known], None
    if workload.exists(f"{workload.runs} WHERE {kind}_seconds IS NOT NULL"):
        held = timeline(workload, axis, workload.runs, f"{kind}_seconds", Groups([None]))
        used = float(held[0, known].sum())
    stats = HardwareStatsDTO(*map(float, (size.min(), size.max(), np.average(size, None, seconds))))
    return ratio(used, float(size @ seconds)), stats


def logs_metrics(workload: Workload, row: TotalsRow) -> LogsMetricsDTO:
    """`row` is the workload's as a whole, as `Totals` gives it."""
    ((users,),) = aggregate(workload, workload.runs, [], [f"count(DISTINCT {WHO})"])
    (core_use, cores), (gpu_use, gpus) = _hardware(workload, "core"), _hardware(workload, "gpu")
    return LogsMetricsDTO(
        *(row["jobs"], row["runs"], users or None, row["core_hours"], row["gpu_hours"]),
        *(core_use, gpu_use, row["cpu_efficiency"], row["gpu_efficiency"]),
        core_stats=cores,
        gpu_stats=gpus,
    )


def energy_metrics(workload: Workload, row: TotalsRow) -> EnergyMetricsDTO:
    kwh, watts = row["energy_kwh"], None
    if kwh is None:
        raise Empty(ResultStatus.NO_DATA)
    if not workload.exists(f"{workload.runs} WHERE begins IS NULL"):
        since, until = period(workload)
        watts = kwh * JOULES_PER_KWH / (until - since)
    return EnergyMetricsDTO(
        *(kwh, watts, row["measured_energy_fraction"], row["failed_energy_kwh"]),
        *(row["unknown_energy_core_hours"], row["unknown_energy_gpu_hours"]),
    )


def wasters(workload: Workload, by: By) -> list[WasterDTO]:
    judged, hours = "gpu_efficiency IS NOT NULL AND gpu_seconds > 0", HOURS["gpu_hours"]
    workload.require(judged, "measured GPU use")
    runs, idle = f"(FROM {workload.runs} WHERE {judged})", f"(1 - gpu_efficiency) * {hours}"
    groups = top_groups(workload, runs, by, idle)
    rows = aggregate(workload, runs, [groups.sql], ["count(*)", f"sum({hours})", f"sum({idle})"])
    return [
        WasterDTO(groups.names[place], count, measured, wasted, 1 - wasted / measured)
        for place, count, measured, wasted in sorted(rows)
    ]


def workload_mix(workload: Workload, by: By | None = None) -> list[WorkloadMixDTO]:
    classified = "len(workload_classes) > 0 AND gpu_seconds > 0"
    workload.require(classified, "workload classes")
    runs = f"(FROM {workload.runs} WHERE {classified})"
    groups = top_groups(workload, runs, by, HOURS["gpu_hours"])
    shares = f"""(SELECT {groups.sql} AS place, {HOURS["gpu_hours"]} AS hours,
        unnest(workload_classes) AS class FROM {runs})"""
    rows = aggregate(workload, shares, ["place", "class.name"], ["sum(hours * class.fraction)"])
    rows.sort(key=lambda row: (-row[2], row[1]))
    return [
        WorkloadMixDTO(group, {name: hours for at, name, hours in rows if at == place})
        for place, group in enumerate(groups.names)
    ]


def unhealthy_gpus(workload: Workload, least_runs: int) -> list[UnhealthyGpuDTO]:
    """The worst first. A board that is split counts once in a run."""
    at_least(1, "min_jobs", least_runs)
    seen = "(SELECT stops, unnest(list_distinct(gpu_health), recursive := true) FROM {})"
    workload.require("len(gpu_health) > 0", "GPU health")
    gpus = f"(FROM {seen.format(workload.runs)} WHERE status <> '{UNKNOWN}')"
    counts = [f"count_if(status = '{status}')" for status in ("HOT", "WARN", "CRIT")]
    measures = ["max(model)", "count(*)", *counts, "max(if(status <> 'OK', stops, NULL))"]
    if not (rows := aggregate(workload, gpus, ["node", "uuid"], measures)):
        raise Empty(ResultStatus.NO_DATA, "The ledger has no GPU health for these jobs.")
    found = [
        UnhealthyGpuDTO(node, uuid, model, runs, hot, warned, critical, workload.moment(last))
        for node, uuid, model, runs, hot, warned, critical, last in rows
        if hot + warned + critical >= least_runs
    ]
    return sorted(
        found, key=lambda g: (-g.critical_runs, -g.warning_runs, -g.hot_runs, g.node, g.uuid)
    )
