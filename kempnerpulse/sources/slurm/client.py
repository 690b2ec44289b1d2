"""What most callers need of this package: the queue, Slurm's commands and their errors."""

from __future__ import annotations

from .controller import connect
from .process import NoSlurm, SlurmUnavailable, run_slurm
from .queue_entry import UNSETTLED_STATES, QueueEntry

__all__ = [
    "UNSETTLED_STATES",
    "NoSlurm",
    "QueueEntry",
    "SlurmUnavailable",
    "query_queue",
    "run_slurm",
]


def query_queue(job_id: str, timeout_seconds: float = 20) -> list[QueueEntry]:
    """The controller's entries for an id: several for an array, none once it has forgotten."""
    return connect().queue(job_id, timeout_seconds)
