"""Telling the job's sampler what the job is doing. This runs inside users' programs."""

from __future__ import annotations

import _socket  # The socket module would cost every sampler half a mebibyte.
import atexit
import json
import os
import sys
import threading
import time
from contextlib import closing, suppress
from operator import index
from typing import Any

DIRECTORY = "/run/kpulse"
RUN_VARIABLE = "KPULSE_ANNOTATIONS"  # Set by `kpulse run`, which is not root.
LONGEST_TEXT = 64
LARGEST_NUMBER = 2**53  # Stored as float64.

_PAUSE_SECONDS = 0.1  # Calls closer than this are sent together, unless the phase changes.
_DATAGRAM = _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK


def job_address(job_id: str, node: str) -> str:
    return f"{DIRECTORY}/{job_id}.{node}"


class _Channel:
    """What one sampler has not been told yet."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._unsent: dict[str, object] = {}
        self._tokens = 0
        self._phase: object = None
        self._stepping = False
        self._due = 0.0

    def add(self, facts: dict[str, object], tokens: int) -> None:
        now = time.monotonic()
        if facts.get("phase", self._phase) != self._phase:
            self.flush()  # What came before belongs to the phase before.
            self._phase, self._due, self._unsent["at"] = facts["phase"], now, now
        if "step" in facts and not self._stepping:  # Steps are counted from the first.
            self._stepping, self._due = True, now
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
                # A descriptor that we kept could be closed, and reused, by the program.
                with closing(_socket.socket(_socket.AF_UNIX, _DATAGRAM)) as sender:
                    sender.sendto(message, self._address)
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
    if workers := sys.modules.get("multiprocessing.util"):  # They exit without atexit.
        workers.Finalize(None, flush, exitpriority=0)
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
    if _channels is None:
        _channels = _connect()
    if not _channels:
        return
    facts: dict[str, object] = {}
    for name, text in (("phase", phase), ("request_id", request_id)):
        if text is not None and (label := _label(text)) is not None:
            facts[name] = label[:LONGEST_TEXT]
    for name, number in (("step", step), ("iteration", iteration)):
        if (count := _count(number)) is not None:
            facts[name] = count
    count = _count(tokens) or 0
    with _lock:
        for channel in _channels:
            channel.add(facts, count)


# Only strange values are guarded: what the program's own signal handlers raise must get through.
def _label(text: object) -> str | None:
    if type(text) is str:
        return text
    with suppress(Exception):
        return str(text)
    return None


def _count(number: Any) -> int | None:
    if number is not None and type(number) is not int:
        with suppress(Exception):
            number = (
                int(number) if isinstance(number, float) and number.is_integer() else index(number)
            )
    return number if type(number) is int and 0 <= number <= LARGEST_NUMBER else None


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
