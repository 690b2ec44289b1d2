"""Starts a recorder. Nothing ever waits for one, so it can delay no sample, epilog or seal."""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple

from kempnerpulse.core.config import StackSettings
from kempnerpulse.sampler.lifeline import spawn_with_lifeline, start_apart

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
    spawn_with_lifeline(_prepared(order))


def start_for_command(order: Order) -> int:
    """Start a recorder that ends once the returned descriptor is closed."""
    return start_apart(_prepared(order))


def _prepared(order: Order) -> list[str]:
    """The recorder's command, once its file has been made."""
    # Made here, since a recorder that is slow to start could make it after the run has gone.
    os.close(os.open(order.path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    return [sys.executable, "-I", "-m", _RECORDER, json.dumps(order)]
