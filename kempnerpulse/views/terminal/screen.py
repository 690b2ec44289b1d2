"""The look that all terminal output shares."""

from __future__ import annotations

import os
from typing import TextIO

from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from kempnerpulse.views.escaping import printable

_AS_ASCII = str.maketrans("█░₂·×–…→≥≤▁▂▃▄▅▆▇", "#.2|x-~>><_.-=+*%")


class Screen(Console):
    """A stream to print on. It has no markup, colour only on a terminal, and ASCII if it must."""

    def __init__(self, out: TextIO) -> None:
        terminal = out.isatty()
        width = None if terminal or "COLUMNS" in os.environ else 80
        super().__init__(
            file=out,
            width=width,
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

    def show(self, item: Table | Text) -> None:
        """Print without the padding that rich leaves at the ends of lines."""
        trimmed: list[Segment] = []
        for segments in self.render_lines(item, pad=False) or [[]]:
            while segments and not segments[-1].text.strip():
                segments.pop()
            if segments:
                segments[-1] = segments[-1]._replace(text=segments[-1].text.rstrip())
            trimmed += *segments, Segment.line()
        self.print(Segments(trimmed), soft_wrap=True)

    def table(self, *headers: str, left: int = 1) -> Table:
        """A table whose first columns hold names, and the rest numbers, which are never cut."""
        table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
        for at, header in enumerate(headers):
            table.add_column(
                self.text(header),
                justify="left" if at < left else "right",
                no_wrap=at >= left,
                overflow="fold",
            )
        return table

    def row(self, table: Table, *cells: object, style: str = "") -> None:
        """Add a row to a table. A cell that is not yet `Text` is made safe to print."""
        table.add_row(*(c if isinstance(c, Text) else self.text(c) for c in cells), style=style)
