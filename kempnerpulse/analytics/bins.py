"""A field's values in each group: their statistics, and their counts in bins."""

from __future__ import annotations

from collections.abc import Sequence

from .columns import BINS, CORE_HOURS_IN_PERIOD, GPU_HOURS_IN_PERIOD, Field
from .enums import ResultStatus
from .groups import Groups
from .results import Bin, Distribution, Stats
from .workload import Empty, Workload, sql_double


def bin_index(value: str, edges: Sequence[float]) -> str:
    """The SQL that gives a value's index among bins with these lower edges."""
    cases = [f"WHEN {value} < {sql_double(edge)} THEN {at}" for at, edge in enumerate(edges[1:])]
    return f"CASE {' '.join(cases)} ELSE {len(edges) - 1} END" if cases else "0"


def statistics(
    workload: Workload, source: str, field: Field, groups: Groups[object]
) -> dict[int, Stats]:
    """The statistics of a field, by the index of each group in which it is known."""
    measures = [
        "count(*)",
        "avg(value)",
        "stddev_pop(value)",
        "min(value)",
        "max(value)",
        "quantile_cont(value, [0.25, 0.5, 0.75, 0.9, 0.99]::DOUBLE[])",
    ]
    rows = workload.aggregate(_values(source, field, groups), ["group_index"], measures)
    return {
        index: Stats(count, mean, std, least, p25, median, p75, p90, p99, most)
        for index, count, mean, std, least, most, (p25, median, p75, p90, p99) in rows
    }


def distribution(
    workload: Workload,
    source: str,
    field: Field,
    groups: Groups[str | None],
    edges: Sequence[float] = (),
) -> list[Distribution]:
    """A field's distribution in each group in which it is known.

    All groups have the same bins. Except for a fraction, empty bins at either end are left out.
    """
    edges = edges or BINS[field.unit]
    rows = workload.aggregate(
        _values(source, field, groups),
        ["group_index", bin_index("value", edges)],
        ["count(*)", "sum(core_hours)", "sum(gpu_hours)"],
    )
    if not rows:
        raise Empty(ResultStatus.NO_RESULTS)
    sums = {(index, at): figures for index, at, *figures in rows}
    filled = [at for _, at in sums]
    shown = range(len(edges)) if field.unit == "fraction" else range(min(filled), max(filled) + 1)
    upper_edges = [*edges[1:], None]

    results = []
    for index, stats in sorted(statistics(workload, source, field, groups).items()):
        bins = []
        count_so_far = 0
        for at in shown:
            count, core_hours, gpu_hours = sums.get((index, at), [0, 0.0, 0.0])
            count_so_far += count
            bins.append(
                Bin(
                    low=edges[at],
                    high=upper_edges[at],
                    count=count,
                    fraction=count / stats.count,
                    cumulative_fraction=count_so_far / stats.count,
                    core_hours=core_hours,
                    gpu_hours=gpu_hours,
                )
            )
        results.append(Distribution(groups.names[index], field.name, field.unit, bins, stats))
    return results


def _values(source: str, field: Field, groups: Groups[object]) -> str:
    """The SQL of the field's known values, each with its group and its run's hours."""
    return f"""(SELECT {groups.index_sql} AS group_index, ({field.sql})::DOUBLE AS value,
            {CORE_HOURS_IN_PERIOD} AS core_hours, {GPU_HOURS_IN_PERIOD} AS gpu_hours
        FROM {source} WHERE value IS NOT NULL)"""
