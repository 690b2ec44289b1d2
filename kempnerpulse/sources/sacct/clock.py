"""A dump's times as Unix seconds. sacct writes local time, in which an hour may come twice."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo
from itertools import product

from kempnerpulse.sources.text.times import TimeParser

from .cells import NOT_SET, CachedParser

NEVER = 0.0  # For "None" or "Unknown", which say more than an empty cell does.
_SECONDS_PAST_HOUR = {f":{s // 60:02}:{s % 60:02}": s for s in range(3600)}


class RepeatedTime(float):
    """A time in the hour that comes twice. Its own value is the earlier reading."""

    later: float


class DumpClock:
    """Reads the cells of a dump's time columns."""

    def __init__(self, zone: tzinfo | None, day_first: bool | None) -> None:
        self._times = TimeParser(zone, day_first, "pass --day-first or --month-first")
        self._hour_starts = CachedParser(self._hour_start)

    @property
    def last_without_offset(self) -> datetime | None:
        """One of the times so far that stated no offset, if any did not."""
        return self._times.last_without_offset

    def parse(self, text: str) -> float | None:
        """Unix seconds, NEVER, or None for a blank. ValueError if it is no time."""
        if text.isdecimal() and len(text) <= 10 and len(text) != 5:  # Five digits count days.
            return float(text) if int(text) < NOT_SET else NEVER
        # Most dumps have millions of times in few hours, so each hour is parsed only once.
        past_seconds = _SECONDS_PAST_HOUR.get(text[13:])
        if past_seconds is not None and (hour := self._hour_starts[text[:13]]) is not None:
            return hour + past_seconds
        if text.lower() in ("none", "unknown"):
            return NEVER
        if text.lower() in ("-", "n/a", "#n/a", "na", "nan", "nat", "null"):
            return None
        if text.endswith("+"):
            raise ValueError(f"{text[:40]!r} was cut short by sacct; dump with -P")
        try:
            earlier, later = self._times.readings(text)
        except (OverflowError, OSError):
            earlier = later = NOT_SET
        if not 0 <= earlier < NOT_SET:
            raise ValueError(f"{text[:40]!r} is not a time that Slurm can hold")
        if earlier >= later:
            return earlier
        repeated = RepeatedTime(earlier)
        repeated.later = later
        return repeated

    def _hour_start(self, text: str) -> float | None:
        """When an hour such as `2026-03-01T10` starts, or None if the clocks change in it."""
        if not re.fullmatch(r"20\d\d-\d\d-\d\d[T ]\d\d", text):
            return None
        start, other_start = self._times.readings(f"{text}:00:00")
        end, other_end = self._times.readings(f"{text}:59:59")
        return start if start == other_start == end - 3599 == other_end - 3599 else None


def settle_repeated_hour(
    times: Sequence[float | None], span_seconds: float | None
) -> tuple[float | None, ...]:
    """The reading of submit, eligible, start and end that fits the span and is in order."""

    def misfit(reading: tuple[float | None, ...]) -> tuple[float, bool]:
        *_, start, end = reading
        known = [moment for moment in reading if moment]
        error = abs(end - start - span_seconds) if start and end and span_seconds is not None else 0
        return error, known != sorted(known)

    choices = [(float(t), t.later) if isinstance(t, RepeatedTime) else (t,) for t in times]
    return min(product(*choices), key=misfit)
