"""A run's trends as sparklines."""

from __future__ import annotations

from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.trends import BUILT_IN_TRENDS
from kempnerpulse.summary.model import Trend
from kempnerpulse.views import phrases

from .grid import REMARK, Column, Grid
from .screen import Screen

_LEVELS = "▁▂▃▄▅▆▇█"
_DOUBLE_WIDTH_COLUMNS = 132  # From this width on, a point takes two characters.
_REMARK_COLUMNS = 24  # For "up to …" and the space between the columns.


class _Line(NamedTuple):
    """One trend, described."""

    label: str
    full_scale: float  # Of the sparkline, unless a point is higher.
    highest: str  # Its highest point, in words.


def trends_table(report: Report, screen: Screen) -> Grid:
    """A sparkline for each trend.

    All start in the same column, so that they line up in time. A label that is too long to stand
    before its line therefore stands above it.
    """
    table = Grid(Column(style="bold"), Column(style="cyan"), REMARK)
    point_width = 2 if screen.width >= _DOUBLE_WIDTH_COLUMNS else 1
    for name, points in report["trends"].items():
        known = [point for point in points if point is not None]
        if not known:
            continue
        line = _describe(report, name, max(known))
        label = line.label
        label_room = screen.width - point_width * len(points) - _REMARK_COLUMNS
        if name not in BUILT_IN_TRENDS and len(label) > label_room:
            for part in screen.text(label, "bold default").wrap(screen, point_width * len(points)):
                screen.row(table, "", part)
            label = ""
        drawn = sparkline(points, max(line.full_scale, *known), point_width)
        screen.row(table, label, drawn, f"up to {line.highest}")
    return table


def _describe(report: Report, name: str, highest: float) -> _Line:
    if built_in := BUILT_IN_TRENDS.get(name):
        full_scale = built_in.full_scale(report) or 0
        return _Line(built_in.label, full_scale, units.spell(highest, built_in.unit))
    stats = report["metrics"][name]
    is_rate = stats["kind"] == "counter"
    is_share = stats["unit"] == ("seconds" if is_rate else "fraction")
    text = units.spell(highest, stats["unit"], per_second=is_rate)
    if len(report["job"]["nodes"]) > 1:
        text += " a node"
    return _Line(phrases.metric_label(stats), 1 if is_share else 0, text)


def sparkline(points: Trend, top: float, point_width: int) -> str:
    """The points as blocks, on a scale from zero to `top`. What was not sampled is blank."""

    def block(point: float | None) -> str:
        if point is None:
            return " "
        return _LEVELS[round((len(_LEVELS) - 1) * point / top) if point > 0 else 0]

    return "".join(block(point) * point_width for point in points)
