"""Delimited tables, perhaps under a title."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .lines import TextFile

_DELIMITERS = ",;\t| "


def split(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        try:
            cells = next(csv.reader([line.strip("\n")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [line]
    else:
        cells = line.split(None if delimiter == " " else delimiter)
    return [cell.strip() for cell in cells]


class Table(NamedTuple):
    file: TextFile
    delimiter: str
    header: list[str]
    header_line: int

    @classmethod
    def find(cls, file: TextFile, known: Callable[[str], object]) -> Table | None:
        """The header is the early line with the most names that are `known`."""
        best, most = None, 0
        for number, line in file.head(60):
            for delimiter in _DELIMITERS:
                names = split(line.lstrip("# "), delimiter)
                count = sum(bool(known(name)) for name in names)
                # A title split at its spaces has a known word or two among many.
                spaced = count == len(names) and not set(line) & set(_DELIMITERS.strip(" "))
                if count > most and len(names) > 1 and (delimiter != " " or spaced):
                    best, most = cls(file, delimiter, names, number), count
        return best

    @classmethod
    def with_columns(cls, file: TextFile, names: Sequence[str]) -> Table:
        """For a file without a header, or with one to be overruled."""
        lines = [line for _, line in file.head()]
        fits = {d: sum(len(split(line, d)) == len(names) for line in lines) for d in _DELIMITERS}
        return cls(file, max(fits, key=fits.__getitem__), list(names), 0)

    def rows(self) -> Iterator[tuple[int, list[str], bool]]:
        """Line number, cells, and whether the line was ended. No blank row or repeated header."""
        for number, line in self.file:
            if number > self.header_line and not line.startswith("#"):
                cells = split(line.lstrip("\ufeff"), self.delimiter)
                if any(cells) and cells != self.header:
                    yield number, cells, line.endswith("\n")
