"""A meter that is slow to ask. A thread asks it, and one answer serves all the node's samplers."""

from __future__ import annotations

import fcntl
import json
import math
import os
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from .power import Meter, Power

_OLDEST_SECONDS = 45  # Samplers ask at least every 30 s.


class _Answer(NamedTuple):
    """What a meter said. A failure is kept too, so that a broken one is not asked by every job."""

    monotonic_seconds: float
    meter: str
    watts: list[float]
    error: str | None


class SharedMeter:
    """Gives a slow meter's latest answer at once, and has the next one fetched."""

    pause_seconds = 0.0

    def __init__(self, meter: Meter, spool: str | None) -> None:
        """Without a `spool`, its answers serve this process alone."""
        self.name = meter.name
        self._meter = meter
        self._spool = spool
        self._latest = _Answer(time.monotonic(), "", list(Power()), None)
        self._thread: threading.Thread | None = None

    def read(self) -> Power:
        latest = self._latest
        if not self._is_fresh(latest) and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._fetch, daemon=True)
            self._thread.start()
        if latest.error:
            raise OSError(latest.error)
        if time.monotonic() - latest.monotonic_seconds > _OLDEST_SECONDS:
            raise OSError(f"{self.name} does not answer")
        return Power(*latest.watts)

    def _is_fresh(self, answer: _Answer) -> bool:
        # The clock starts again at a boot.
        age_seconds = time.monotonic() - answer.monotonic_seconds
        return answer.meter == self.name and 0 <= age_seconds < 0.9 * self._meter.pause_seconds

    def _fetch(self) -> None:
        try:
            self._latest = self._ask_in_turn(self._spool) if self._spool else self._ask()
        except OSError as error:
            self._latest = _Answer(time.monotonic(), self.name, [], str(error))

    def _ask_in_turn(self, spool: str) -> _Answer:
        fd = os.open(f"{spool}/node-meter", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with open(fd, "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            with suppress(ValueError, TypeError):  # It is new, or its writer was killed.
                if self._is_fresh(stored := _Answer(*json.load(file))):
                    return stored
            answer = self._ask()
            file.seek(0)
            file.truncate()
            json.dump(answer, file)
            return answer

    def _ask(self) -> _Answer:
        try:
            watts, error = list(self._meter.read()), None
        except (OSError, ValueError) as cause:
            watts, error = [math.nan] * len(Power._fields), str(cause)
        return _Answer(time.monotonic(), self.name, watts, error)
