"""The readings in each row of a CSV log, in their sources' units."""

from __future__ import annotations

import math

from kempnerpulse.core.metrics.gpu import Field
from kempnerpulse.sources.gpu.nvidia.readings import blank_from, dcgm_factor
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.numbers import Ambiguous, Numbers

from .columns import UNITS, Column, unit_word
from .layout import Layout

FLAG_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Beyond these, the unit is not what the column says.
_MOST = {"fraction": 2, "W": 5000, "MiB": 4 << 20, "celsius": 150, "MHz": 50_000}


class Values:
    def __init__(
        self, file: TextFile, layout: Layout, sample: list[list[str]], delimiter: str
    ) -> None:
        self._file, self._header = file, layout.header
        self._columns = [(at, c) for at, c in layout.roles.values() if c.field or c.scale]
        cells = (row[at] for row in sample for at, _ in self._columns if at < len(row))
        self.numbers = Numbers(cells, delimiter)
        self._unitless_peaks: dict[int, tuple[float, int]] = {}

    def read(self, line: int, cells: list[str]) -> dict[str, float]:
        """As the fields of a RawRecord. An unreadable cell is counted and left out."""
        values = {}
        for at, column in self._columns:
            try:
                value = self._value(line, at, cells[at], column) if cells[at] else None
            except ValueError as cause:
                self._file.skipped("cell", line, f"{self._header[at]}: {cause}")
                continue
            if value is not None:
                values[column.role] = value / (dcgm_factor(column.field) if column.field else 1)
        return values

    def refuse_fractions_as_percent(self) -> None:
        """Only the whole of a column shows this, so it comes last."""
        for at, (peak, line) in self._unitless_peaks.items():
            if peak < 1:
                name = self._header[at]
                cause = f"{name} is never above 1, so {peak:g} may be a fraction or a percentage"
                raise self._file.error(line, f"{cause}; name it {name}_fraction or {name}_percent")

    def _value(self, line: int, at: int, cell: str, column: Column) -> float | None:
        field = column.field
        if field and field.unit in ("flag", "bits") and not cell.isdecimal():
            return float(int(cell, 16)) if cell.startswith("0x") else FLAG_WORDS.get(cell.lower())
        parsed = self.numbers.parse(cell)
        if parsed is None:
            return None
        number, unit = parsed[0], unit_word(parsed[1]) or column.unit
        if field is None:  # A window, an age or a share.
            if not 0 <= number < math.inf:
                raise ValueError(f"{cell[:40]} is out of range")
            return number
        if number >= (2.0**47 if unit == "b" else blank_from(field)):
            return None
        name, stated = self._header[at], bool(unit or column.scale)
        value = number * (column.scale or _scale(field, unit, name, cell))
        too_large = value > _MOST.get(field.unit, value)
        if too_large and not stated:
            raise Ambiguous(f"{cell} is too large for {name}; add its unit to its name")
        if too_large or (value < 0 and field.unit != "celsius"):
            raise ValueError(f"{cell[:40]} is out of range")
        if field.unit == "fraction" and not stated and number not in (0, 1):
            self._unitless_peaks[at] = max(self._unitless_peaks.get(at, (0, 0)), (number, line))
        return value


def _scale(field: Field, unit: str, name: str, cell: str) -> float:
    scales = UNITS[field.unit]
    if unit in scales:
        return scales[unit]
    if unit:
        raise ValueError(f"{cell[:40]!r} has a unit that does not fit")
    raise Ambiguous(f"{name} has no unit; add one of {', '.join(scales)} to its name")
