"""Recovers runs whose epilog never came, and removes what killed processes leave on a node.

recovered/KEY  in the spool says that a run was sealed without its epilog, which may still come
"""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from kempnerpulse.client.channel import job_address
from kempnerpulse.client.meter import energy_file
from kempnerpulse.sampler.launch import forget_launch
from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.sources.slurm.client import UNSETTLED_STATES, SlurmUnavailable, query_queue

_EPILOG_SECONDS = 5.0  # How long after a sampler's end its epilog counts as missing.
_DAY_SECONDS = 86400.0
_HOLDING_STATES = UNSETTLED_STATES | {"SUSPENDED", "STOPPED", "RESIZING"}


def may_have_missed_epilog(run: SpooledRun, thorough: bool) -> bool:
    """Whether to ask the controller if this run has ended.

    Asking about every run after every job would be a burden on it, so only a `thorough` sealer
    does.
    """
    if run.over():
        return False
    if thorough or run.rebooted():
        return True
    quiet = abs(time.time() - run.last_written()) > _EPILOG_SECONDS
    return quiet and os.path.exists(run.journal) and not run.sampling()


def has_ended(run: SpooledRun) -> bool:
    """Whether the job has left this node, by a reboot or by the controller's word.

    A dead sampler does not show that: its job may run on, and end with an epilog.
    """
    if run.rebooted():
        return True
    try:
        entries = query_queue(run.raw_id, timeout_seconds=10)
    except SlurmUnavailable:
        return time.time() - run.last_written() > _DAY_SECONDS and not run.sampling()
    return not any(
        entry.raw_id == run.raw_id
        # A requeued job has the next run's count while this one's epilogs still run.
        and (str(entry.restart_count) == run.restarts or entry.state == "COMPLETING")
        and entry.state in _HOLDING_STATES
        for entry in entries
    )


def end_without_epilog(run: SpooledRun) -> None:
    """Mark a run as ended at its last sample, as its epilog would have."""
    end_unix_seconds = run.last_written()
    with suppress(OSError):
        directory = Path(run.spool, "recovered")
        directory.mkdir(exist_ok=True)
        (directory / run.key).touch()
    with suppress(FileExistsError):
        Path(run.end).touch(0o600, exist_ok=False)
        os.utime(run.end, (end_unix_seconds, end_unix_seconds))


def is_late_epilog(run: SpooledRun) -> bool:
    """Whether this is the epilog of a run that was already sealed without it.

    It removes the record of that, so it is true only once. After a requeue, an epilog has the next
    run's restart count, so both counts are tried.
    """
    if not os.path.exists(run.start) and run.restarts.isdigit():
        for restarts in (int(run.restarts), int(run.restarts) - 1):
            with suppress(FileNotFoundError):
                os.unlink(f"{run.spool}/recovered/{run.raw_id}.{restarts}")
                return True
    return False


def remove_dead_socket(raw_id: str, node: str) -> None:
    """Remove a job's annotation socket, unless the job's next run is listening there by now."""
    address = job_address(raw_id, node)
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(address)
        except ConnectionRefusedError:
            os.unlink(address)
            os.unlink(energy_file(address))


def remove_leftovers(spool: str) -> None:
    """Finish the removals that a killed sealer began, and remove markers that are a day old."""
    for run in SpooledRun.having(spool, ".done"):
        if os.path.exists(run.end):  # A repeated epilog.
            os.unlink(run.end)
        run.remove()
    for run in SpooledRun.having(spool, ".launch"):
        if not os.path.exists(run.start):  # The first release's sealer does not know this file.
            forget_launch(run)
    root = Path(spool)
    for path in (*root.glob("recovered/*"), *root.glob("*.ending"), *root.glob("*.launching")):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _DAY_SECONDS:
                path.unlink()
