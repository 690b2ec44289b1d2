"""Power, energy, CO₂ and cost over time, priced as `kpulse accounts` prices them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.prices import (
    BY_HOUR,
    JOULES_PER_KWH,
    STEADY,
    Bill,
    factors_for,
    price,
)
from kempnerpulse.ledger.sums import PROFILE_HOURS

from .columns import By
from .enums import Resolution, ResultStatus
from .groups import top_groups
from .results import Footprint
from .timeline import Array, Axis, axis_of, timeline
from .workload import Empty, Workload

# The amounts that are spread evenly over a run. Those of BY_HOUR lie in their own hours.
_SPREAD_EVENLY = (*STEADY, "core_seconds", "gpu_seconds")


def footprint(
    workload: Workload, what: str, resolution: Resolution | None, by: By | None = None
) -> list[Footprint]:
    """Each group's "power", "energy", "co2" or "cost" in each bucket."""
    axis = axis_of(workload, resolution)
    workload.require()
    _make_rates(workload, lambda bill: bill.cost if what == "cost" else bill.energy.joules)
    spans = _priced_spans(workload, by)
    if not workload.exists(spans):
        lacking = "No price in [cost] applies to" if what == "cost" else "No energy is known of"
        raise Empty(ResultStatus.NO_DATA, f"{lacking} these jobs.")
    groups = top_groups(workload, spans, by, "priced * share(begins, stops)")
    if what == "cost":
        amounts = timeline(workload, axis, spans, "priced", groups)
    elif what == "co2":
        parts, grams_per_kwh = _cut_by_intensity(workload, axis)
        joules = timeline(workload, parts, spans, "priced", groups)
        kg = joules * grams_per_kwh / JOULES_PER_KWH / 1e3
        amounts = np.add.reduceat(kg, parts.edges.searchsorted(axis.edges[:-1]), axis=1)
    else:
        amounts = timeline(workload, axis, spans, "priced", groups) / JOULES_PER_KWH
    currency = workload.settings.cost.currency or ""
    unit = {"power": "W", "energy": "kWh", "co2": "kgCO2e", "cost": currency}[what]
    to_unit = JOULES_PER_KWH / axis.seconds if what == "power" else 1
    buckets = axis.buckets(workload)
    return [
        Footprint(
            name, **buckets, unit=unit, values=(own * to_unit).tolist(), total=float(own.sum())
        )
        for name, own in zip(groups.names, amounts, strict=True)
    ]


def _cut_by_intensity(workload: Workload, axis: Axis) -> tuple[Axis, Array]:
    """The buckets cut wherever the grid's intensity changes, and its g/kWh in each part."""
    grid = grid_intensity(workload.settings.carbon)
    changes = np.array(grid.times, dtype=float)
    edges = np.union1d(axis.edges, changes[(changes > axis.since) & (changes < axis.until)])
    steps = changes.searchsorted(edges[:-1].clip(axis.since), side="right")
    return axis._replace(edges=edges), np.array([grid.fallback, *grid.grams])[steps]


def _make_rates(workload: Workload, figure: Callable[[Bill], float | None]) -> None:
    """Make the table `rates`: by partition and GPU model, the `figure` of one of each amount.

    Prices are linear, so SQL can then price every run by multiplying.
    """
    amounts = (*_SPREAD_EVENLY, *BY_HOUR)
    rows = []
    keys = ['"partition"', "gpu_model", "gpu_product"]
    for partition, model, gpu_product in workload.aggregate(workload.runs, keys, []):
        factors = factors_for(workload.settings, partition, model, gpu_product)
        rates = {f"per_{name}": figure(price({name: 1}, {}, factors)) for name in amounts}
        rows.append(
            {"for_partition": partition, "for_model": model, "for_product": gpu_product, **rates}
        )
    if not rows:
        raise Empty(ResultStatus.NO_RESULTS)
    types = {"for_partition": "VARCHAR", "for_model": "VARCHAR", "for_product": "VARCHAR"}
    types |= {f"per_{name}": "DOUBLE" for name in amounts}
    table = workload.ledger.table_of(rows, types)
    workload.ledger.db.execute(f"CREATE OR REPLACE TABLE rates AS FROM {table}")


def _priced_spans(workload: Workload, by: By | None) -> str:
    """The SQL of the runs and of their profiles' hours, each with its figure as `priced`."""
    keys = {"partition", "gpu_model", "gpu_product"}
    if by:
        keys.add(by.key.sql)
    columns = ", ".join(f'"{key}"' for key in sorted(keys))

    def priced(source: str, amounts: Sequence[str]) -> str:
        terms = [f"{name} * per_{name}" for name in amounts]
        return f"""SELECT {columns}, begins, stops,
                {" + ".join(f"coalesce({term}, 0)" for term in terms)} AS priced
            FROM {source} JOIN rates ON "partition" IS NOT DISTINCT FROM for_partition
                AND gpu_model IS NOT DISTINCT FROM for_model
                AND gpu_product IS NOT DISTINCT FROM for_product
            WHERE begins IS NOT NULL AND coalesce({", ".join(terms)}) IS NOT NULL"""

    hours = f"({PROFILE_HOURS.format(columns=columns, runs=workload.runs)})"
    return f"({priced(workload.runs, _SPREAD_EVENLY)} UNION ALL {priced(hours, BY_HOUR)})"
