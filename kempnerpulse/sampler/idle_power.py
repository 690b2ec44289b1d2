"""One idle power for all the samplers that share a node.

Shares of a node add up only if every job subtracts the same idle power. But a calibration may be
published while jobs run, and the store may answer one sampler and not the next. So the first
figure written to a file on the node holds, until a sampler finds itself alone there.
"""

from __future__ import annotations

import fcntl
import json
import os
from contextlib import suppress

from .spool import try_lock
from .tuning import IdlePower


class IdleAgreement:
    """This sampler's hold on the node's file of idle power."""

    def __init__(self, spool: str) -> None:
        self._fd = -1
        with suppress(OSError):
            flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
            fd = os.open(f"{spool}/idle-power", flags, 0o600)
            if try_lock(fd, fcntl.LOCK_EX):
                os.ftruncate(fd, 0)
            fcntl.flock(fd, fcntl.LOCK_SH)
            self._fd = fd

    def settle(self, proposed: IdlePower) -> IdlePower:
        """The idle power of the node's samplers: `proposed`, unless one was written before."""
        try:
            if not os.fstat(self._fd).st_size:
                os.write(self._fd, json.dumps(proposed._asdict()).encode() + b"\n")
            return IdlePower.checked(json.loads(os.pread(self._fd, 256, 0).partition(b"\n")[0]))
        except (OSError, LookupError, TypeError, ValueError):
            return IdlePower()

    def leave(self) -> None:
        with suppress(OSError):
            os.close(self._fd)
        self._fd = -1
