"""How the dashboard's totals differ from those of the period before."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

from kempnerpulse.analytics.workload import Workload
from kempnerpulse.ledger.rollup import Totals, roll_up

_FIGURES = ("jobs", "core_hours", "gpu_hours", "energy_kwh", "co2_kg", "cost")


class Change(NamedTuple):
    """The words under each card, by its figure's name, and the sentence that says against what."""

    words: dict[str, str]
    note: str | None = None


def change_of(workload: Workload, total: Totals) -> Change:
    """The change from as long a time just before the period, which stops at the present.

    There is none if the ledger began later, since its missing jobs would look like growth.
    """
    since, until = workload.since, min(workload.until, time.time())
    if math.isinf(since) or until <= since:
        return Change({})
    earlier_since = since - (until - since)
    own = "coalesce(cluster, '') IN (SELECT coalesce(cluster, '') FROM clusters WHERE chosen)"
    firsts = workload.aggregate(f"clusters WHERE {own}", ["cluster"], ["min(first)"])
    if any(first is None or first > earlier_since for _, first in firsts):
        return Change({})
    earlier = workload.selection._replace(since=earlier_since, until=since)
    before = Totals.of(roll_up(workload.ledger, workload.settings, [], earlier).values())
    old, new = dict(before.row()), dict(total.row())
    partial = _partial_figures(before) | _partial_figures(total)
    words = {}
    for name in set(_FIGURES) - partial:
        was, now = old[name], new[name]
        if was and isinstance(was, int | float) and isinstance(now, int | float):
            percent = round(100 * (now / was - 1))
            words[name] = (
                f"{'▲' if percent > 0 else '▼'} {abs(percent):,}%" if percent else "as before"
            )
    edges = [f"{workload.moment(edge):%F %R}" for edge in (earlier_since, since)]
    return Change(words, f"▲ and ▼ compare with {' to '.join(edges)}." if words else None)


def _partial_figures(totals: Totals) -> set[str]:
    """The figures that leave something out. A change of one could be only a change of that."""
    names = {"energy_kwh", "co2_kg"} if totals.energy.leaves_out else set()
    return names | ({"cost"} if totals.cost_leaves_out or totals.has_unpriced_hours else set())
