"""The analyses that give a series over time. Each returns a result for every group."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH, STEADY, factors_for, price
from kempnerpulse.ledger.sums import PROFILE_HOURS
from kempnerpulse.summary.model import QUANTITIES

from .columns import FIELDS, WHO, By, queued
from .enums import DataType, Resolution, ResultStatus, SubmissionDatetimeCol, ThroughputDatetimeCol
from .mechanisms import aggregate, top_groups
from .results import (
    CongestionMetricsDTO,
    Counts,
    Footprint,
    GpuUseDTO,
    Load,
    RunningAndWaitingUsersDTO,
)
from .snapshots import capacity
from .timeline import Array, Axis, axis_of, check, distinct, divided, gappy, timeline
from .workload import SERVED, Empty, Workload, double

# What a job holds or waits for, and how much of it a run consumed.
_RESOURCES = {
    "cores": ("cpus", "core_seconds"),
    "gpus": ("gpus", "gpu_seconds"),
    "jobs": ("1", "(stops - begins)"),
}


def load(
    workload: Workload,
    resource: str,
    resolution: Resolution | None,
    origin: str = "Submit",
    by: By | None = None,
    hours: bool = False,
) -> list[Load]:
    """The mean level in each bucket, or with `hours` the resource-hours."""
    since, (size, consumed) = queued(SubmissionDatetimeCol(origin)), _RESOURCES[resource]
    axis, holds = axis_of(workload, resolution), f"{size} > 0 AND begins IS NOT NULL"
    workload.require(holds, resource.replace("gpus", "GPUs"))
    runs = f"(FROM {workload.present} WHERE {holds})"
    groups = top_groups(workload, runs, by, f"{consumed} * share(begins, stops)")
    running = timeline(workload, axis, runs, consumed, groups)
    waiting = np.full_like(running, np.nan)
    if workload.exists(f"{runs} WHERE {since} IS NOT NULL"):
        waiting = timeline(workload, axis, runs, f"{size} * (b - a)", groups, since, SERVED)
    seconds, series = axis.seconds, axis.series(workload)
    offered = seconds * (np.nan if resource == "jobs" else capacity(workload, axis, resource))
    known = ~np.isnan(offered)
    per, per_mean = (3600, 3600 * len(seconds)) if hours else (seconds, seconds.sum())
    unit, limits = f"{resource[:-1]}_hours" if hours else resource, gappy(offered / per)
    return [
        Load(
            *(name, *series),
            unit=unit,
            running=(ran / per).tolist(),
            waiting=gappy(waited / per),
            capacity=limits,
            avg_running=float(ran.sum() / per_mean),
            avg_waiting=gappy(waited.sum(keepdims=True) / per_mean)[0],
            total_hours=float(ran.sum() / 3600),
            utilization_rate=ratio(float(ran[known].sum()), float(offered[known].sum())),
        )
        for name, ran, waited in zip(groups.names, running, waiting, strict=True)
    ]


def congestion(
    workload: Workload, kind: DataType, resolution: Resolution | None
) -> CongestionMetricsDTO:
    (flat,) = load(workload, f"{DataType(kind)}s", resolution)
    series = flat.running, flat.waiting, flat.capacity, flat.seconds
    running, waiting, size, seconds = np.array(series, dtype=float)

    def share(part: Array, whole: Array) -> float | None:
        known = ~np.isnan(part + whole)
        return ratio(float(part[known] @ seconds[known]), float(whole[known] @ seconds[known]))

    over = running + waiting - size
    return CongestionMetricsDTO(
        *(None, flat.resolution, flat.timestamps, flat.seconds, flat.since),
        running_pct=gappy(divided(100 * running, size)),
        waiting_pct=gappy(divided(100 * waiting, size)),
        avg_running_pct=share(100 * running, size),
        avg_waiting_pct=share(100 * waiting, size),
        congested_fraction=share(np.where(np.isnan(over), np.nan, over > 1e-6), np.ones_like(over)),
        waiting_fraction=share(waiting, running + waiting),
    )


def footprint(
    workload: Workload, what: str, resolution: Resolution | None, by: By | None = None
) -> list[Footprint]:
    """`what` is power, energy, co2 or cost."""
    axis = axis_of(workload, resolution)
    workload.require()
    pieces = _priced(workload, "cost" if what == "cost" else "total_joules", by)
    if not workload.exists(pieces):
        lacking = "No price in [cost] applies to" if what == "cost" else "No energy is known of"
        raise Empty(ResultStatus.NO_DATA, f"{lacking} these jobs.")
    groups = top_groups(workload, pieces, by, "priced * share(begins, stops)")
    if what == "co2":
        fine, grams_per_kwh = _by_intensity(workload, axis)
        kg = (
            timeline(workload, fine, pieces, "priced", groups)
            * grams_per_kwh
            / JOULES_PER_KWH
            / 1e3
        )
        amounts = np.add.reduceat(kg, fine.edges.searchsorted(axis.edges[:-1]), axis=1)
    else:
        amounts = timeline(workload, axis, pieces, "priced", groups)
        amounts /= 1 if what == "cost" else JOULES_PER_KWH
    currency = workload.settings.cost.currency or ""
    unit = {"power": "W", "energy": "kWh", "co2": "kgCO2e", "cost": currency}[what]
    scale, series = JOULES_PER_KWH / axis.seconds if what == "power" else 1, axis.series(workload)
    return [
        Footprint(name, *series, unit, (values * scale).tolist(), float(values.sum()))
        for name, values in zip(groups.names, amounts, strict=True)
    ]


def _by_intensity(workload: Workload, axis: Axis) -> tuple[Axis, Array]:
    """The buckets cut wherever the grid's intensity changes, and its level in each part."""
    grid = grid_intensity(workload.settings.carbon)
    changes = np.array(grid.times, dtype=float)
    edges = np.union1d(axis.edges, changes[(changes > axis.since) & (changes < axis.until)])
    steps = changes.searchsorted(edges[:-1].clip(axis.since), side="right")
    return axis._replace(edges=edges), np.array([grid.fallback, *grid.grams])[steps]


def _priced(workload: Workload, figure: str, by: By | None) -> str:
    """Spans with their joules or cost. Prices are linear, so `price` gives each amount's rate."""
    steady, rates = (*STEADY, "core_seconds", "gpu_seconds"), []
    for partition, model in aggregate(workload, workload.runs, ['"partition"', "gpu_model"], []):
        factors = factors_for(workload.settings, partition, model)
        bills = {name: price({name: 1}, {}, factors) for name in (*steady, *QUANTITIES)}
        rate = {f"per_{name}": getattr(bill, figure) for name, bill in bills.items()}
        rates.append({"for_partition": partition, "for_model": model} | rate)
    if not rates:
        raise Empty(ResultStatus.NO_RESULTS)
    types = {name: "VARCHAR" if name.startswith("for_") else "DOUBLE" for name in rates[0]}
    table = workload.ledger.table_of(rates, types)
    workload.ledger.db.execute(f"CREATE OR REPLACE TABLE rates AS FROM {table}")
    keys = ", ".join(f'"{k}"' for k in {"partition", "gpu_model", *([by.key.sql] if by else [])})

    def spans(source: str, names: Sequence[str]) -> str:
        terms = [f"{name} * per_{name}" for name in names]
        return f"""SELECT {keys}, begins, stops,
                {" + ".join(f"coalesce({term}, 0)" for term in terms)} AS priced
            FROM {source} JOIN rates ON "partition" IS NOT DISTINCT FROM for_partition
                AND gpu_model IS NOT DISTINCT FROM for_model
            WHERE begins IS NOT NULL AND coalesce({", ".join(terms)}) IS NOT NULL"""

    hourly = PROFILE_HOURS.format(columns=keys, runs=workload.runs)
    return f"({spans(workload.runs, steady)} UNION ALL {spans(f'({hourly})', QUANTITIES)})"


def gpu_use(
    workload: Workload, resolution: Resolution | None, by: By | None = None
) -> list[GpuUseDTO]:
    axis = axis_of(workload, resolution)
    workload.require("gpu_seconds > 0 AND gpu_efficiency IS NOT NULL", "measured GPU use")
    runs = f"(FROM {workload.runs} WHERE gpu_seconds > 0)"
    groups = top_groups(workload, runs, by, "gpu_seconds * share(begins, stops)")
    allocated, measured, used = (
        timeline(workload, axis, runs, f"gpu_seconds / 3600 * {part}", groups)
        for part in ("1", "(gpu_efficiency IS NOT NULL)::INTEGER", "gpu_efficiency")
    )
    known, series = np.where((allocated > 0) & (measured == 0), np.nan, used), axis.series(workload)
    return [
        GpuUseDTO(
            *(name, *series),
            allocated_hours=allocated[at].tolist(),
            measured_hours=measured[at].tolist(),
            used_hours=gappy(known[at]),
            efficiency=ratio(float(used[at].sum()), float(measured[at].sum())),
        )
        for at, name in enumerate(groups.names)
    ]


def events(workload: Workload, column: str) -> tuple[str, str]:
    """The runs whose Submit, Eligible, Start or End lies in the period, and that time."""
    field = FIELDS[ThroughputDatetimeCol(column)]
    workload.require(f"{field.sql} IS NOT NULL", f"{field.name} time")
    inside = f"{field.sql} >= {double(workload.since)} AND {field.sql} < {double(workload.until)}"
    return f"(FROM {workload.present} WHERE {inside})", field.sql


def _events_over_time(
    workload: Workload, column: str, resolution: Resolution | None
) -> tuple[Axis, str, str]:
    check(workload, resolution)
    runs, moment = events(workload, column)
    ((first, last),) = aggregate(workload, runs, [], [f"min({moment})", f"max({moment}) + 1"])
    if first is None:
        raise Empty(ResultStatus.NO_RESULTS)
    return axis_of(workload, resolution, (first, last)), runs, moment


def frequency(
    workload: Workload, resolution: Resolution | None, column: str, by: By | None = None
) -> list[Counts]:
    axis, runs, moment = _events_over_time(workload, column, resolution)
    groups, series = top_groups(workload, runs, by), axis.series(workload)
    counts = timeline(workload, axis, runs, "1", groups, moment, moment).astype(int).tolist()
    return [Counts(name, *series, row) for name, row in zip(groups.names, counts, strict=True)]


def submitting_users(workload: Workload, resolution: Resolution | None) -> Counts:
    axis, runs, moment = _events_over_time(workload, "Submit", resolution)
    workload.require("uid IS NOT NULL", "users")
    counts = distinct(workload, axis, runs, WHO, moment, moment)
    return Counts(None, *axis.series(workload), counts)


def active_users(workload: Workload, resolution: Resolution | None) -> RunningAndWaitingUsersDTO:
    axis, runs, since = axis_of(workload, resolution), workload.present, queued("Submit")
    workload.require("uid IS NOT NULL", "users")
    running = distinct(workload, axis, runs, WHO, "start_unix_seconds", "stops")
    waiting: Sequence[int | None] = [None] * len(running)
    if workload.exists(f"{runs} WHERE {since} IS NOT NULL"):
        waited = f"(FROM {runs} WHERE {SERVED} > {since})"
        waiting = distinct(workload, axis, waited, WHO, since, SERVED)
    return RunningAndWaitingUsersDTO(None, *axis.series(workload), running, list(waiting))
