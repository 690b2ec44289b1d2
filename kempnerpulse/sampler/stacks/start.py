"""Starts a recorder. Nothing ever waits for one, so it can delay no sample, epilog or seal."""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple

from kempnerpulse.core.config import StackSettings

_RECORDER = "kempnerpulse.sampler.stacks.recorder"


class Order(NamedTuple):
    """What a recorder is told, as JSON in its one argument."""

    path: str  # Of its file.
    node: str
    cpus: int
    asked: bool  # By the user, who then also hears that there was nothing to record.
    settings: StackSettings
    uid: int
    gid: int
    raw_id: str | None = None  # Of the Slurm job to record, or else
    sluid: str | None = None
    ancestor: int | None = None  # the process whose descendants to record.


def start_for_job(order: Order) -> None:
    """Start a recorder as a child that ends with this sampler."""
    _spawn([], order)


def start_for_command(order: Order) -> int:
    """Start a recorder that is no descendant of this process, and so not a part of its command.

    It ends once the returned descriptor is closed.
    """
    shell, lifeline = _spawn(["/bin/sh", "-c", '"$@" &', "sh"], order)
    os.waitpid(shell, 0)
    return lifeline


def _spawn(prefix: list[str], order: Order) -> tuple[int, int]:
    """The pid of what was started, and the pipe whose end tells the recorder to leave."""
    # Made here, since a recorder that is slow to start could make it after the run has gone.
    os.close(os.open(order.path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    command = [*prefix, sys.executable, "-I", "-m", _RECORDER, json.dumps(order)]
    read_end, write_end = os.pipe()
    try:
        # As its standard output, since a shell closes the input of what it puts in the background.
        actions = [
            (os.POSIX_SPAWN_DUP2, read_end, 1),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ]
        pid = os.posix_spawn(
            command[0], command, os.environ, file_actions=actions, setpgroup=0, setsigmask=()
        )
    finally:
        os.close(read_end)
    return pid, write_end
