"""Telling the job's sampler what the job is doing. This runs inside users' programs."""

from __future__ import annotations

import _socket  # The socket module would cost every sampler half a mebibyte.
import atexit
import json
import os
import threading
import time
from contextlib import suppress
from operator import index
from typing import Any

DIRECTORY = "/run/kpulse"
RUN_VARIABLE = "KPULSE_ANNOTATIONS"  # Set by `kpulse run`, which is not root.
LONGEST_TEXT = 64
LARGEST_NUMBER = 2**53  # Stored as float64.

_PAUSE_SECONDS = 0.1  # Calls closer than this are sent together, unless the phase changes.


def job_address(job_id: str, node: str) -> str:
    return f"{DIRECTORY}/{job_id}.{node}"


class _Channel:
    """What one sampler has not been told yet."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
        self._unsent: dict[str, object] = {}
        self._tokens = 0
        self._phase: object = None
        self._due = 0.0

    def add(self, facts: dict[str, object], tokens: int) -> None:
        now = time.monotonic()
        if facts.get("phase", self._phase) != self._phase:
            self.flush()  # What came before belongs to the phase before.
            self._phase, self._due, self._unsent["at"] = facts["phase"], now, now
        self._unsent.update(facts)
        self._tokens += tokens
        if now >= self._due:
            self._due = now + _PAUSE_SECONDS
            self.flush()

    def flush(self) -> bool:
        """What cannot be sent now goes with the next message."""
        if self._unsent or self._tokens:
            message = json.dumps(self._unsent | {"tokens": self._tokens}).encode()
            try:
                self._socket.sendto(message, self._address)
            except OSError:
                return False
            self._unsent, self._tokens = {}, 0
        return True


_channels: list[_Channel] | None = None
_lock = threading.RLock()


def _connect() -> list[_Channel]:
    env, addresses = os.environ, [os.environ.get(RUN_VARIABLE)]
    if job_id := env.get("SLURM_JOB_ID"):
        node = env.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
        addresses.append(job_address(job_id, node))
    return [_Channel(address) for address in addresses if address]


def annotate(
    *,
    phase: str | None = None,
    step: int | None = None,
    iteration: int | None = None,
    tokens: int | None = None,
    request_id: str | None = None,
) -> None:
    """Label the job's samples from now on. It never blocks or raises.

    `step` is a number that only grows, and `tokens` are those processed since the last call. An
    empty `phase` or `request_id` ends the current one. Outside a profiled job, nothing happens.
    """
    global _channels
    try:
        if _channels is None:
            _channels = _connect()
        if not _channels:
            return
        facts: dict[str, object] = {}
        for name, text in (("phase", phase), ("request_id", request_id)):
            if text is not None:
                facts[name] = str(text)[:LONGEST_TEXT]
        for name, number in (("step", step), ("iteration", iteration)):
            if (count := _count(number)) is not None:
                facts[name] = count
        with _lock:
            for channel in _channels:
                channel.add(facts, _count(tokens) or 0)
    except Exception:  # A label is never worth a job.
        pass


def _count(number: Any) -> int | None:
    if number is not None:
        with suppress(TypeError):
            count = (
                int(number) if isinstance(number, float) and number.is_integer() else index(number)
            )
            return count if 0 <= count <= LARGEST_NUMBER else None
    return None


def flush() -> bool:
    """Send what is waiting. True if a sampler has heard everything."""
    with _lock:
        heard = [channel.flush() for channel in _channels or ()]
    return any(heard)


def _forget() -> None:
    global _channels, _lock
    _channels, _lock = None, threading.RLock()  # The parent sends its own tokens.


atexit.register(flush)
os.register_at_fork(after_in_child=_forget)
