"""A delimited table in a text file, perhaps under a title."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .delimiters import (
    HEADER_WITHIN_LINES,
    Splitter,
    find_header,
    find_splitter,
    possible_delimiters,
)
from .lines import TextFile


class TableRow(NamedTuple):
    """The cells of one line."""

    line: int
    cells: list[str]
    has_newline: bool  # False only for the file's last line, which may then be cut off.


class Table(NamedTuple):
    """A file whose delimiter and column names are known."""

    file: TextFile
    splitter: Splitter
    header: list[str]
    header_line: int  # 0 if the user named the columns.

    @classmethod
    def find(cls, file: TextFile, is_known: Callable[[str], object]) -> Table | None:
        """The table under the early line with the most known names, if any line has one."""
        header = find_header(file.head(HEADER_WITHIN_LINES), is_known)
        if header is None:
            return None
        return cls(file, Splitter.for_csv(header.delimiter), header.names, header.number)

    @classmethod
    def with_columns(cls, file: TextFile, names: Sequence[str]) -> Table:
        """The table in a file that has no header, or whose header the user overrules."""
        lines = [line.rstrip("\n") for _, line in file.head()]
        candidates = [Splitter.for_csv(delimiter) for delimiter in possible_delimiters()]
        splitter = find_splitter(lines, candidates, lambda cells: len(cells) == len(names))
        return cls(file, splitter or candidates[0], list(names), 0)

    def cells(self, line: str) -> list[str]:
        """The cells of a line, without the spaces around them."""
        # Files that were joined have a byte order mark where each begins.
        return [cell.strip() for cell in self.splitter.split(line.lstrip("\ufeff").rstrip("\n"))]

    def rows(self) -> Iterator[TableRow]:
        """The rows below the header, without comments, blank rows and repeats of the header."""
        for number, line in self.file:
            if number > self.header_line and not line.startswith("#"):
                cells = self.cells(line)
                if any(cells) and cells != self.header:
                    yield TableRow(number, cells, line.endswith("\n"))
