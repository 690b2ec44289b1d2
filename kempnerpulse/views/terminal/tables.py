"""Drawing a section as a table in the terminal."""

from __future__ import annotations

from kempnerpulse.views.sections.model import RowKind, Section

from .grid import Grid
from .screen import Screen

_STYLES: dict[RowKind, str] = {
    "plain": "",
    "statistic": "italic",
    "heading": "bold",
    "total": "bold",
}


def section_table(section: Section, screen: Screen) -> Grid:
    """The section's headers and rows. The first header stands in for the title."""
    table = screen.table(*section.headers, left=section.left)
    for row in section.rows:
        screen.row(table, *row.cells, style=_STYLES[row.kind])
    return table


def show_section(section: Section, screen: Screen) -> None:
    """Print the section, with its notes beneath."""
    screen.show(section_table(section, screen))
    for note in section.notes:
        screen.line(note, "dim")
