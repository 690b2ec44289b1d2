"""When each row of a CSV log was taken."""

from __future__ import annotations

import re
from collections import Counter

from kempnerpulse.sources.text.numbers import Numbers
from kempnerpulse.sources.text.table import Table
from kempnerpulse.sources.text.times import Times, day_comes_first

from .layout import Layout
from .model import LATEST_SECONDS, Entity, Options

_COMPACT = re.compile(r"(20\d\d)([01]\d)([0-3]\d)[-_T ]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)?(Z?)")
_NUMBER = re.compile(r"[\d ]+([.,]\d+)?([eE]\+?\d+)?|\d{1,3}([.,]\d{3}){2,}([.,]\d+)?")
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)")
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")
_DAY_SECONDS = 86400


class Clock:
    def __init__(
        self,
        table: Table,
        layout: Layout,
        numbers: Numbers,
        sample: list[list[str]],
        options: Options,
    ) -> None:
        self._layout, self._numbers = layout, numbers
        self._interval_seconds = None if layout.timed else options.interval_seconds
        self._in_milliseconds = "time" in layout.roles and layout.roles["time"][1].unit == "ms"
        day_first = options.day_first
        if day_first is None and any(_YEAR_LAST.match(self._stamp(cells)) for cells in sample):
            day_first = day_comes_first(self._stamp(cells) for _, cells, _ in table.rows())
        self._times = Times(options.zone, day_first, "say which with --day-first or --month-first")
        self.numeric = False  # Whether any time was a bare number.
        self._ticks: Counter[Entity] = Counter()
        self._last_time_of_day: float | None = None

    def seconds(self, cells: list[str], entity: Entity) -> float:
        """Unix time, or the time since any start."""
        if self._interval_seconds:
            self._ticks[entity] += 1
            return (self._ticks[entity] - 1) * self._interval_seconds
        stamp = self._stamp(cells)
        if match := _COMPACT.fullmatch(stamp):  # Before numbers, which it may look like.
            year, month, day, hour, minute, second, zone = match.groups()
            stamp = f"{year}-{month}-{day} {hour}:{minute}:{second or '00'}{zone}"
        if _NUMBER.fullmatch(stamp):
            self.numeric = True
            return self._from_number(stamp)
        if match := _TIME_OF_DAY.fullmatch(stamp):
            return self._from_time_of_day(*match.groups())
        return self._times.parse(stamp)

    def _stamp(self, cells: list[str]) -> str:
        date, time = self._layout.cell(cells, "date"), self._layout.cell(cells, "time")
        return f"{date} {time}".strip() if len(time) < 16 and ":" in time else time or date

    def _from_number(self, stamp: str) -> float:
        seconds = (self._numbers.parse(stamp) or (0.0,))[0]
        seconds /= 1000 if self._in_milliseconds else 1
        while 1e11 <= seconds < 1e20:  # Milli-, micro- or nanoseconds since 1970.
            seconds /= 1000
        if seconds >= LATEST_SECONDS:
            raise ValueError(f"{stamp[:40]} is not a time")
        return seconds

    def _from_time_of_day(self, hour: str, minute: str, second: str) -> float:
        """On whichever day puts it nearest the row before, so that a log may pass midnight."""
        seconds = int(hour) * 3600 + int(minute) * 60 + float(second.replace(",", "."))
        if self._last_time_of_day is not None:
            seconds += round((self._last_time_of_day - seconds) / _DAY_SECONDS) * _DAY_SECONDS
        self._last_time_of_day = seconds
        return seconds
