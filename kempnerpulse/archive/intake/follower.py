"""The process that keeps the live report of a `kpulse run` up to date.

It is not a thread of the sampler, which would wait for its arithmetic and for a store that hangs.
Its standard output is a pipe, whose end tells it that the command has its job file or has died.
"""

from __future__ import annotations

import json
import os
import select
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.live import LiveRun
from kempnerpulse.archive.store.live_commands import LiveCommand, command_file, write_command
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.job import Job
from kempnerpulse.sampler.lifeline import start_apart
from kempnerpulse.summary.model import VERSION, Part

_FIRST_SECONDS = 4.0  # Briefer commands never pay for a summary. Later pauses double.
_PATIENCE_SECONDS = 120.0


class Order(NamedTuple):
    """What to follow."""

    job: Job
    pid: int
    journal: str
    address: str  # Of the sampler's socket.
    site: tuple[str | None, str | None]  # The values of --config and --store.


def start_follower(order: Order) -> int:
    """Start one. It ends once the returned descriptor is closed."""
    return start_apart([sys.executable, "-P", "-m", __name__, json.dumps(order)])


def _follow(order: Order) -> None:
    settings = load_settings(*order.site)
    store = Store.writable(settings)
    writer = store.writer_settings(settings)
    path = command_file(store, order.job, order.pid)
    interval_seconds = settings.sampler.live_interval_seconds

    def publish(job: Job, part: Part | None) -> None:
        stale_after = time.time() + interval_seconds + _PATIENCE_SECONDS
        command = LiveCommand(
            format_version=VERSION, job=job, part=part, stale_after_unix_seconds=stale_after
        )
        with suppress(OSError), as_service_account(writer):
            write_command(path, command, writer.private)

    if select.select([1], [], [], 0)[0]:
        return
    publish(order.job, None)
    pause_seconds = min(_FIRST_SECONDS, interval_seconds)
    summary = None
    while not select.select([1], [], [], pause_seconds)[0]:
        from kempnerpulse.archive.node.energy_so_far import finding_and_energy, tell_energy
        from kempnerpulse.archive.node.live_summary import LiveSummary

        pause_seconds = min(2 * pause_seconds, interval_seconds)
        try:
            summary = summary or LiveSummary(order.journal, settings, reserved=False)
            job, part = summary.catch_up()
            tell_energy(order.address, finding_and_energy(LiveRun(job, [part]), settings)[1])
        except Exception:  # The command has not begun yet, or has just ended.
            summary = None
        else:
            publish(job, part)
    with as_service_account(writer):
        path.unlink(missing_ok=True)
        path.parent.rmdir()


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.nice(10)
    _follow(Order(*json.loads(sys.argv[1])))
