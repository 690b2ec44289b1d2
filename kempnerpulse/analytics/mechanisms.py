"""Top-N grouping, aggregates, distributions and pages of records. timeline.py has the fourth."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from kempnerpulse.ledger.rollup import OTHERS

from .columns import BINS, FIELDS, By, Field
from .enums import ResultStatus
from .results import Bin, Distribution, Stats
from .workload import Empty, Workload, double

UNKNOWN = "unknown"
HOURS = {
    "core_hours": "core_seconds * share(begins, stops) / 3600",
    "gpu_hours": "gpu_seconds * share(begins, stops) / 3600",
}


class Groups(NamedTuple):
    names: Sequence[Any]
    sql: str = "0"  # A row's place among the names.

    def cross(self, inner: Groups) -> Groups:
        pairs = [(outer, name) for outer in self.names for name in inner.names]
        return Groups(pairs, f"({self.sql}) * {len(inner.names)} + {inner.sql}")


def top_groups(workload: Workload, source: str, by: By | None, weight: str = "1") -> Groups:
    """Rows are relabelled before they are aggregated, since medians do not add."""
    if by is None:
        if not workload.exists(source):
            raise Empty(ResultStatus.NO_RESULTS)
        return Groups([None])
    name = f'"{by.key.sql}"'
    ranked = f"""SELECT coalesce({name}, '{UNKNOWN}')
        FROM (SELECT {name}, sum({weight}) AS weight FROM {source} GROUP BY 1)
        GROUP BY 1 ORDER BY sum(weight) DESC NULLS LAST, 1 LIMIT {by.size + 1}"""
    found = [row[0] for row in workload.execute(ranked).fetchall()]
    if not found:
        raise Empty(ResultStatus.NO_RESULTS)
    if found == [UNKNOWN]:
        raise Empty(ResultStatus.NO_RESULTS, f"The ledger has no {by.key.name} to group by.")
    names = [one for one in found[: by.size] if one != OTHERS]
    # Through a variable, so that no name is ever written into a query.
    variable = f"top_{by.key.sql}_{by.size}"
    workload.execute(f"SET VARIABLE {variable} = $names::VARCHAR[]", names=names)
    unlisted = f"if({name} IS NULL, {[*names, UNKNOWN].index(UNKNOWN)}, {len(names)})"
    place = f"coalesce(list_position(getvariable('{variable}'), {name}) - 1, {unlisted})"
    return Groups(names + [OTHERS] * (len(found) > len(names)), place)


def aggregate(
    workload: Workload, source: str, keys: Sequence[str], measures: Sequence[str]
) -> list[tuple[Any, ...]]:
    query = f"SELECT {', '.join([*keys, *measures])} FROM {source} GROUP BY ALL"
    return workload.execute(query).fetchall()


def bin_of(value: str, edges: Sequence[float]) -> str:
    steps = " ".join(f"WHEN {value} < {double(e)} THEN {at}" for at, e in enumerate(edges[1:]))
    return f"CASE {steps} ELSE {len(edges) - 1} END" if steps else "0"


def describe(workload: Workload, values: str) -> dict[int, Stats]:
    """The statistics of the column `value`, for each `place`."""
    measures = "count(*)", "avg(value)", "stddev_pop(value)", "min(value)", "max(value)"
    quantiles = "quantile_cont(value, [0.25, 0.5, 0.75, 0.9, 0.99]::DOUBLE[])"
    rows = aggregate(workload, values, ["place"], [*measures, quantiles])
    return {
        place: Stats(count, mean, std, least, p25, median, p75, p90, p99, most)
        for place, count, mean, std, least, most, (p25, median, p75, p90, p99) in rows
    }


def values_of(source: str, field: Field, groups: Groups) -> str:
    hours = ", ".join(f"{sql} AS {name}" for name, sql in HOURS.items())
    return f"""(SELECT {groups.sql} AS place, ({field.sql})::DOUBLE AS value, {hours}
        FROM {source} WHERE value IS NOT NULL)"""


def distribution(
    workload: Workload, source: str, field: Field, groups: Groups, edges: Sequence[float] = ()
) -> list[Distribution]:
    """All groups share their bins. Those of an open scale are trimmed to what occurs."""
    edges, values = edges or BINS[field.unit], values_of(source, field, groups)
    sums = ["count(*)", *(f"sum({name})" for name in HOURS)]
    rows = aggregate(workload, values, ["place", bin_of("value", edges)], sums)
    if not rows:
        raise Empty(ResultStatus.NO_RESULTS)
    cells, used = {(place, at): rest for place, at, *rest in rows}, [row[1] for row in rows]
    shown = range(len(edges)) if field.unit == "fraction" else range(min(used), max(used) + 1)
    highs, results = [*edges[1:], None], []
    for place, stats in sorted(describe(workload, values).items()):
        found = [cells.get((place, at), [0, 0.0, 0.0]) for at in shown]
        totals = accumulate(cell[0] for cell in found)
        bins = [
            Bin(edges[at], highs[at], count, count / stats.count, total / stats.count, *hours)
            for at, (count, *hours), total in zip(shown, found, totals, strict=True)
        ]
        results.append(Distribution(groups.names[place], field.name, field.unit, bins, stats))
    return results


def page(
    workload: Workload, sort: Field, descending: bool, offset: int, limit: int
) -> list[dict[str, Any]]:
    """Unknown values come last, and ties in a fixed order, so that pages never overlap."""
    order = "number" if sort.name == "JobID" else _selected(sort)
    query = f"""SELECT {", ".join(map(_selected, FIELDS.values()))} FROM {workload.runs}
        ORDER BY {order} {"DESC" if descending else "ASC"} NULLS LAST,
            raw_number, id, begins, cluster, account, accounting.repeat
        LIMIT {limit:d} OFFSET {offset:d}"""
    return [
        {
            field.name: workload.moment(value) if value and field.unit == "time" else value
            for field, value in zip(FIELDS.values(), row, strict=True)
        }
        for row in workload.execute(query).fetchall()
    ]


def _selected(field: Field) -> str:
    return f'"{field.sql}"' if field.unit == "text" else field.sql
