"""Waiting for a blocked signal.

Not with `signal.sigtimedwait`: in a process that is stopped until after the timeout, as by Ctrl-Z
or `scontrol suspend`, that returns uninitialised memory for a signal.
"""

from __future__ import annotations

import ctypes
import struct
from typing import NamedTuple

_sigtimedwait = ctypes.CDLL(None).sigtimedwait
_SIGSET, _SIGINFO, _TIMESPEC = map(struct.Struct, ("L124x", "i4xi0Pi", "ll"))


class Heard(NamedTuple):
    """A signal that arrived."""

    number: int
    code: int
    sender_pid: int


class Listener:
    """Waits for any of some signals, which must be blocked."""

    def __init__(self, signals: frozenset[int]) -> None:
        self._mask = _SIGSET.pack(sum(1 << (number - 1) for number in signals))
        self._info = ctypes.create_string_buffer(128)

    def wait(self, seconds: float) -> Heard | None:
        """The next signal. None after `seconds`, or sooner if the process was stopped meanwhile."""
        timeout = _TIMESPEC.pack(*divmod(max(0, round(seconds * 1e9)), 10**9))
        if _sigtimedwait(self._mask, self._info, timeout) < 0:
            return None
        return Heard._make(_SIGINFO.unpack_from(self._info))
