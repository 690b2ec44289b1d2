"""The readings in each row of a CSV log, in their sources' units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from kempnerpulse.core.metrics.gpu import LARGEST_BY_UNIT, Field
from kempnerpulse.sources.gpu.nvidia.readings import blank_from, dcgm_factor
from kempnerpulse.sources.text.numbers import Ambiguous, NumberParser
from kempnerpulse.sources.text.table import Table

from .blocks import Floats
from .columns import UNITS, LogColumn, unit_word
from .layout import LogLayout

FLAG_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_BLANK_FROM_BYTES = 2.0**47  # Larger numbers of bytes are DCGM's marks for no value.
_MOST_KNOWN_CELLS = 100_000


class _Peak(NamedTuple):
    """The largest number in a column, and its line."""

    number: float
    line: int


class ValueReader:
    """Reads the cells of a CSV log that hold measurements."""

    def __init__(self, table: Table, layout: LogLayout, early_rows: list[list[str]]) -> None:
        self._file = table.file
        self._header = layout.header
        self._columns = {
            gpu: [placed for placed in own.values() if placed.column.field or placed.column.scale]
            for gpu, own in layout.readings.items()
        }
        positions = [placed.position for own in self._columns.values() for placed in own]
        cells = (row[at] for row in early_rows for at in positions if at < len(row))
        self.numbers = NumberParser(cells, table.splitter.delimiter)
        self.blanks = 0  # How many cells held one of DCGM's codes for "no value".
        self._unitless_peaks: dict[int, _Peak] = {}  # Of utilizations, by their position.
        # Most cells repeat an earlier one of their column, and are not parsed again.
        self._known: dict[int, dict[str, float]] = {position: {} for position in positions}
        self._room = _MOST_KNOWN_CELLS

    def read(self, line: int, cells: list[str], gpu: int | None) -> dict[str, float]:
        """A GPU's values as a RawRecord's fields. An unreadable cell is counted and left out."""
        values = {}
        for position, column in self._columns[gpu]:
            value = self._known[position].get(cell := cells[position])
            if value is None:
                value = self._read_cell(line, position, cell, column)
            if value is not None:
                values[column.role] = value
        return values

    def read_columns(self, lines: Sequence[int], columns: list[list[str]]) -> dict[str, Floats]:
        """The same for many rows, each of one GPU. What is left out is NaN."""
        fields = {}
        for position, column in self._columns[None]:
            cells = columns[position]
            known = map(self._known[position].get, cells, repeat(math.nan))
            fields[column.role] = found = np.fromiter(known, float, len(cells))
            for at in np.flatnonzero(np.isnan(found)).tolist():
                try:
                    found[at] = self._read_cell(lines[at], position, cells[at], column)
                except Ambiguous as cause:
                    raise self._file.error(lines[at], cause) from None
        return fields

    def _read_cell(self, line: int, position: int, cell: str, column: LogColumn) -> float | None:
        """A cell that has not been met before, as a RawRecord's field. None if it has no value."""
        try:
            value = self._value(line, position, text, column) if (text := cell.strip()) else None
        except (ValueError, OverflowError) as cause:
            self._file.skipped("cell", line, f"{self._header[position]}: {cause}")
            return None
        if value is None:
            return None
        value /= dcgm_factor(column.field) if column.field else 1
        if self._room:
            self._room -= 1
            self._known[position][cell] = value
        return value

    def refuse_fractions_as_percent(self) -> None:
        """Raise KpulseError if a utilization that was taken for a percentage may be a fraction.

        Only the whole of a column shows this, so call it after the last row.
        """
        for position, (peak, line) in self._unitless_peaks.items():
            if peak < 1:
                name = self._header[position]
                cause = f"{name} is never above 1, so {peak:g} may be a fraction or a percentage"
                raise self._file.error(line, f"{cause}; name it {name}_fraction or {name}_percent")

    def _value(self, line: int, position: int, cell: str, column: LogColumn) -> float | None:
        """The cell's value in the canonical unit, or None if it stands for no value."""
        field = column.field
        if field and field.unit in ("flag", "bits") and not cell.isdecimal():
            return float(int(cell, 16)) if cell.startswith("0x") else FLAG_WORDS.get(cell.lower())
        quantity = self.numbers.parse(cell)
        if quantity is None:
            return None
        number = quantity.number
        unit = unit_word(quantity.unit) or column.unit
        if field is None:  # A window, an age or a share.
            if not 0 <= number < math.inf:
                raise ValueError(f"{cell[:40]} is out of range")
            return number
        if number >= (_BLANK_FROM_BYTES if unit == "b" else blank_from(field)):
            self.blanks += 1
            return None
        name = self._header[position]
        has_unit = bool(unit or column.scale)
        value = number * (column.scale or _scale(field, unit, name, cell))
        too_large = value > LARGEST_BY_UNIT.get(field.unit, value)
        if too_large and not has_unit:
            raise Ambiguous(f"{cell} is too large for {name}; add its unit to its name")
        if too_large or (value < 0 and field.unit != "celsius"):
            raise ValueError(f"{cell[:40]} is out of range")
        if field.unit == "fraction" and not has_unit and number not in (0, 1):
            peak = self._unitless_peaks.get(position)
            if peak is None or number >= peak.number:
                self._unitless_peaks[position] = _Peak(number, line)
        return value


def _scale(field: Field, unit: str, name: str, cell: str) -> float:
    """What `unit` is worth in the field's canonical unit."""
    scales = UNITS[field.unit]
    if unit in scales:
        return scales[unit]
    if unit:
        raise ValueError(f"{cell[:40]!r} has a unit that does not fit")
    raise Ambiguous(f"{name} has no unit; add one of {', '.join(scales)} to its name")
