"""Cells in columns, without borders: the shape of every table in the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from rich.console import Console
from rich.segment import Segment
from rich.text import Text

if TYPE_CHECKING:
    from rich.table import Table


class Column(NamedTuple):
    """How a column's cells are drawn."""

    justify: Literal["left", "right"] = "left"
    style: str = ""
    wraps: bool = False  # Its cells may take several lines, so that the table fits the screen.


REMARK = Column(wraps=True)
_NARROWEST_REMARK = 2  # A character may be this wide.


class Grid:
    """Rows of cells. A row may have fewer cells than there are columns."""

    def __init__(self, *columns: Column, gap: int = 2) -> None:
        self.columns = list(columns)
        self.rows: list[tuple[Sequence[Text], str]] = []  # Each with its style.
        self._gap = gap

    def add(self, cells: Sequence[Text], style: str = "") -> Grid:
        """Add a row, and return the grid."""
        self.rows.append((cells, style))
        return self

    def lines(self, console: Console) -> list[list[Segment]] | None:
        """The grid's lines, or None if it is so wide that columns must share out the room.

        rich's tables do that, but to load and draw one takes a tenth of a report's time.
        """
        widths = [0] * len(self.columns)
        for cells, _ in self.rows:
            for at, cell in enumerate(cells):
                widths[at] = max(widths[at], cell.cell_len)
        room = console.width - sum(widths[:-1]) - self._gap * (len(widths) - 1)
        only_last_wraps = [c for c in self.columns if c.wraps] == [REMARK] == self.columns[-1:]
        if room < (_NARROWEST_REMARK if only_last_wraps else max(1, widths[-1])):
            return None
        widths[-1] = min(widths[-1], room)
        return [line for row in self.rows for line in self._row_lines(*row, widths, console)]

    def _row_lines(
        self, cells: Sequence[Text], style: str, widths: list[int], console: Console
    ) -> Iterator[list[Segment]]:
        line: list[Segment] = []
        start = end = 0  # Where the column starts, and where the line ends so far.
        for cell, column, width in zip(cells, self.columns, widths, strict=False):
            parts = cell.wrap(console, width, overflow="fold") if cell.cell_len > width else [cell]
            for number, part in enumerate(parts):
                if number:
                    yield line
                    line, end = [], 0
                indent = start + (width - part.cell_len if column.justify == "right" else 0)
                line.append(Segment(" " * (indent - end)))
                base = console.get_style(f"{column.style} {style} {part.style}".strip())
                line += Segment.apply_style(part.render(console), base)
                end = indent + part.cell_len
            start += width + self._gap
        yield line

    def as_table(self) -> Table:
        """The same grid as rich's table."""
        from rich.table import Table

        table = Table(box=None, show_header=False, pad_edge=False, padding=(0, self._gap, 0, 0))
        for justify, style, wraps in self.columns:
            table.add_column(
                justify=justify,
                style=style,
                no_wrap=not wraps,
                overflow="fold" if wraps else "ellipsis",
            )
        for cells, style in self.rows:
            table.add_row(*cells, style=style)
        return table
