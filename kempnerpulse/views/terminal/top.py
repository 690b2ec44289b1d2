"""`kpulse top` in the terminal."""

from __future__ import annotations

from kempnerpulse.reports.top.model import GroupRow, JobRow, Top
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.sections.top import groups_section, jobs_section, power_legend, totals_line

from .screen import Screen

LINES_AROUND_ROWS = 9


def show_top(top: Top, most_rows: int | None, screen: Screen) -> None:
    """Print the totals, and then the first jobs or groups. Long names are cut, but never an id."""
    if top.total["simulated"]:
        screen.line(SIMULATED, "bold magenta")
    screen.line(totals_line(top.total), "bold")
    if not top.jobs:
        return
    shown: list[JobRow | GroupRow]
    if top.by:
        section = groups_section(top.by, top.groups[:most_rows])
        shown = [row for _, row in top.groups[:most_rows]]
    else:
        section = jobs_section(top.jobs[:most_rows], screen.width)
        shown = [*top.jobs[:most_rows]]
    table = screen.table(*section.headers, left=section.left)
    widest_name = 10 + max(0, screen.width - 110) // 4
    for row in section.rows:
        cells = [screen.text(cell) for cell in row.cells]
        for name in cells[1 : section.left - 1]:
            name.truncate(widest_name, overflow="ellipsis")
        if not top.by:
            cells[section.left - 1].stylize("yellow")
        screen.row(table, *cells)
    screen.line()
    screen.show(table)
    if more := len(top.groups or top.jobs) - len(shown):
        screen.line(f"And {more:,} more; --limit 0 lists all.", "dim")
    for note in (*section.notes, *power_legend([top.total, *shown])):
        screen.line(note, "dim")
