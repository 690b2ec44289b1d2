"""Annotations from the job: untrusted, and bounded in size and rate.

Only the job's owner may write to the socket. Messages are folded into one state, which reaches
the journal at each tick, and at once when the phase changes.
"""

from __future__ import annotations

import _socket
import json
import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

from kempnerpulse.core.annotate import LARGEST_NUMBER, LONGEST_TEXT

from .journal import Journal

_LONGEST_MESSAGE_BYTES = 2048
# Each is a burst, and a rate per second after it.
_MESSAGES = 500, 50.0
_TICKS = 600, 0.11
_PHASE_CHANGES = 100, 1 / 30  # Each costs a sample. Beyond these, ticks still see the phase.


class _Allowance:
    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self.per_second = burst, per_second
        self._left, self._at = float(burst), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._at) * self.per_second)
        self._at, granted = now, self._left >= 1
        self._left -= granted
        return granted


class AnnotationReceiver:
    """Make it after SIGIO is blocked. Without a socket, the job is recorded all the same."""

    def __init__(self, journal: Journal, address: str, uid: int | None) -> None:
        self._journal, self._address = journal, address
        self._state: dict[str, Any] = dict.fromkeys(
            ("phase", "step", "iteration", "request_id", "tokens", "steps")
        )
        self._highest_step: int | None = None
        self._written_at, self._unwritten = time.monotonic(), False
        self._phase_changes, self._ticks = _Allowance(*_PHASE_CHANGES), _Allowance(*_TICKS)
        self._lock = threading.Lock()
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        self._thread = threading.Thread(target=self._listen, daemon=True)
        try:
            self._bind(uid)
            self._thread.start()
        except OSError as error:
            journal.log(f"annotations are not being recorded: {error}")

    def flush(self, last: bool = False) -> None:
        if self._unwritten and (last or self._ticks.take()):
            with self._lock:
                self._write(time.monotonic())

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._address)
        if self._thread.ident is not None:
            self._socket.shutdown(_socket.SHUT_RD)  # What is queued is still read.
            self._thread.join(0.25)
        self.flush(last=True)

    def _bind(self, uid: int | None) -> None:
        directory = os.path.dirname(self._address)
        if not os.path.isdir(directory):
            os.makedirs(directory, exist_ok=True)
            os.chmod(directory, 0o711)
        with suppress(FileNotFoundError):
            os.unlink(self._address)
        os.fchmod(self._socket.fileno(), 0o600)  # The file takes the socket's mode.
        self._socket.bind(self._address)
        if uid is not None:
            os.chown(self._address, uid, -1)

    def _listen(self) -> None:
        allowance = _Allowance(*_MESSAGES)
        while (message := self._socket.recv(_LONGEST_MESSAGE_BYTES)) or os.path.exists(
            self._address
        ):
            with suppress(ValueError, AttributeError, RecursionError), self._lock:
                self._accept(json.loads(message))
            if not allowance.take():  # The queue fills, and senders keep their counts for later.
                time.sleep(1 / allowance.per_second)

    def _accept(self, message: dict[str, Any]) -> None:
        facts: dict[str, Any] = {}
        for name in ("phase", "request_id"):
            if isinstance(text := message.get(name), str):
                clean = text[:LONGEST_TEXT].encode(errors="replace").decode().replace("\0", "")
                facts[name] = clean or None
        for name in ("step", "iteration", "tokens"):
            if type(number := message.get(name)) is int and 0 <= number <= LARGEST_NUMBER:
                facts[name] = number
        state, now = self._state, time.monotonic()
        at = message.get("at")
        at = at if isinstance(at, float) and self._written_at <= at <= now else now
        marked = facts.get("phase", state["phase"]) != state["phase"] and self._phase_changes.take()
        if marked:
            self._write(at)
        if tokens := facts.pop("tokens", 0):
            state["tokens"] = min(LARGEST_NUMBER, (state["tokens"] or 0) + tokens)
        if (step := facts.get("step")) is not None:
            # Ranks repeat each other's steps, and a resumed job does not begin at zero.
            highest = step - 1 if self._highest_step is None else self._highest_step
            state["steps"] = (state["steps"] or 0) + max(0, step - highest)
            self._highest_step = max(highest, step)
        state.update(facts)
        self._unwritten |= bool(facts or tokens)
        if marked:
            self._write(at)
            os.kill(os.getpid(), signal.SIGIO)  # A sample, so that counters split here.

    def _write(self, at: float) -> None:
        if self._unwritten:
            self._journal.event("annotation", at=at, **self._state)
            self._written_at, self._unwritten = at, False
