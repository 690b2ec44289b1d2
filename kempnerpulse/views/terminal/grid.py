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
_NARROWEST_REMARK = 12  # In less room, a remark is cut rather than broken inside its words.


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
        widths, room = self._measured(console)
        if room < (min(_NARROWEST_REMARK, widths[-1]) if self._only_last_wraps else widths[-1]):
            return None
        widths[-1] = min(widths[-1], room)
        return [line for row in self.rows for line in self._row_lines(*row, widths, console)]

    @property
    def _only_last_wraps(self) -> bool:
        return [column for column in self.columns if column.wraps] == [REMARK] == self.columns[-1:]

    def _measured(self, console: Console) -> tuple[list[int], int]:
        """The width of each column's widest cell, and the room that the others leave the last."""
        widths = [0] * len(self.columns)
        for cells, _ in self.rows:
            for at, cell in enumerate(cells):
                widths[at] = max(widths[at], cell.cell_len)
        return widths, console.width - sum(widths[:-1]) - self._gap * (len(widths) - 1)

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

    def as_table(self, console: Console) -> Table:
        """The same grid as rich's table."""
        from rich.table import Table

        if self._only_last_wraps:
            table = Table.grid(padding=(0, self._gap))
            folds = self._measured(console)[1] >= _NARROWEST_REMARK
        else:
            table = Table(box=None, show_header=False, pad_edge=False, padding=(0, self._gap // 2))
            folds = True
        for justify, style, wraps in self.columns:
            table.add_column(
                justify=justify,
                style=style,
                no_wrap=not wraps,
                overflow="fold" if wraps and folds else "ellipsis",
            )
        for cells, style in self.rows:
            table.add_row(*cells, style=style)
        return table
