"""CSV logs: nvidia-smi's, home-made ones, and kpulse's own exports."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice

from ..errors import KpulseError
from ..textfile.lines import TextFile, looks_cut
from ..textfile.numbers import Ambiguous, Numbers
from ..textfile.table import Table
from ..textfile.times import Times, day_comes_first
from ..translate.mapping import blank_from
from .columns import UNITS, Column, guess, unit_word
from .model import Entity, Options, Reading

_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Beyond these, the unit is not what the column says.
_MOST = {"fraction": 2, "W": 5000, "MiB": 4 << 20, "celsius": 150, "MHz": 50_000}
_CLOCK_ONLY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_DAY_SECONDS = 86400


def find_table(file: TextFile, options: Options) -> Table | None:
    if options.columns:
        return Table.with_columns(file, options.columns)
    table = Table.find(file, guess)
    return table if table and any(c and c.field for c in map(guess, table.header)) else None


class TableLog:
    def __init__(self, table: Table, options: Options) -> None:
        self._table, self._file, self._options = table, table.file, options
        self._roles = self._choose_columns()
        self._numeric = [(at, c) for at, c in self._roles.values() if c.field or c.scale]
        sample = [cells for _, cells, _ in islice(table.rows(), 2000)]
        wanted = [at for at, _ in self._numeric]
        self._numbers = Numbers(
            (c[at] for c in sample for at in wanted if at < len(c)), table.delimiter
        )
        day_first = options.day_first
        if day_first is None:
            day_first = (
                day_comes_first(self._stamp(cells) for _, cells, _ in table.rows())
                if self._dated(sample)
                else None
            )
        self._times = Times(options.zone, day_first, "say which with --day-first or --month-first")
        self._entities: dict[tuple[str, ...], Entity] = {}
        self._ticks: Counter[Entity] = Counter()
        self._last_clock = 0.0
        self._unitless_peaks: dict[int, tuple[float, int]] = {}
        self.names_gpus = bool({"index", "uuid", "bus"} & self._roles.keys())

    def __iter__(self) -> Iterator[Reading]:
        width = max(at for at, name in enumerate(self._table.header) if name) + 1
        last_cells: deque[str] = deque(maxlen=32)
        for line, cells, ended in self._table.rows():
            try:
                if len(cells) < width or any(cells[len(self._table.header) :]):
                    raise ValueError(f"it has {len(cells)} cells where {width} are named")
                if not ended and looks_cut(cells[width - 1], last_cells):
                    raise ValueError("it is cut off")
                last_cells.append(cells[width - 1])
                entity = self._entity(cells)
                yield Reading(line, self._seconds(cells, entity), entity, self._fields(line, cells))
            except Ambiguous as cause:
                raise self._file.error(line, cause) from None
            except (ValueError, OverflowError) as cause:
                self._file.skipped("row", line, cause)
        self._refuse_fractions_as_percent()

    def _choose_columns(self) -> dict[str, tuple[int, Column]]:
        header, options = self._table.header, self._options
        roles: dict[str, tuple[int, Column]] = {}
        for at, name in enumerate(header):
            column = guess(name)
            held = roles.get(column.role) if column else None
            if column and held and column.field and held[1].rank == column.rank:
                cause = f"{header[held[0]]!r} and {name!r} hold the same thing; rename one"
                raise self._file.error(self._table.header_line or 1, cause)
            if column and (not held or column.rank < held[1].rank):
                roles[column.role] = at, column
        used = {at for at, _ in roles.values()}
        ignored = [n for at, n in enumerate(header) if n and at not in used and not _is_ours(n)]
        if ignored:
            more = f" and {len(ignored) - 6} more" * (len(ignored) > 6)
            options.say(f"Columns not used: {', '.join(ignored[:6])}{more}.")
        if not any(column.field for _, column in roles.values()):
            raise KpulseError(
                f"None of the columns is a GPU reading, such as power.draw: {header}."
            )
        if not ({"time", "date"} & roles.keys() or options.interval_seconds):
            raise KpulseError(f"{self._file.name} has no time column. Give its --interval.")
        return roles

    def _cell(self, cells: list[str], role: str) -> str:
        at = self._roles[role][0] if role in self._roles else len(cells)
        return cells[at] if at < len(cells) else ""

    def _stamp(self, cells: list[str]) -> str:
        date, time = self._cell(cells, "date"), self._cell(cells, "time")
        return f"{date} {time}".strip() if len(time) < 16 and ":" in time else time or date

    def _dated(self, sample: list[list[str]]) -> bool:
        return any(re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", self._stamp(cells)) for cells in sample)

    def _entity(self, cells: list[str]) -> Entity:
        roles = "host", "index", "uuid", "instance", "model", "board_share", "simulated", "bus"
        key = tuple(self._cell(cells, role) for role in roles)
        if key not in self._entities:
            host, index, uuid, instance, model, share, simulated, bus = key
            if index.startswith("GPU-") and len(index) > 8:
                index, uuid = "", index
            number = re.fullmatch(r"(?:gpu|cuda)?[ :_-]?(\d{1,6})(?:[.,]0+)?", index.lower())
            if (
                index
                and not number
                and any(map(str.isalpha, index))
                and not (model or "model" in self._roles)
            ):
                raise Ambiguous(
                    f"{index[:40]!r} is not a GPU's number; name a model's column `model`"
                )
            if not number and (index or ("index" in self._roles and not uuid)):
                raise ValueError(f"{index[:40]!r} is not a GPU's number")
            self._entities[key] = Entity(
                host,
                int(number[1]) if number else None,
                uuid or bus,
                int(instance) if instance else None,
                model,
                parsed[0] if (parsed := self._numbers.parse(share)) else None,
                bool(_WORDS.get(simulated.lower())),
            )
        return self._entities[key]

    def _seconds(self, cells: list[str], entity: Entity) -> float:
        if self._options.interval_seconds and not {"time", "date"} & self._roles.keys():
            self._ticks[entity] += 1
            return (self._ticks[entity] - 1) * self._options.interval_seconds
        stamp = self._stamp(cells)
        if re.fullmatch(r"[\d ]+([.,]\d+)?([eE]\+?\d+)?|\d{1,3}([.,]\d{3}){2,}([.,]\d+)?", stamp):
            seconds = (self._numbers.parse(stamp) or (0.0,))[0]
            seconds /= 1000 if self._roles.get("time", (0, Column("")))[1].unit == "ms" else 1
            while 1e11 <= seconds < 1e20:  # Milli-, micro- or nanoseconds since 1970.
                seconds /= 1000
            if seconds >= 1e10:
                raise ValueError(f"{stamp[:40]} is not a time")
            return seconds
        if clock := _CLOCK_ONLY.fullmatch(stamp):
            seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
            days = round((self._last_clock - seconds) / _DAY_SECONDS) if self._last_clock else 0
            self._last_clock = seconds + days * _DAY_SECONDS
            return self._last_clock
        return self._times.parse(stamp)

    def _fields(self, line: int, cells: list[str]) -> dict[str, float]:
        values = {}
        for at, column in self._numeric:
            try:
                value = self._value(line, at, cells[at], column) if cells[at] else None
            except ValueError as cause:
                self._file.skipped("cell", line, f"{self._table.header[at]}: {cause}")
                continue
            if value is not None:
                values[column.role] = value / (column.field.factor if column.field else 1)
        if not values and not self._table.header_line and not any(c[:1].isdigit() for c in cells):
            raise ValueError("it holds no reading")
        return values

    def _value(self, line: int, at: int, cell: str, column: Column) -> float | None:
        field = column.field
        if field and field.unit in ("flag", "bits") and not cell.isdecimal():
            return float(int(cell, 16)) if cell.startswith("0x") else _WORDS.get(cell.lower())
        parsed = self._numbers.parse(cell)
        if parsed is None or field is None:
            return parsed[0] if parsed else None
        number, unit = parsed[0], unit_word(parsed[1]) or column.unit
        if number >= (2.0**47 if unit == "b" else blank_from(field)):
            return None
        name = self._table.header[at]
        scale = column.scale or UNITS[field.unit].get(unit)
        if scale is None and not unit:
            raise Ambiguous(
                f"{name} has no unit; add one of {', '.join(UNITS[field.unit])} to its name"
            )
        if scale is None:
            raise ValueError(f"{cell[:40]!r} has a unit that does not fit")
        value = number * scale
        if value > _MOST.get(field.unit, value) and not (unit or column.scale):
            raise Ambiguous(f"{cell} is too large for {name}; add its unit to its name")
        if value > _MOST.get(field.unit, value) or (value < 0 and field.unit != "celsius"):
            raise ValueError(f"{cell[:40]} is out of range")
        if field.unit == "fraction" and not (unit or column.scale) and number not in (0, 1):
            self._unitless_peaks[at] = max(self._unitless_peaks.get(at, (0, 0)), (number, line))
        return value

    def _refuse_fractions_as_percent(self) -> None:
        for at, (peak, line) in self._unitless_peaks.items():
            if peak < 1:
                name = self._table.header[at]
                cause = f"{name} is never above 1, so {peak:g} may be a fraction or a percentage"
                raise self._file.error(line, f"{cause}; name it {name}_fraction or {name}_percent")


def _is_ours(name: str) -> bool:
    """An export's columns of metadata, which nobody need be told about."""
    return name.startswith(("record_", "entity_", "gpu_tensor_core_quarter"))
