"""When each row of a CSV log was taken."""

from __future__ import annotations

import re
from collections import Counter

from kempnerpulse.sources.text.numbers import NumberParser
from kempnerpulse.sources.text.table import Table
from kempnerpulse.sources.text.times import (
    TimeParser,
    day_comes_first,
    is_compact_date,
    scaled_to_seconds,
    seconds_since_midnight,
)

from .layout import LogLayout
from .model import LATEST_SECONDS, Entity, LogOptions

_NUMBER = re.compile(r"[\d ]+([.,]\d+)?([eE]\+?\d+)?|\d{1,3}([.,]\d{3}){2,}([.,]\d+)?")
_DAY_SECONDS = 86400


class LogClock:
    """Gives each row its time. Unlike other files, a log may count from any start."""

    def __init__(
        self, table: Table, layout: LogLayout, numbers: NumberParser, options: LogOptions
    ) -> None:
        self.saw_bare_number = False
        self._layout = layout
        self._numbers = numbers
        self._interval_seconds = None if layout.has_times else options.interval_seconds
        self._in_milliseconds = "time" in layout.roles and layout.roles["time"].column.unit == "ms"
        day_first = options.day_first
        if day_first is None:
            day_first = day_comes_first(self._time_text(row.cells) for row in table.rows())
        advice = "say which with --day-first or --month-first"
        self._times = TimeParser(options.zone, day_first, advice)
        self._row_counts: Counter[Entity] = Counter()
        self._previous_seconds: float | None = None  # Of the last row that had no date.

    def seconds(self, cells: list[str], entity: Entity) -> float:
        """The row's Unix time, or its time since any start. Rows must come in the file's order."""
        if self._interval_seconds:
            self._row_counts[entity] += 1
            return (self._row_counts[entity] - 1) * self._interval_seconds
        text = self._time_text(cells)
        if text[4:5] in ("-", "/") and text[:4].isdecimal():  # The usual case: a year comes first.
            return self._times.next_in_series(text)
        if _NUMBER.fullmatch(text) and not is_compact_date(text):
            self.saw_bare_number = True
            return self._from_number(text)
        if (seconds := seconds_since_midnight(text)) is not None:
            return self._on_nearest_day(seconds)
        return self._times.next_in_series(text)

    def many_seconds(self, columns: list[list[str]]) -> list[float] | None:
        """The times of many rows, if one column has them in the usual form, and else None."""
        roles = self._layout.roles
        if "time" not in roles or "date" in roles:
            return None
        return self._times.many_in_series(list(map(str.strip, columns[roles["time"].position])))

    def _time_text(self, cells: list[str]) -> str:
        """The row's time, after its date if that has a column of its own."""
        date, time = self._layout.cell(cells, "date"), self._layout.cell(cells, "time")
        if time and date.isdecimal():  # As `nvidia-smi dmon` has it.
            date = re.sub(r"^(20\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", date)
        return f"{date} {time}".strip() if len(time) < 16 and ":" in time else time or date

    def _from_number(self, text: str) -> float:
        quantity = self._numbers.parse(text)
        number = quantity.number if quantity else 0.0
        seconds = scaled_to_seconds(number / 1000 if self._in_milliseconds else number)
        if seconds >= LATEST_SECONDS:
            raise ValueError(f"{text[:40]} is not a time")
        return seconds

    def _on_nearest_day(self, seconds: float) -> float:
        """A time of day on the day that puts it nearest the row before: a log may pass midnight."""
        if self._previous_seconds is not None:
            seconds += round((self._previous_seconds - seconds) / _DAY_SECONDS) * _DAY_SECONDS
        self._previous_seconds = seconds
        return seconds
