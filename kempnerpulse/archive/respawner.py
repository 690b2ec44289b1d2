"""Starts dead samplers again: `python -I -m kempnerpulse.archive.respawner SPOOL`.

The node's watcher (`watcher.sh`) runs it. It never touches the store, the driver or Slurm.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from kempnerpulse.core.log import Log, node_log
from kempnerpulse.core.trust import require_trusted
from kempnerpulse.sampler.gaps import note_stop
from kempnerpulse.sampler.guard import FULL, SWITCHED_OFF
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sampler.launch import forget_launch, read_launch, write_launch
from kempnerpulse.sampler.spool import SpooledRun, disk_is_full, switched_off

if TYPE_CHECKING:
    from kempnerpulse.sampler.launch import Launch

MOST_RESPAWNS = 5
_CLAIM_PATIENCE_SECONDS = 30.0


def respawn_dead(spool: str) -> None:
    """Start a sampler for each run whose own has died, and wait until they have claimed them."""
    starting: dict[int, SpooledRun] = {}
    for run in SpooledRun.having(spool, ".launch"):
        log = node_log(f"job {run.raw_id}")
        try:
            if pid := _respawn(run, log):
                starting[pid] = run
        except OSError as error:
            log(f"its sampler cannot be started again: {error}")
    # Until then they look dead, and the watcher would use up their attempts.
    give_up_at = time.monotonic() + _CLAIM_PATIENCE_SECONDS
    for pid, run in starting.items():
        while not (run.sampling() or os.waitpid(pid, os.WNOHANG)[0]):
            if time.monotonic() > give_up_at:
                return
            time.sleep(0.05)


def _respawn(run: SpooledRun, log: Log) -> int | None:
    """The pid of the run's new sampler, or None if it needs none or may have none."""
    # In this order, since a sampler that leaves on purpose removes the record before its lock.
    if run.sampling():
        return None
    launch = read_launch(run)
    if launch is None or run.over() or run.rebooted() or run.superseded():
        forget_launch(run)
        return None
    if cause := _why_not(run, launch):
        forget_launch(run)
        log(f"sampling stopped: {cause}")
        with suppress(FileNotFoundError), closing(Journal(run.journal, log, new=False)) as journal:
            note_stop(journal, cause)
        return None
    launch["respawns"] += 1
    write_launch(run, launch)
    log(f"its sampler died, and is started again ({launch['respawns']} of {MOST_RESPAWNS} times)")
    return _spawn(launch)


def _why_not(run: SpooledRun, launch: Launch) -> str | None:
    """Why a running job gets no further sampler, or None if it does."""
    if switched_off(run.spool):
        return SWITCHED_OFF
    if disk_is_full(run.spool):
        return FULL
    if launch["respawns"] >= MOST_RESPAWNS:
        return f"the sampler died {launch['respawns'] + 1} times, and was not started again"
    return None


def _spawn(launch: Launch) -> int:
    """Start a sampler as the first was, whatever the watcher inherited from its own starter."""
    with suppress(OSError):
        os.sched_setaffinity(0, launch["cpus"])
    with suppress(OSError):
        os.sched_setscheduler(0, launch["policy"], os.sched_param(0))
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, launch["nice"])
    command = launch["command"]
    return os.posix_spawn(command[0], command, launch["environment"], setpgroup=0, setsigmask=())


def main() -> None:
    """Look at every run once, as the watcher asks."""
    (spool,) = sys.argv[1:]
    require_trusted(spool, "spool")
    respawn_dead(spool)


if __name__ == "__main__":
    main()
