"""The record of how a run's sampler was started, by which another can be started if it dies.

Its first line is the path under /proc of the sampler's claim, which the watcher tests. The rest is
a `Launch` as JSON. It exists only while the run should have a sampler.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from .spool import SpooledRun

if TYPE_CHECKING:
    from typing import TypedDict

    class Launch(TypedDict):
        """How the first sampler of a run was started, and how many have followed it."""

        prolog_clock: list[str]  # It tells the run from another that had the same id.
        command: list[str]
        environment: dict[str, str]
        cpus: list[int]
        policy: int
        nice: int
        monotonic_seconds: float
        respawns: int


def own_launch(run: SpooledRun) -> Launch:
    """How this process was started."""
    return {
        "prolog_clock": run.prolog_clock(),
        "command": [sys.executable, *sys.orig_argv[1:]],
        "environment": dict(os.environ),
        "cpus": list(os.sched_getaffinity(0)),
        "policy": os.sched_getscheduler(0),
        "nice": os.getpriority(os.PRIO_PROCESS, 0),
        "monotonic_seconds": time.monotonic(),
        "respawns": 0,
    }


def read_launch(run: SpooledRun) -> Launch | None:
    """The run's record, or None if it has none that can be read."""
    with suppress(FileNotFoundError, ValueError), open(run.launch, "rb") as file:
        file.readline()
        launch: Launch = json.loads(file.readline())
        return launch if launch["prolog_clock"] == run.prolog_clock() else None
    return None


def write_launch(run: SpooledRun, launch: Launch, claim: int | None = None) -> None:
    """Replace the run's record. `claim` is the descriptor by which this process holds the run."""
    holder = "" if claim is None else f"/proc/{os.getpid()}/fd/{claim}"
    temporary = f"{run.launch}ing"
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(f"{holder}\n{json.dumps(launch)}\n".encode())
    os.rename(temporary, run.launch)


def forget_launch(run: SpooledRun) -> None:
    """Say that the run is to get no further sampler."""
    with suppress(FileNotFoundError):
        os.unlink(run.launch)
