"""Power, energy, CO₂ and cost over time, priced as `kpulse accounts` prices them."""

from __future__ import annotations

import numpy as np

from kempnerpulse.ledger.priced_spans import priced_spans
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.ledger.pricing.tariff import checked_tariff

from .columns import By
from .enums import Resolution, ResultStatus
from .groups import top_groups
from .results import Footprint
from .timeline import Array, Axis, axis_of, timeline
from .workload import Empty, Workload


def footprint(
    workload: Workload, what: str, resolution: Resolution | None, by: By | None = None
) -> list[Footprint]:
    """Each group's "power", "energy", "co2" or "cost" in each bucket."""
    axis = axis_of(workload, resolution)
    workload.require()
    spans = priced_spans(
        workload.ledger,
        checked_tariff(workload.settings),
        workload.runs,
        workload.selection.where()[1],
        [by.key.sql] if by else [],
        lambda bill: bill.cost if what == "cost" else bill.energy.joules,
    )
    if spans is None:
        raise Empty(ResultStatus.NO_RESULTS)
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
    grid = grid_intensity(workload.settings)
    changes = np.array(grid.times, dtype=float)
    edges = np.union1d(axis.edges, changes[(changes > axis.since) & (changes < axis.until)])
    steps = changes.searchsorted(edges[:-1].clip(axis.since), side="right")
    return axis._replace(edges=edges), np.array([grid.fallback, *grid.grams])[steps]
