"""Out-of-memory events under cgroup v1, which counts a kill only in the task's own cgroup."""

from __future__ import annotations

import os
import time
from contextlib import suppress

_LINGER_SECONDS = 2.0


class OomEvents:
    """Counts the job's out-of-memory events, through an eventfd for each of its cgroups.

    An event reaches the cgroup whose limit was hit and all below it, so the most that any one of
    them heard is a lower bound.
    """

    def __init__(self) -> None:
        self._most = 0
        self._heard: dict[str, tuple[int, int]] = {}  # By directory: the eventfd, and its total.
        self._gone_at: dict[str, float] = {}

    def follow(self, directory: str) -> None:
        """Listen to one more cgroup."""
        if directory in self._heard:
            return
        events = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        try:
            with open(f"{directory}/memory.oom_control") as watched:
                control = os.open(f"{directory}/cgroup.event_control", os.O_WRONLY)
                with open(control, "w") as request:
                    request.write(f"{events} {watched.fileno()}")
            self._heard[directory] = events, 0
        except OSError:
            os.close(events)

    def count(self) -> int:
        """The lower bound so far."""
        for directory, (events, total) in list(self._heard.items()):
            with suppress(BlockingIOError):
                total += os.eventfd_read(events)
                self._heard[directory] = events, total
                gone = not os.path.exists(directory)  # Its removal is signalled as an event too.
                self._most = max(self._most, total - gone)
                if gone:
                    self._gone_at.setdefault(directory, time.monotonic())
            if time.monotonic() - self._gone_at.get(directory, time.monotonic()) > _LINGER_SECONDS:
                del self._heard[directory], self._gone_at[directory]
                os.close(events)
        return self._most
