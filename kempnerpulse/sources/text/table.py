"""A delimited table in a text file, perhaps under a title."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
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
        return list(map(str.strip, self.splitter.split(line.lstrip("\ufeff").rstrip("\n"))))

    def rows(self) -> Iterator[TableRow]:
        """The rows below the header, without comments, blank rows and repeats of the header."""
        return self.rows_in(self.whole_lines())

    def rows_in(self, lines: Iterable[tuple[int, str]]) -> Iterator[TableRow]:
        """The rows of data in some of the `whole_lines`, without comments and repeated headers."""
        for number, line in lines:
            if number > self.header_line and not line.startswith("#"):
                cells = self.cells(line)
                if any(cells) and cells != self.header:
                    yield TableRow(number, cells, line.endswith("\n"))

    def columns_in(self, lines: Sequence[str]) -> list[list[str]] | None:
        """The cells of many lines by column, split all at once. They keep their spaces.

        None unless each line is whole, has a cell for each column, and has no quote or comment.
        """
        delimiter, width = self.splitter.delimiter, len(self.header)
        text = "".join(lines)
        if not (self.splitter.quoted and delimiter.strip(" ")) or not text.endswith("\n"):
            return None
        if any(mark in text for mark in '"#\ufeff'):
            return None
        if set(map(str.count, lines, repeat(delimiter))) != {width - 1}:
            return None
        cells = text[:-1].replace("\n", delimiter).split(delimiter)
        return [cells[position::width] for position in range(width)]

    def whole_lines(self) -> Iterator[tuple[int, str]]:
        """The lines, with those joined that a quoted cell runs over.

        They are joined only if they then make one row, so that a stray quote costs no other rows.
        """
        held: list[tuple[int, str]] = []
        for numbered in self.file:
            if not held and '"' not in numbered[1]:
                yield numbered
                continue
            number, line = numbered
            is_odd = line.count('"') % 2
            has_odd_quotes = is_odd and self.splitter.quoted and number > self.header_line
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
