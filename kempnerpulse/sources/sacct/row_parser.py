"""The cells of a dump's rows as values, by the parsers that the columns declare."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import getitem, itemgetter
from typing import NamedTuple, TypeVar

from kempnerpulse.sources.text.numbers import Ambiguous

from .cells import CachedParser
from .clock import DumpClock
from .columns import PARSERS

_Values = TypeVar("_Values", bound=NamedTuple)
_PARTS_OF_TOTAL_CPU = {"UserCPU", "SystemCPU"}


class RowParser:
    """Parses the rows of one dump, whose columns are `names`."""

    def __init__(self, names: Sequence[str], clock: DumpClock) -> None:
        self.names = names
        self.times = CachedParser(clock.parse)
        # Columns with the same parser share what it has cached.
        caches = {parse: CachedParser(parse) if parse else self.times for parse in PARSERS.values()}
        self._parsers = {name: caches[parse] for name, parse in PARSERS.items()}
        self._known_columns = [
            (index, self._parsers[name]) for index, name in enumerate(names) if name in PARSERS
        ]

    def picker(self, wanted: Sequence[str]) -> Callable[[Sequence[str]], tuple[str, ...]]:
        """A function that gives a row's cells in the wanted columns.

        The row must have one more cell, an empty one, which stands for every absent column.
        """
        present = set(self.names)
        if "TotalCPU" in present:
            present -= _PARTS_OF_TOTAL_CPU
        return itemgetter(*(self.names.index(name) if name in present else -1 for name in wanted))

    def reader(
        self, model: type[_Values], report: Callable[[int, str], None]
    ) -> Callable[[int, Sequence[str]], _Values]:
        """A function from a line number and a row, as `picker` needs it, to a `model`.

        The model's fields are named after columns. An unreadable cell is reported, and is None.
        """
        pick = self.picker(model._fields)
        parsers = [self._parsers[name] for name in model._fields]

        def read(line: int, row: Sequence[str]) -> _Values:
            try:
                return tuple.__new__(model, map(getitem, parsers, pick(row)))
            except ValueError:
                cells = zip(model._fields, pick(row), strict=True)
                return model._make(read_or_report(line, name, cell) for name, cell in cells)

        def read_or_report(line: int, name: str, cell: str) -> object:
            try:
                return self._parsers[name][cell]
            except ValueError as error:
                report(line, f"{name}: {error}")
                return None

        return read

    def count_faults(self, row: Sequence[str]) -> int:
        """How many of a row's cells cannot be read. A row whose cells have shifted has many."""
        faults = 0
        for index, parser in self._known_columns:
            try:
                if index < len(row) and parser[row[index]] is None and self.names[index] == "JobID":
                    faults += 1
            except ValueError:
                faults += 1
            except Ambiguous:  # It is a date all the same.
                pass
        return faults
