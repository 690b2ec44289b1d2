"""The declared metrics that the ledger keeps, summed over runs. None is known here by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from kempnerpulse.core.metrics.model import Kind, Scope

from .columns import By
from .enums import ResultStatus
from .groups import top_groups
from .workload import Empty, Workload


@dataclass(frozen=True)
class MetricFigures:
    """One metric over one group's runs. None is a figure that its kind or scope lacks."""

    group: str | None
    metric: str
    label: str
    unit: str
    kind: Kind
    scope: Scope
    runs: int  # That have the metric. The figures rest on these alone.
    runs_without: int
    runs_crossing_edge: int  # Of the period, among `runs`.
    total: float | None
    mean: float | None  # Of one node, over time. A counter's is a rate, as is its peak.
    peak: float | None
    coverage_fraction: float | None  # The share of those runs' node-time that was sampled.


class _Description(NamedTuple):
    """What must be equal for values to be added. A release may declare a name differently."""

    metric: str
    unit: str
    kind: Kind
    scope: Scope


class _Sums(NamedTuple):
    """The figures of the runs that have a metric. The defaults are those of no runs."""

    runs: int = 0
    runs_crossing_edge: int = 0
    total: float | None = None
    mean: float | None = None
    peak: float | None = None
    coverage_fraction: float | None = None


# The SQL of `_Sums`, over rows of one run's `stats` and the run's `share` of the period.
_SUMS = (
    "count(*)",
    "count_if(share < 1)",
    "sum(stats.total * share)",
    """sum(stats.mean * stats.covered_seconds * share)
        / nullif(sum(stats.covered_seconds * share) FILTER (stats.mean IS NOT NULL), 0)""",
    "max(stats.peak)",
    "sum(stats.coverage_fraction * held_seconds) / nullif(sum(held_seconds), 0)",
)


def metric_figures(workload: Workload, by: By | None = None) -> list[MetricFigures]:
    """For each metric that any of the runs has, the figures of every group.

    The ledger does not know when in a run a value arose. So a run that crosses an edge of the
    period adds to the total in proportion to its time inside, and has its whole mean and peak.
    """
    workload.require()
    runs = workload.runs
    groups = top_groups(workload, runs, by, "(cardinality(profile.metrics) > 0)::INTEGER")
    entries = f"""(
        SELECT * EXCLUDE (entry), entry.key AS metric, entry.value AS stats FROM (
            SELECT {groups.index_sql} AS group_index, begins, share(begins, stops) AS share,
                node_count * (stops - begins) * share(begins, stops) AS held_seconds,
                unnest(map_entries(profile.metrics)) AS entry
            FROM {runs}))"""
    keys = ["group_index", "metric", "stats.unit", "stats.kind", "stats.scope"]
    rows = workload.aggregate(
        entries, keys, ["max(begins)", "arg_max(stats.label, begins)", *_SUMS]
    )
    if not rows:
        raise Empty(ResultStatus.NO_DATA, "The ledger has no metrics for these jobs.")

    sums: dict[tuple[int, _Description], _Sums] = {}
    labels: dict[_Description, tuple[float, str]] = {}  # That of the latest run, with its start.
    for index, metric, unit, kind, scope, latest, label, *figures in rows:
        description = _Description(metric, unit, kind, scope)
        sums[index, description] = _Sums(*figures)
        labels[description] = max(labels.get(description, (latest, label)), (latest, label))
    group_sizes: dict[int, int] = dict(workload.aggregate(runs, [groups.index_sql], ["count(*)"]))

    results = []
    for description, (_, label) in sorted(labels.items()):
        for index, group in enumerate(groups.names):
            found = sums.get((index, description), _Sums())
            results.append(
                MetricFigures(
                    group=group,
                    label=label,
                    runs_without=group_sizes[index] - found.runs,
                    **description._asdict(),
                    **found._asdict(),
                )
            )
    return results


def count_stored_without_metrics(workload: Workload) -> int:
    """How many profiled runs were last stored by the first release, which keeps no metrics."""
    return workload.count(f"{workload.runs} WHERE file IS NOT NULL AND profile.metrics IS NULL")
