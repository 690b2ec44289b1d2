"""Messages from processes that nobody watches. The logging module would cost a mebibyte."""

from __future__ import annotations

import sys
import syslog
import time
from collections.abc import Callable
from contextlib import suppress

Log = Callable[[str], None]


def node_log(subject: str) -> Log:
    """Log to syslog, and to standard error, which the hooks point at the spool's log."""

    def log(message: str) -> None:
        line = f"{subject}: {message}".encode(errors="replace").decode().replace("\0", "")
        syslog.openlog("kpulse", syslog.LOG_PID, syslog.LOG_DAEMON)
        syslog.syslog(syslog.LOG_WARNING, line)
        with suppress(OSError):
            print(time.strftime("%F %T"), line, file=sys.stderr, flush=True)

    return log
