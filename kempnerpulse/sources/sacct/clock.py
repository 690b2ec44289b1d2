"""A dump's times as Unix seconds. sacct writes local time, in which an hour may come twice."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import product

from kempnerpulse.sources.text.times import Times

from .cells import Memo

NEVER = 0.0  # "None" or "Unknown", which say more than an empty cell does.
_LAST_UNIX_SECONDS = 0xFFFFFFFE  # From here on are Slurm's marks for "not set".
_SECONDS_PAST_HOUR = {f":{s // 60:02}:{s % 60:02}": s for s in range(3600)}
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_ADVICE = "pass --day-first or --month-first"


class Twofold(float):
    """The earlier reading of a time in the hour that comes twice."""

    later: float


class Clock:
    def __init__(self, zone: tzinfo | None, day_first: bool | None) -> None:
        self._zone = zone
        self._hours = Memo(self._hour_start)
        self._in_utc = Times(UTC, day_first, _ADVICE)
        self._elsewhere = Times(timezone(timedelta(hours=1)), day_first, _ADVICE)

    def parse(self, text: str) -> float | None:
        if text.isdecimal() and len(text) != 5:
            if len(text) > 10:
                raise ValueError(f"{text[:40]!r} is not a time in Unix seconds")
            return float(text) if int(text) < _LAST_UNIX_SECONDS else NEVER
        past = _SECONDS_PAST_HOUR.get(text[13:])
        if past is not None and (hour := self._hours[text[:13]]) is not None:
            return float(hour + past)
        if text.lower() in ("none", "unknown"):
            return NEVER
        if text.lower() in ("-", "n/a", "#n/a", "na", "nan", "nat", "null"):
            return None
        try:
            value = self._spelled(text)
        except (OverflowError, OSError):
            value = -1
        if not 0 <= value < _LAST_UNIX_SECONDS:
            raise ValueError(f"{text[:40]!r} is not a time that Slurm can hold")
        return value

    def _spelled(self, text: str) -> float:
        if re.fullmatch(r"[3-6]\d{4}(?:[.,]\d+)?", text):  # A spreadsheet's count of days.
            days = float(text.replace(",", "."))
            return self._local(_SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86400)))
        if text.endswith("+"):
            raise ValueError(f"{text[:40]!r} was cut short by sacct; dump with -P")
        seconds = self._in_utc.parse(text)
        if seconds == self._elsewhere.parse(text):  # It names its own offset.
            return seconds
        return self._local(datetime.fromtimestamp(seconds, UTC))

    def _local(self, wall: datetime) -> float:
        first, second = (wall.replace(tzinfo=self._zone, fold=f).timestamp() for f in (0, 1))
        if first >= second:
            return first
        both = Twofold(first)
        both.later = second
        return both

    def _hour_start(self, text: str) -> float | None:
        """Of `2026-03-01T10`, unless the clocks change in that hour."""
        if not re.fullmatch(r"20\d\d-\d\d-\d\d[T ]\d\d", text):
            return None
        wall = datetime.fromisoformat(text)
        first, last = self._local(wall), self._local(wall + timedelta(seconds=3599))
        return first if last - first == 3599 and Twofold not in (type(first), type(last)) else None


def settle(times: tuple[float | None, ...], span_seconds: float | None) -> tuple[float | None, ...]:
    """The reading of submit, eligible, start and end that is in order and fits the span."""

    def misfit(reading: tuple[float | None, ...]) -> tuple[float, int]:
        *_, start, end = reading
        known = [moment for moment in reading if moment]
        error = abs(end - start - span_seconds) if start and end and span_seconds is not None else 0
        return error, known != sorted(known)

    choices = [(float(t), t.later) if isinstance(t, Twofold) else (t,) for t in times]
    return min(product(*choices), key=misfit)
