"""Dates and times in any usual spelling, as Unix seconds. Dumps, logs and carbon files share it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import groupby
from operator import itemgetter
from zoneinfo import ZoneInfo

from kempnerpulse.core.errors import KpulseError

from .numbers import Ambiguous

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    r"(?:(?<=\d)T|\b)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<decimals>\d+))?)?\s*(?P<half>[AaPp][Mm]\b)?"
    r"\s*(?P<utc>Z\b|UTC\b|GMT\b)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b")
_COMPACT = re.compile(r"(20\d\d)([01]\d)([0-3]\d)[-_T ]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)?(Z?)")
_UNIX_TIME = re.compile(r"\d{10}(?:\d{3}){0,3}(?:\.\d+)?")  # Seconds down to nanoseconds.
_SPREADSHEET_DAYS = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")  # The years 1982 to 2091.
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?")
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)")
_FIRST_DATE_WITHIN_CELLS = 2000
_PLAIN_TIMES = re.compile(
    r"(?:2\d{3}(?:-\d\d-|/\d\d/)\d\d[T ]\d\d:\d\d:[0-5]\d(?:\.\d{1,6})?\n)++", re.ASCII
)
_OF_NVIDIA_SMI = "2026/03/01 12:00:00.000"


def find_zone(name: str) -> tzinfo:
    """The time zone of this name. KpulseError if there is none."""
    try:
        return UTC if name.upper() in ("UTC", "Z") else ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise KpulseError(
            f"{name!r} is not a time zone. Write it as Europe/Berlin or UTC."
        ) from None


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Whether 01/02/2026 is in February, from the first cell that shows the order.

    It is None if no cell does. A file whose early cells have no such date is not read to its end.
    """
    has_such_dates = False
    for count, cell in enumerate(cells):
        if _YEAR_FIRST.search(cell) or (count > _FIRST_DATE_WITHIN_CELLS and not has_such_dates):
            return None
        if match := _YEAR_LAST.search(cell):
            has_such_dates = True
            if int(match[1]) > 12 or match[2] == ".":
                return True
            if int(match[3]) > 12:
                return False
    return None


def scaled_to_seconds(number: float) -> float:
    """A Unix time in seconds, from one in seconds, milliseconds, microseconds or nanoseconds."""
    while 1e11 <= number < 1e20:
        number /= 1000
    return number


def is_compact_date(text: str) -> bool:
    """True for a date and time without separators, such as 202603141200, which is no number."""
    return _COMPACT.fullmatch(text) is not None


def seconds_since_midnight(text: str) -> float | None:
    """The value of a time without a date, such as 12:00:05.5, or None if it is anything else."""
    match = _TIME_OF_DAY.fullmatch(text)
    if not match:
        return None
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))


def year_or_month_start(text: str) -> float | None:
    """When a year (2026) or a month (2026-03) starts in UTC, or None if it is anything else."""
    match = _YEAR_OR_MONTH.fullmatch(text)
    if not match:
        return None
    return datetime(int(match[1]), int(match[2] or 1), 1, tzinfo=UTC).timestamp()


class TimeParser:
    """Reads one file's times. Those that state no offset are in `zone`, or else the local one.

    Its methods raise ValueError for text that is no time, and Ambiguous, with `advice`, for a
    date whose day and month could be swapped while `day_first` is None.
    """

    def __init__(self, zone: tzinfo | None, day_first: bool | None, advice: str) -> None:
        self._zone = zone
        self._day_first = day_first
        self._advice = advice
        self._previous_unix_seconds: float | None = None
        self._plain_minute: tuple[float, int] | None = None  # In it, the clocks do not change.
        self.last_without_offset: datetime | None = None

    def readings(self, cell: str) -> tuple[float, float]:
        """The time in Unix seconds, by the offset before a change of the clocks and by that after.

        The two are equal except in the hour that comes twice, or is skipped.
        """
        return self._readings_of(self._datetime(cell.strip()))

    def next_in_series(self, cell: str) -> float:
        """The time in Unix seconds. In the hour that comes twice, that nearer the row before."""
        moment = self._datetime(cell.strip())
        seconds, other = self._readings_of(moment)
        if moment.tzinfo is None:
            if self._previous_unix_seconds is not None:
                expected = self._previous_unix_seconds + 1
                if abs(other - expected) < abs(seconds - expected):
                    seconds = other
            self._previous_unix_seconds = seconds
        return seconds

    def many_in_series(self, cells: Sequence[str]) -> list[float] | None:
        """`next_in_series` of each cell, with a minute read only once for all its cells in a row.

        None if a cell is not like 2026-03-01 12:00:05.250, or the clocks change in its minute.
        """
        if not _PLAIN_TIMES.fullmatch("\n".join([*cells, ""])):
            return None
        found: list[float] = []
        for minute, own in groupby(cells, itemgetter(slice(16))):
            try:
                start, other = self.readings(f"{minute.replace('/', '-')}:00")
            except (ValueError, OverflowError):
                return None
            if start != other:
                return None
            found += [start + float(cell[17:]) for cell in own]
        self._previous_unix_seconds = found[-1]
        return found

    def _readings_of(self, moment: datetime) -> tuple[float, float]:
        if moment.tzinfo:
            return (seconds := moment.timestamp()), seconds
        self.last_without_offset = moment
        local = moment.replace(tzinfo=self._zone) if self._zone else moment
        seconds = local.timestamp()
        minute = seconds // 60, moment.hour
        if minute == self._plain_minute:
            return seconds, seconds
        other = local.replace(fold=1).timestamp()
        self._plain_minute = minute if other == seconds else None
        return seconds, other

    def _datetime(self, text: str) -> datetime:
        if text[4:5] == "-" or (text[4:8:3] == "//" and len(text) == len(_OF_NVIDIA_SMI)):
            try:
                return datetime.fromisoformat(text.replace("/", "-", 2) if text[4] == "/" else text)
            except ValueError:
                pass
        if _UNIX_TIME.fullmatch(text):
            return datetime.fromtimestamp(scaled_to_seconds(float(text)), UTC)
        if _SPREADSHEET_DAYS.fullmatch(text):
            days = float(text.replace(",", "."))
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86400))
        if match := _COMPACT.fullmatch(text):
            year, month, day, hour, minute, second, zone = match.groups()
            text = f"{year}-{month}-{day} {hour}:{minute}:{second or '00'}{zone}"
        clock = _CLOCK.search(text)
        date = self._date(f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text)
        if date is None:
            raise ValueError(f"{text[:40]!r} is not a date and time")
        return _at_time(date, clock) if clock else date

    def _date(self, text: str) -> datetime | None:
        """The midnight that starts the date in `text`, or None if it holds no date."""
        if match := _YEAR_FIRST.search(text):
            return datetime(int(match[1]), int(match[2]), int(match[3]))
        if match := _YEAR_LAST.search(text):
            first, second = int(match[1]), int(match[3])
            if self._day_first is None and first != second:
                raise Ambiguous(f"{match[0]} may have the day or the month first; {self._advice}")
            day, month = (first, second) if self._day_first else (second, first)
            return datetime(_year(match[4]), month, day)
        words = (word[:3] for word in re.findall(r"[a-z]+", text.lower()))
        month_name = next((word for word in words if word in _MONTHS), None)
        numbers = re.findall(r"\d+", text)
        if month_name is None or len(numbers) != 2:
            return None
        day_text, year_text = reversed(numbers) if len(numbers[0]) == 4 else numbers
        return datetime(_year(year_text), _MONTHS.index(month_name) + 1, int(day_text))


def _at_time(date: datetime, clock: re.Match[str]) -> datetime:
    """The date at the time of day, and in any zone, that a match of _CLOCK states."""
    hour = hour_of_day(int(clock["hour"]), clock["half"])
    minute, second = int(clock["minute"]), int(clock["second"] or 0)
    if (hour, minute, second) == (24, 0, 0):  # The end of the day.
        date, hour = date + timedelta(days=1), 0
    moment = date.replace(hour=hour, minute=minute, second=second)
    moment += timedelta(seconds=float(f"0.{clock['decimals'] or 0}"))
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return moment.replace(tzinfo=timezone(-offset if clock["sign"] == "-" else offset))
    return moment.replace(tzinfo=UTC) if clock["utc"] else moment


def hour_of_day(hour: int, half: str | None) -> int:
    """The hour on the 24-hour clock. `half` is AM or PM, or None if the hour is so already."""
    if not half:
        return hour
    return hour % 12 + (12 if half.upper() == "PM" else 0)


def _year(text: str) -> int:
    return 2000 + int(text) if len(text) == 2 else int(text)
