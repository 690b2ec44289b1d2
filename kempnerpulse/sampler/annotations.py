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
from typing import TYPE_CHECKING, Any

from kempnerpulse.client.channel import LARGEST_NUMBER, LONGEST_TEXT
from kempnerpulse.client.meter import energy_file

from .journal import Journal

if TYPE_CHECKING:
    from .events import AnnotationEvent
    from .resume.earlier import Earlier

_LONGEST_MESSAGE_BYTES = 2048
# Each is a burst, and a rate per second after it.
_MESSAGES = 500, 50.0
_TICKS = 600, 0.11
_PHASE_CHANGES = 100, 1 / 30  # Each costs a sample. Beyond these, ticks still see the phase.
_LATE_TOKENS = 200, 0.1
_OUTRUN_SECONDS = 60.0


class _Allowance:
    """A limit on how often something may happen: a token bucket."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self.per_second = burst, per_second
        self._left, self._at = float(burst), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._at) * self.per_second)
        self._at = now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class AnnotationReceiver:
    """Listens for the job's annotations. If it cannot, the job is recorded all the same.

    Make it only after SIGIO has been blocked.
    """

    def __init__(
        self, journal: Journal, address: str, uid: int | None, earlier: Earlier | None = None
    ) -> None:
        """The counts go on from those of an `earlier` sampler."""
        self._journal, self._address = journal, address
        self._state: AnnotationEvent = {
            "kind": "annotation",
            "at": 0.0,
            "phase": None,
            "step": None,
            "iteration": None,
            "request_id": None,
            "tokens": None,
            "steps": None,
        }
        self._highest_step: int | None = None
        self._counter_has_ended = False
        self._written_at, self._unwritten = time.monotonic(), False
        if earlier and earlier.annotation:
            self._state = earlier.annotation
            self._highest_step = earlier.highest_step
        self._phase_changes, self._ticks = _Allowance(*_PHASE_CHANGES), _Allowance(*_TICKS)
        self._late_tokens = _Allowance(*_LATE_TOKENS)
        self._unmarked_at = -_OUTRUN_SECONDS
        self._lock = threading.Lock()
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        self._thread = threading.Thread(target=self._listen, daemon=True)
        try:
            self._bind(uid)
            self._thread.start()
        except (OSError, RuntimeError) as error:
            journal.log(f"annotations are not being recorded: {error}")

    def phases_outrun_samples(self) -> bool:
        """Whether phases have lately changed too often for each change to get its own sample."""
        return time.monotonic() - self._unmarked_at < _OUTRUN_SECONDS

    def flush(self, last: bool = False) -> None:
        if self._unwritten and (last or self._ticks.take()):
            with self._lock:
                self._write(time.monotonic())

    def close(self) -> None:
        for path in (self._address, energy_file(self._address)):
            with suppress(OSError):
                os.unlink(path)
        if self._thread.ident is not None:
            self._socket.shutdown(_socket.SHUT_RD)  # What is queued is still read.
            self._thread.join(0.25)
        self.flush(last=True)

    def _bind(self, uid: int | None) -> None:
        directory = os.path.dirname(self._address)
        if not os.path.isdir(directory):
            os.makedirs(directory, exist_ok=True)
            os.chmod(directory, 0o711)
        for path in (self._address, energy_file(self._address)):  # An earlier run may leave them.
            with suppress(FileNotFoundError):
                os.unlink(path)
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
        """Fold one message into the state. Whatever is of the wrong type or size is ignored."""
        state, now = self._state, time.monotonic()
        at = message.get("at")
        if not (isinstance(at, float) and self._written_at <= at <= now):
            at = now
        phase = _text(message.get("phase"))
        changes_phase = phase is not None and (phase or None) != state["phase"]
        marked = changes_phase and self._phase_changes.take()
        if marked:  # The counts so far belong to the phase that is ending.
            self._write(at)
        elif changes_phase:
            self._unmarked_at = now
        request_id = _text(message.get("request_id"))
        step, iteration, tokens = (_count(message.get(n)) for n in ("step", "iteration", "tokens"))
        if phase is not None:
            state["phase"] = phase or None
        if request_id is not None:
            state["request_id"] = request_id or None
        if iteration is not None:
            state["iteration"] = iteration
        if tokens:
            self._count_tokens(tokens, _text(message.get("during")), now)
        if step is not None:
            self._count_steps(step, _count(message.get("total_step")), "first_step" in message)
        if step is not None or "last_step" in message:
            self._counter_has_ended = "last_step" in message
        if tokens or any(value is not None for value in (phase, request_id, step, iteration)):
            self._unwritten = True
        if marked:
            self._write(at)
            os.kill(os.getpid(), signal.SIGIO)  # A sample, so that counters split here.

    def _count_tokens(self, tokens: int, during: str | None, now: float) -> None:
        """A rank's last tokens can come after another has begun the next phase.

        They are then written under their own phase, which returns for no time at all.
        """
        state = self._state
        current = state["phase"]
        is_late = during and during != current and self._late_tokens.take()
        if is_late:
            self._write(now)
        state["tokens"] = min(LARGEST_NUMBER, (state["tokens"] or 0) + tokens)
        if is_late:
            for phase in (during, current):
                state["phase"] = phase
                self._unwritten = True
                self._write(now)

    def _count_steps(self, step: int, total_step: int | None, is_new_process: bool) -> None:
        """Ranks repeat each other's steps, and a resumed job does not begin at zero."""
        state = self._state
        if is_new_process and self._counter_has_ended and step <= 1 < (state["step"] or 0):
            self._highest_step = None  # Another program begins, or a shell's loop does again.
        total = step if total_step is None else total_step
        highest = total - 1 if self._highest_step is None else self._highest_step
        state["step"] = step
        state["steps"] = (state["steps"] or 0) + max(0, total - highest)
        state["highest_step"] = self._highest_step = max(highest, total)

    def _write(self, at: float) -> None:
        if self._unwritten:
            self._state["at"] = self._written_at = at
            self._journal.event(self._state)
            self._unwritten = False


def _text(value: object) -> str | None:
    """A message's text, cut to length and fit to store. None if it is no text."""
    if not isinstance(value, str):
        return None
    return value[:LONGEST_TEXT].encode(errors="replace").decode().replace("\0", "")


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= LARGEST_NUMBER else None
