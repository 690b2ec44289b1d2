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

_MOST_LINES_OF_A_ROW = 20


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
        for number, line in self._whole_rows():
            if number > self.header_line and not line.startswith("#"):
                cells = self.cells(line)
                if any(cells) and cells != self.header:
                    yield TableRow(number, cells, line.endswith("\n"))

    def _whole_rows(self) -> Iterator[tuple[int, str]]:
        """The lines, with those joined that a quoted cell runs over.

        They are joined only if they then make one row, so that a stray quote costs no other rows.
        """
        held: list[tuple[int, str]] = []
        for number, line in self.file:
            has_odd_quotes = (
                self.splitter.quoted and line.count('"') % 2 and number > self.header_line
            )
            if not (held or has_odd_quotes):
                yield number, line
                continue
            held.append((number, line))
            if (has_odd_quotes and len(held) > 1) or len(held) == _MOST_LINES_OF_A_ROW:
                joined = "".join(text for _, text in held)
                is_one_row = has_odd_quotes and len(self.cells(joined)) == len(self.header)
                has_whole_row = any(
                    len(self.cells(text)) == len(self.header) for _, text in held[1:]
                )
                yield from [(held[0][0], joined)] if is_one_row and not has_whole_row else held
                held = []
        yield from held
