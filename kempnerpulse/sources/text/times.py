"""Dates and times in any usual spelling, as Unix seconds."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from kempnerpulse.core.errors import KpulseError

from .numbers import Ambiguous

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_CLOCK = re.compile(
    r"(?:(?<=\d)T|\b)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*([AaPp][Mm]\b)?"
    r"\s*(Z\b|UTC\b|GMT\b)?(?:([-+])(\d\d):?(\d\d)?)?"
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b")


def find_zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() in ("UTC", "Z") else ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise KpulseError(
            f"{name!r} is not a time zone. Write it as Europe/Berlin or UTC."
        ) from None


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Whether 01/02/2026 is in February, from the first cell that shows the order."""
    for cell in cells:
        if _YEAR_FIRST.search(cell):
            return None
        if match := _YEAR_LAST.search(cell):
            if int(match[1]) > 12 or match[2] == ".":
                return True
            if int(match[3]) > 12:
                return False
    return None


class Times:
    """Reads one file's times. Without an offset they are in `zone`, or else the local one."""

    def __init__(self, zone: tzinfo | None, day_first: bool | None, advice: str) -> None:
        self._zone, self._day_first, self._advice = zone, day_first, advice
        self._last: float | None = None

    def parse(self, cell: str) -> float:
        """ValueError if it is no time; Ambiguous if it is two."""
        text = cell.strip()
        try:
            moment = datetime.fromisoformat(text) if text[4:5] == "-" else self._spelled(text)
        except ValueError:
            moment = self._spelled(text)
        if moment.tzinfo is None:
            # When the clocks go back an hour comes twice: take the one nearer the row before.
            both = [moment.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1)]
            near = both[0] if self._last is None else self._last + 1
            self._last = min(both, key=lambda seconds: abs(seconds - near))
            return self._last
        return moment.timestamp()

    def _spelled(self, text: str) -> datetime:
        clock = _CLOCK.search(text)
        day = self._day(text[: clock.start()] + " " + text[clock.end() :] if clock else text)
        if day is None:
            raise ValueError(f"{text[:40]!r} is not a date and time")
        if not clock:
            return day
        hours, minutes, seconds, fraction, half, utc, sign, zone_hours, zone_minutes = (
            clock.groups()
        )
        hour = int(hours) % 12 + 12 * (half.lower() == "pm") if half else int(hours)
        moment = day.replace(hour=hour, minute=int(minutes), second=int(seconds or 0))
        moment += timedelta(seconds=float(f"0.{fraction or 0}"))
        if sign:
            offset = timedelta(hours=int(zone_hours), minutes=int(zone_minutes or 0))
            return moment.replace(tzinfo=timezone(-offset if sign == "-" else offset))
        return moment.replace(tzinfo=UTC) if utc else moment

    def _day(self, text: str) -> datetime | None:
        if match := _YEAR_FIRST.search(text):
            return datetime(int(match[1]), int(match[2]), int(match[3]))
        if match := _YEAR_LAST.search(text):
            first, second, year = int(match[1]), int(match[3]), _year(match[4])
            if self._day_first is None and first != second:
                raise Ambiguous(f"{match[0]} may have the day or the month first; {self._advice}")
            return (
                datetime(year, second, first) if self._day_first else datetime(year, first, second)
            )
        words = (word[:3] for word in re.findall(r"[a-z]+", text.lower()))
        month = next((word for word in words if word in _MONTHS.split()), None)
        numbers = re.findall(r"\d+", text)
        if month is None or len(numbers) != 2:
            return None
        day, year_text = numbers[::-1] if len(numbers[0]) == 4 else numbers
        return datetime(_year(year_text), _MONTHS.split().index(month) + 1, int(day))


def _year(text: str) -> int:
    return int(text) + 2000 * (len(text) == 2)
