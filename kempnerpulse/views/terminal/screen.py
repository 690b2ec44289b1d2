"""The look that all terminal output shares."""

from __future__ import annotations

import os
from typing import TextIO

from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from kempnerpulse.views.escaping import printable

from .grid import REMARK, Column, Grid

_AS_ASCII = str.maketrans("█░₂·×–…→≥≤▁▂▃▄▅▆▇", "#.2|x-~>><_.-=+*%")


class Screen(Console):
    """A stream to print on. It has no markup, colour only on a terminal, and ASCII if it must."""

    def __init__(self, out: TextIO) -> None:
        terminal = out.isatty()
        width = None if terminal or "COLUMNS" in os.environ else 80
        super().__init__(
            file=out,
            width=width,
            height=None if terminal else 25,  # Or rich asks for the size again at every line.
            force_terminal=terminal,
            markup=False,
            emoji=False,
            highlight=False,
        )
        self._ascii_only = self.options.ascii_only

    def text(self, value: object, style: str = "") -> Text:
        """A value as text that is safe to print."""
        text = printable(value)
        return Text(text.translate(_AS_ASCII) if self._ascii_only else text, style)

    def line(self, value: object = "", style: str = "") -> None:
        """Print a line, which is wrapped if it is too long."""
        self.show(self.text(value, style))

    def show(self, item: Grid | Text) -> None:
        """Print without the padding that rich leaves at the ends of lines."""
        trimmed: list[Segment] = []
        for segments in self._lines_of(item) or [[]]:
            while segments and not segments[-1].text.strip():
                segments.pop()
            if segments:
                segments[-1] = segments[-1]._replace(text=segments[-1].text.rstrip())
            trimmed += *segments, Segment.line()
        self.print(Segments(trimmed), soft_wrap=True)

    def _lines_of(self, item: Grid | Text) -> list[list[Segment]]:
        if isinstance(item, Text):
            item = Grid(REMARK).add([item])
        if (lines := item.lines(self)) is not None:
            return lines
        lines = self.render_lines(item.as_table(self), pad=False)
        if self._ascii_only:  # rich ends what it cuts with an ellipsis.
            return [[s._replace(text=s.text.translate(_AS_ASCII)) for s in line] for line in lines]
        return lines

    def table(self, *headers: str, left: int = 1) -> Grid:
        """A table whose first columns hold names, which wrap. The others hold numbers."""
        name, number = Column(wraps=True), Column("right")
        table = Grid(*(name if at < left else number for at in range(len(headers))))
        self.row(table, *headers, style="bold")
        return table

    def row(self, table: Grid, *cells: object, style: str = "") -> None:
        """Add a row to a table. A cell that is not yet `Text` is made safe to print."""
        table.add([c if isinstance(c, Text) else self.text(c) for c in cells], style)
