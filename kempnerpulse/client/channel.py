"""Tells the job's sampler what the job is doing. This code runs inside users' programs."""

from __future__ import annotations

import _socket  # The socket module would cost every sampler half a mebibyte.
import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from operator import index
from typing import SupportsIndex, TypedDict

from .step_count import StepCount

DIRECTORY = "/run/kpulse"
RUN_VARIABLE = "KPULSE_ANNOTATIONS"  # Set by `kpulse run`, which is not root.
LONGEST_TEXT = 64
LARGEST_NUMBER = 2**53  # Stored as float64.

_PAUSE_SECONDS = 0.1  # Calls closer than this are sent together, unless the phase changes.
_LAST_PATIENCE_SECONDS = 0.25
_MOST_QUEUED = 32
# Only Linux has a sampler, but the same program must also run on a Mac or on Windows.
_DATAGRAM = _socket.SOCK_DGRAM | getattr(_socket, "SOCK_NONBLOCK", 0)


def job_address(job_id: str, node: str) -> str:
    """The path of the socket on which a job's sampler listens."""
    return f"{DIRECTORY}/{job_id}.{node}"


def addresses() -> list[str]:
    """The socket of each sampler of this process: that of `kpulse run`, and the job's."""
    env = os.environ
    found = [env.get(RUN_VARIABLE)]
    if job_id := env.get("SLURM_JOB_ID"):
        node = env.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
        found.append(job_address(job_id, node))
    return [address for address in found if address]


class _Message(TypedDict, total=False):
    """One datagram to a sampler. It has only what the program has named since the last one."""

    phase: str
    at: float  # When the phase changed, on the monotonic clock.
    request_id: str
    step: int
    iteration: int
    tokens: int
    # The first release ignores these.
    during: str  # This process's phase, which the tokens belong to.
    total_step: int  # The step as it would be had the counter never started again.
    first_step: bool  # This process has given no step before.
    last_step: bool  # And it will give no more.


class _Channel:
    """The way to one sampler, with the annotations that have not been sent to it yet."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._queued: list[bytes] = []  # Whole messages, which the socket had no room for.
        self._unsent: _Message = {}
        self._tokens = 0
        self._phase: str | None = None
        self._stepping = False
        self._due = 0.0

    def add(self, facts: _Message, tokens: int) -> None:
        """Take the facts of one call, and send what has gathered if that is due."""
        now = time.monotonic()
        is_new_phase = "phase" in facts and facts["phase"] != self._phase
        is_first_step = "step" in facts and not self._stepping
        if is_new_phase:
            self._end_message()  # What came before belongs to the phase before.
            self._phase = facts["phase"]
            self._unsent["at"] = now
        self._unsent.update(facts)
        self._tokens += tokens
        if is_first_step:
            self._stepping = self._unsent["first_step"] = True
            self._end_message()  # The sampler counts steps from the first.
        if is_new_phase or is_first_step or now >= self._due:
            self._due = now + _PAUSE_SECONDS
            with suppress(OSError):  # It goes next time.
                self._send()

    def close(self) -> bool:
        """Send all that is left, and return whether that worked. A full socket gets a moment."""
        if self._stepping:
            self._unsent["last_step"] = True
        deadline = time.monotonic() + _LAST_PATIENCE_SECONDS
        while True:
            try:
                self._send()
            except OSError as error:
                if not isinstance(error, BlockingIOError) or time.monotonic() > deadline:
                    return False
                time.sleep(0.005)
            else:
                return True

    def _end_message(self) -> None:
        """Keep what has gathered apart from what follows, unless too much waits already."""
        if (self._unsent or self._tokens) and len(self._queued) < _MOST_QUEUED:
            self._queued.append(self._message())
            self._unsent = {}
            self._tokens = 0

    def _message(self) -> bytes:
        during = {"during": self._phase} if self._phase and self._tokens else {}
        return json.dumps({**self._unsent, **during, "tokens": self._tokens}).encode()

    def _send(self) -> None:
        if not (self._queued or self._unsent or self._tokens):
            return
        # A descriptor that we kept could be closed, and reused, by the program.
        with closing(_socket.socket(_socket.AF_UNIX, _DATAGRAM)) as sender:
            while self._queued:
                sender.sendto(self._queued[0], self._address)
                del self._queued[0]
            if self._unsent or self._tokens:
                sender.sendto(self._message(), self._address)
                self._unsent = {}
                self._tokens = 0


_channels: list[_Channel] | None = None
_lock = threading.RLock()
_steps = StepCount()
_phase = ""


def _connect() -> list[_Channel]:
    if workers := sys.modules.get("multiprocessing.util"):  # Its workers skip atexit.
        workers.Finalize(None, close, exitpriority=0)
    return [_Channel(address) for address in addresses()]


def annotate(
    *,
    phase: str | None = None,
    step: int | None = None,
    iteration: int | None = None,
    tokens: int | None = None,
    request_id: str | None = None,
) -> None:
    """Label the job's samples from now on. It never blocks or raises.

    `step` counts up, and may start again with each epoch. `tokens` are those processed since the
    last call. An empty `phase` or `request_id` ends the current one. Outside a profiled job,
    nothing happens.
    """
    global _channels, _phase
    if _channels is None:
        _channels = _connect()
    if not _channels:
        return
    facts: _Message = {}
    if phase is not None and (label := _label(phase)) is not None:
        facts["phase"] = label[:LONGEST_TEXT]
    if request_id is not None and (label := _label(request_id)) is not None:
        facts["request_id"] = label[:LONGEST_TEXT]
    if (count := _count(step)) is not None:
        facts["step"] = count
    if (count := _count(iteration)) is not None:
        facts["iteration"] = count
    token_count = _count(tokens) or 0
    with _lock:
        _phase = facts.get("phase", _phase)
        if "step" in facts:
            facts["total_step"] = _steps.total(facts["step"], _phase)
        for channel in _channels:
            channel.add(facts, token_count)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Name the phase of a `with` block or a function. The phase around it goes on afterwards."""
    outer = _phase
    annotate(phase=name)
    try:
        yield
    finally:
        annotate(phase=outer)


# These two catch exceptions only around values of other types than str and int, so that what the
# program's own signal handlers raise gets through.
def _label(text: object) -> str | None:
    if type(text) is str:
        return text
    with suppress(Exception):
        return str(text)
    return None


def _count(number: SupportsIndex | float | None) -> int | None:
    if number is not None and type(number) is not int:
        with suppress(Exception):
            if not isinstance(number, float):
                number = index(number)
            elif number.is_integer():
                number = int(number)
    return number if type(number) is int and 0 <= number <= LARGEST_NUMBER else None


def close() -> bool:
    """Send what is waiting, as the process ends. True if any sampler has been sent everything."""
    with _lock:
        sent = [channel.close() for channel in _channels or ()]
    return any(sent)


def _reset_after_fork() -> None:
    """Drop the parent's channels in a child, so that no token is sent twice."""
    global _channels, _lock
    _channels = None
    _lock = threading.RLock()


atexit.register(close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
