"""The section of declared metrics. It knows none of them: each brings its own description."""

from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.reports.model import Report
from kempnerpulse.summary.model import Stats
from kempnerpulse.views import phrases

from .model import Column, Section, section_of

_WELL_COVERED_FRACTION = 0.95


class _Figures(NamedTuple):
    """One metric's figures as text. Those that it does not have are empty."""

    total: str
    mean: str
    peak: str
    last: str


class _Line(NamedTuple):
    """One row of the table."""

    stats: Stats
    figures: _Figures


def metrics_section(report: Report, brief: bool) -> Section:
    """A row for each metric that asks for one and has a figure. A brief table has no details."""
    places = {"table"} if brief else {"table", "detail"}
    lines = [
        _Line(stats, figures)
        for name, stats in report["metrics"].items()
        if places.intersection(stats["show"]) and any(figures := _figures(report, name))
    ]
    per_node = " per node" if len(report["job"]["nodes"]) > 1 else ""
    columns: list[Column[_Line]] = [
        Column("Metric", lambda line: phrases.metric_label(line.stats), left=True),
        Column("Total", lambda line: line.figures.total),
        Column(f"Mean{per_node}", lambda line: line.figures.mean),
        Column(f"Peak{per_node}", lambda line: line.figures.peak),
        Column("Last", lambda line: line.figures.last),
        Column("Sampled", lambda line: _low_coverage(line.stats)),
    ]
    filled = [column for column in columns if any(map(column.value, lines))]
    of_whole_nodes = any(line.stats["scope"] == "node" for line in lines)
    return section_of("Metrics", filled, lines, [phrases.WHOLE_NODE] if of_whole_nodes else [])


def _figures(report: Report, name: str) -> _Figures:
    stats = report["metrics"][name]
    is_counter = stats["kind"] == "counter"

    def text(value: float | None, per_second: bool = False) -> str:
        return "" if value is None else units.spell(value, stats["unit"], per_second)

    mean = text(stats["mean"], per_second=is_counter)
    if mean and is_counter and stats["unit"] == "seconds":
        mean += " of the time"
    last = text(stats["last"])
    on_nodes = [node["metrics"][name] for node in report["nodes"] if name in node["metrics"]]
    if not last and any(one["last"] is not None for one in on_nodes):
        last = "varies by node"
    return _Figures(text(stats["total"]), mean, text(stats["peak"], per_second=is_counter), last)


def _low_coverage(stats: Stats) -> str:
    """The share of the run that the figures rest on, or nothing if that is nearly all of it."""
    fraction = stats["coverage_fraction"]
    return f"only {units.percent(fraction)}" if fraction < _WELL_COVERED_FRACTION else ""
