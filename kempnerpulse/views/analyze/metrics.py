"""The layout of `kpulse analyze metrics`. Each metric brings its own label and unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

from kempnerpulse.analytics.metrics import MetricFigures
from kempnerpulse.core import units
from kempnerpulse.views.phrases import WHOLE_NODE
from kempnerpulse.views.sections.model import Column, Section, section_of
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.tables import show_section

from .layout import View, named


def metrics_view(key: str | None, results: Sequence[MetricFigures]) -> View:
    """A row for each metric and group. A terminal gets one table, or with groups one a metric."""
    rows = []
    for result in results:
        fields = asdict(result)
        rows.append(named(key, fields.pop("group")) | fields)

    def show(screen: Screen) -> None:
        if key:
            for _, same in groupby(results, lambda r: (r.metric, r.unit, r.kind, r.scope)):
                groups = list(same)
                show_section(_table(Column(_label(groups[0]), _group, left=True), groups), screen)
                screen.line()
        else:
            show_section(_table(Column("Metric", _label, left=True), results), screen)
            screen.line()
        for note in _notes(results):
            screen.line(note, "dim")

    return View(rows, show)


def _table(names: Column[MetricFigures], results: Sequence[MetricFigures]) -> Section:
    columns: list[Column[MetricFigures]] = [
        names,
        Column("Runs", lambda result: f"{result.runs:,}"),
        Column("Without", lambda result: f"{result.runs_without:,}"),
        Column("Total", lambda result: units.spell(result.total, result.unit)),
        Column("Mean", lambda result: _level_or_rate(result.mean, result)),
        Column("Peak", lambda result: _level_or_rate(result.peak, result)),
        Column("Sampled", lambda result: result.coverage_fraction, units.percent),
    ]
    return section_of("Metrics", columns, results)


def _label(result: MetricFigures) -> str:
    return f"{result.label} (whole node)" if result.scope == "node" else result.label


def _group(result: MetricFigures) -> str | None:
    return result.group


def _level_or_rate(value: float | None, result: MetricFigures) -> str:
    return units.spell(value, result.unit, per_second=result.kind == "counter")


def _notes(results: Sequence[MetricFigures]) -> Iterator[str]:
    yield "Figures rest on the sampled share of the runs that have the metric."
    yield "Mean and peak are those of one node."
    if any(result.kind == "counter" and result.unit == "seconds" for result in results):
        yield "A time's mean and peak are shares of the time that passed."
    if any(result.scope == "node" for result in results):
        yield f"{WHOLE_NODE} It has no total."
