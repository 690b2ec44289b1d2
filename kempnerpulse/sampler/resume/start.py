"""Whether and how a sampler that was started again takes over a run."""

from __future__ import annotations

import os
from typing import NamedTuple

from kempnerpulse.core.log import Log
from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.sources.host.cgroup import JobCgroup

from .earlier import Earlier
from .journal import ResumedJournal


class Resumed(NamedTuple):
    """A run's journal, open for more, and what it held."""

    journal: ResumedJournal
    earlier: Earlier


def resume(run: SpooledRun, cgroup: JobCgroup, began_at: float, log: Log) -> Resumed | None:
    """Take over the journal and note the outage. None if there is nothing left to sample."""
    with open(os.open(run.journal, os.O_RDONLY | os.O_CREAT, 0o600), "rb") as file:
        earlier = Earlier(file, began_at)
    cgroup.refresh()
    # Slurm removes the cgroup before any epilog runs, and one of those may reset the GPUs.
    job_has_left = earlier.saw_job and not cgroup.present
    # Asked after the cgroup was sought, since a later run's has the same name.
    if earlier.finished or job_has_left or run.over() or run.superseded():
        return None
    journal = ResumedJournal(run.journal, log, earlier)
    journal.note_outage(cgroup.steps)
    return Resumed(journal, earlier)
