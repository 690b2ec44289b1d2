"""Statements: priced sums by account or any other key, by month, and up the hierarchy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.maths import ratio
from kempnerpulse.summary.model import QUANTITIES

from .database import Ledger
from .pricing.carbon import grid_intensity
from .pricing.prices import JOULES_PER_KWH, STEADY, factors_for, price
from .queries import Selection
from .sums import load_intensity, sums

KEYS = ("account", "user", "partition", "qos", "gpu_model", "cluster", "month")
OTHERS = "Others"

Label = tuple[str, ...]


@dataclass
class Totals:
    """Everything in here can be added, so groups are merged before anything is divided."""

    sums: dict[str, float] = field(default_factory=dict)
    factors: dict[tuple[str | None, str | None], Factors] = field(default_factory=dict)

    def add(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if isinstance(value, int | float):
                self.sums[name] = self.sums.get(name, 0) + value

    @classmethod
    def of(cls, parts: Iterable[Totals]) -> Totals:
        merged = cls()
        for part in parts:
            merged.add(part.sums)
            for place, factors in part.factors.items():
                if factors.watts_per_gpu is not None or place not in merged.factors:
                    merged.factors[place] = factors
        return merged

    def row(self) -> dict[str, Any]:
        get = self.sums.get
        idle_seconds = (
            None if get("gpu_judged") is None else get("gpu_judged", 0) - get("gpu_used", 0)
        )
        return {
            "jobs": int(get("jobs", 0)),
            "runs": int(get("runs", 0)),
            "core_hours": ratio(get("core_seconds"), 3600),
            "gpu_hours": ratio(get("gpu_seconds"), 3600),
            "cpu_efficiency": ratio(get("cpu_used"), get("cpu_judged")),
            "memory_efficiency": ratio(get("memory_used"), get("memory_judged")),
            "gpu_efficiency": ratio(get("gpu_used"), get("gpu_judged")),
            "idle_gpu_hours": ratio(idle_seconds, 3600),
            "energy_kwh": ratio(get("joules"), JOULES_PER_KWH),
            "failed_energy_kwh": ratio(get("failed_joules"), JOULES_PER_KWH),
            "measured_energy_fraction": ratio(get("metered_joules"), get("joules")),
            "co2_kg": ratio(get("grams"), 1000),
            "embodied_co2_kg": ratio(get("embodied_grams"), 1000),
            "cost": get("cost"),
            "unknown_energy_core_hours": get("cpu_unknown", 0) / 3600,
            "unknown_energy_gpu_hours": get("gpu_unknown", 0) / 3600,
            "simulated": bool(get("simulated")),
        }


def roll_up(
    ledger: Ledger, settings: Settings, keys: Sequence[str], selection: Selection
) -> dict[Label, Totals]:
    """Totals by label, the largest first; months in their own order."""
    grid, groups = grid_intensity(settings.carbon), defaultdict[Label, Totals](Totals)
    load_intensity(ledger, grid)
    columns = [key for key in keys if key != "month"]
    for month, period in _months(ledger, selection) if "month" in keys else [("", selection)]:
        for row in sums(ledger, grid, columns, period):
            label = tuple(month if key == "month" else row[key] or _absent(key) for key in keys)
            _add_priced(groups[label], row, settings)

    def rank(label: Label) -> tuple[object, ...]:
        size = groups[label].sums.get
        month = label[0] if keys[:1] == ["month"] else ""
        return month, -size("joules", 0), -size("core_seconds", 0), label

    return {label: groups[label] for label in sorted(groups, key=rank)}


def _absent(key: str) -> str:
    return "none or untyped" if key == "gpu_model" else "unknown"


def _add_priced(totals: Totals, row: dict[str, Any], settings: Settings) -> None:
    grid = grid_intensity(settings.carbon)
    factors = factors_for(settings, row["partition"], row["gpu_model"])
    weighted = {
        name: row[f"weighted_{name}"] if grid.times else row[name] * grid.fallback
        for name in (*QUANTITIES, *STEADY)
        if row.get(name) is not None
    }
    bill = price(row, weighted, factors)
    priced = {
        "joules": bill.total_joules,
        "failed_joules": bill.total_joules and bill.total_joules * row["failed"],
        "gpu_unknown": row.get("unmetered_gpu_seconds") if factors.watts_per_gpu is None else None,
    }
    if not factors.cores_per_node and (factors.node_base_watts or factors.embodied_kg_per_node):
        priced["unsized_unpriced"] = row.get("unsized_core_seconds")
    totals.add(row | bill._asdict() | priced)
    place = row["partition"], row["gpu_model"]
    if row.get("unmetered_gpu_seconds"):
        totals.factors[place] = factors
    else:  # A GPU's rating was not used, so the statement does not name it.
        totals.factors.setdefault(place, factors._replace(watts_per_gpu=None))


def _months(ledger: Ledger, selection: Selection) -> Iterator[tuple[str, Selection]]:
    where, parameters = selection.where()
    query = f"SELECT min(begins), max(stops), count(*) - count(begins) FROM runs WHERE {where}"
    ((first, last, undated),) = ledger.db.execute(query, parameters).fetchall()
    if undated:
        yield "undated", selection._replace(undated=True)
    if first is None:
        return
    month = datetime.fromtimestamp(max(first, selection.since)).replace(
        day=1, hour=0, minute=0, second=0, microsecond=0
    )
    while (begins := month.timestamp()) <= last and begins < selection.until:
        following = datetime(month.year + month.month // 12, month.month % 12 + 1, 1)
        since, until = max(begins, selection.since), min(following.timestamp(), selection.until)
        yield f"{month:%Y-%m}", selection._replace(since=since, until=until)
        month = following


def count_undated(ledger: Ledger, selection: Selection) -> int:
    where, parameters = selection._replace(undated=True).where(period=False)
    return int(
        ledger.db.execute(f"SELECT count(*) FROM runs WHERE {where}", parameters).fetchall()[0][0]
    )


def top(groups: Mapping[Label, Totals], count: int) -> dict[Label, Totals]:
    """The `count` that used most energy, and the rest as one row."""
    largest = set(sorted(groups, key=lambda label: -groups[label].sums.get("joules", 0))[:count])
    kept = {label: totals for label, totals in groups.items() if label in largest}
    if rest := [totals for label, totals in groups.items() if label not in largest]:
        label = (OTHERS,) * len(next(iter(groups)))
        kept[label] = Totals.of([*rest, kept.pop(label, Totals())])
    return kept


def tree(
    groups: Mapping[Label, Totals], parents: Mapping[str, str]
) -> Iterator[tuple[str, str | None, int, Totals]]:
    """Each account with all beneath it, depth first: its name, parent, depth and totals."""
    beneath: dict[Label, list[Totals]] = defaultdict(list)
    for (account,), totals in groups.items():
        path = [account]
        while path[0] != "root" and (parent := parents.get(path[0], "root")) not in path:
            path.insert(0, parent)
        for depth in range(len(path)):
            beneath[tuple(path[: depth + 1])].append(totals)
    for label in sorted(beneath):
        yield label[-1], label[-2] if label[1:] else None, len(label) - 1, Totals.of(beneath[label])
