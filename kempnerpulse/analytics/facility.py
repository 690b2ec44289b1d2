"""The facility's energy: what jobs drew, what idle and drained nodes did, and what a meter adds."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

import numpy as np

from kempnerpulse.ledger.priced_spans import priced_spans
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.ledger.pricing.tariff import Place, Tariff, checked_tariff
from kempnerpulse.sources.meter_file import Metered

from .enums import Resolution, ResultStatus
from .groups import UNGROUPED
from .snapshots import FreeHardware, free_hardware
from .timeline import Array, Axis, axis_of, nan_to_none, timeline
from .workload import Empty, Workload, sql_double

_WHOLE = 0.999  # A meter must cover a bucket whole before anything is set against it.
_LEAST_OBSERVED = 0.5  # Snapshots of less of a bucket say too little of the rest.


class FacilityRow(TypedDict):
    """One bucket. All energy has PUE in it, and None is unknown."""

    time: datetime
    seconds: float
    jobs_kwh: float
    idle_nodes_kwh: float | None
    drained_nodes_kwh: float | None
    explained_kwh: float | None
    metered_kwh: float | None
    unexplained_kwh: float | None
    snapshot_fraction: float
    meter_fraction: float
    nodes_leave_out: str | None  # The hardware whose idle power the site does not give.


def facility(
    workload: Workload, resolution: Resolution | None, meter: Sequence[Metered]
) -> list[FacilityRow]:
    """The facility's energy in each bucket."""
    tariff = checked_tariff(workload.settings)
    free = free_hardware(workload)
    axis = axis_of(workload, resolution, _extent(workload, free))
    parameters = workload.selection.where()[1]
    spans = priced_spans(
        workload.ledger, tariff, workload.runs, parameters, [], lambda bill: bill.energy.joules
    )
    jobs = timeline(workload, axis, spans, "priced", UNGROUPED)[0] if spans else axis.seconds * 0
    idle, drained, observed, leaves_out = _nodes(workload, axis, tariff, free)
    metered, covered = _metered(axis, meter)
    explained = jobs + idle + drained
    kwh = [nan_to_none(joules / JOULES_PER_KWH) for joules in (idle, drained, explained, metered)]
    unexplained = nan_to_none((metered - explained) / JOULES_PER_KWH)
    return [
        FacilityRow(
            time=time,
            seconds=float(axis.seconds[at]),
            jobs_kwh=float(jobs[at]) / JOULES_PER_KWH,
            idle_nodes_kwh=kwh[0][at],
            drained_nodes_kwh=kwh[1][at],
            explained_kwh=kwh[2][at],
            metered_kwh=kwh[3][at],
            unexplained_kwh=unexplained[at],
            snapshot_fraction=float(observed[at]),
            meter_fraction=float(covered[at]),
            nodes_leave_out=leaves_out,
        )
        for at, time in enumerate(axis.buckets(workload)["timestamps"])
    ]


def _extent(workload: Workload, free: FreeHardware | None) -> tuple[float, float]:
    """From the first job or snapshot to the last."""
    first, last = workload.extent.first, workload.extent.last
    if free:
        first, last = min(first, free.first), max(last, free.last)
    if first >= last:
        raise Empty(ResultStatus.NO_DATA, "There is no job and no snapshot of the nodes.")
    return first, last


def _nodes(
    workload: Workload, axis: Axis, tariff: Tariff, free: FreeHardware | None
) -> tuple[Array, Array, Array, str | None]:
    """The joules of idle and of drained nodes, the share of time seen, and what they leave out."""
    unknown = np.full(len(axis.seconds), np.nan)
    if not free:
        return unknown, unknown, np.zeros(len(unknown)), None
    energy = workload.settings.energy
    host_watts = (energy.idle_cpu_watts or 0) + (energy.idle_memory_watts or 0)
    rows = [
        {"for_key": key, "since": max(since, 0), "until": min(until, 1e12), "pue": factors.pue}
        | {"node_watts": (factors.node_base_watts or 0) + host_watts}
        for key, (cluster, partition, model) in free.kinds.items()
        for since, until in tariff.spans(-np.inf, np.inf)
        for factors in [tariff.factors(Place(partition, model, cluster=cluster), since)]
    ]
    lacking = {
        "gpu": free.has_gpus and energy.idle_gpu_watts is None,
        "cpu": energy.idle_cpu_watts is None,
        "memory": energy.idle_memory_watts is None,
    }
    leaves_out = "+".join(name for name, lacks in lacking.items() if lacks) or None
    seen = f"(SELECT DISTINCT cluster, begins, stops FROM {free.table})"
    clusters = len({cluster for cluster, _, _ in free.kinds.values()})
    observed = (
        timeline(workload, axis, seen, "stops - begins", UNGROUPED)[0] / axis.seconds / clusters
    )
    if not energy.idle_gpu_watts and not any(row["node_watts"] for row in rows):
        return unknown, unknown, observed, leaves_out
    types = {"for_key": "VARCHAR"} | dict.fromkeys(
        ("since", "until", "pue", "node_watts"), "DOUBLE"
    )
    source = f"""(FROM {free.table} JOIN {workload.ledger.table_of(rows, types)}
        ON key = for_key AND begins >= since AND begins < until)"""
    gpu_watts = sql_double(energy.idle_gpu_watts or 0)

    def joules(state: str) -> Array:
        amount = (
            f"pue * ({state}_nodes * node_watts + {state}_gpus * {gpu_watts}) * (stops - begins)"
        )
        seen_joules = timeline(workload, axis, source, amount, UNGROUPED)[0]
        scaled: Array = seen_joules / np.where(observed >= _LEAST_OBSERVED, observed, np.nan)
        return scaled

    return joules("idle"), joules("drained"), observed, leaves_out


def _metered(axis: Axis, meter: Sequence[Metered]) -> tuple[Array, Array]:
    """The meter's joules in each bucket that it covers whole, and the share that it covers."""
    if not meter:
        return np.full(len(axis.seconds), np.nan), np.zeros(len(axis.seconds))
    since, until, joules = np.array(meter).T
    times = np.column_stack([since, until]).ravel()
    edges = axis.edges.clip(axis.since, axis.until)

    def in_buckets(amounts: Array) -> Array:
        after = amounts.cumsum()
        so_far: Array = np.interp(edges, times, np.column_stack([after - amounts, after]).ravel())
        return np.diff(so_far)

    covered = in_buckets(until - since) / axis.seconds
    return np.where(covered >= _WHOLE, in_buckets(joules), np.nan), covered
