"""The log of the programs that run on a node. The logging module would cost them a mebibyte."""

from __future__ import annotations

import sys
import syslog
import time
from collections.abc import Callable
from contextlib import suppress

Log = Callable[[str], None]


def node_log(subject: str) -> Log:
    """A function that logs messages about `subject` to syslog and to standard error.

    The hooks point standard error at the spool's log.
    """

    def log(message: str) -> None:
        line = f"{subject}: {message}".encode(errors="replace").decode().replace("\0", "")
        syslog.openlog("kpulse", syslog.LOG_PID, syslog.LOG_DAEMON)
        syslog.syslog(syslog.LOG_WARNING, line)
        with suppress(OSError):
            print(time.strftime("%F %T"), line, file=sys.stderr, flush=True)

    return log
