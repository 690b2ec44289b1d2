"""The controller's running jobs, each joined to what its nodes say of it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from kempnerpulse.sources.slurm.running_jobs import RunningJob
from kempnerpulse.summary.recent_model import Recent

from .live import read_now
from .node_files import RunNow, read_jobs
from .paths import Store
from .running import CLOCK_SLACK_SECONDS

# partial: some of its nodes have fresh samples, and others have not.
DataState = Literal["fresh", "partial", "stale", "none"]


class JobNow(NamedTuple):
    """A running job, with the entries of those of its nodes whose samples are fresh."""

    job: RunningJob
    fresh: dict[str, RunNow]  # By node.
    data: DataState
    ages: dict[str, float]  # The seconds since each node's latest samples, whether fresh or not.

    @property
    def age_seconds(self) -> float | None:
        """The age of the latest samples, on the node where they are oldest."""
        return max(self.ages.values(), default=None)

    @property
    def all_nodes(self) -> list[Recent] | None:
        """What the job did lately on each node, or None unless every node has told."""
        return [run["recent"] for run in self.fresh.values()] if self.data == "fresh" else None


def jobs_now(store: Store, jobs: Iterable[RunningJob]) -> list[JobNow]:
    """The jobs as their nodes' files show them. Each file is read once."""
    runs_by_node: dict[str, Sequence[RunNow]] = {}

    def runs_on(cluster: str, node: str) -> Sequence[RunNow]:
        if node not in runs_by_node:
            file = read_jobs(store, cluster, node)
            runs_by_node[node] = file["runs"] if file else ()
        return runs_by_node[node]

    return [_joined(job, runs_on) for job in jobs]


def own_jobs_now(store: Store, jobs: Iterable[RunningJob]) -> list[JobNow]:
    """The caller's own jobs, from their live files, since a private site hides the nodes' files."""

    def joined(job: RunningJob) -> JobNow:
        runs_by_node = read_now(store, job.cluster, job.raw_id)
        return _joined(job, lambda _, node: runs_by_node.get(node, ()))

    return [joined(job) for job in jobs]


def _joined(job: RunningJob, runs_on: Callable[[str, str], Sequence[RunNow]]) -> JobNow:
    fresh = {}
    ages = {}
    for node in job.nodes:
        for run in runs_on(job.cluster, node):
            if run["raw_id"] == job.raw_id and _is_of(run, job):
                age_seconds = time.time() - run["recent"]["until"]
                ages[node] = max(0.0, age_seconds)
                # Samples from the future come from a wrong clock, and may be of any age.
                if -CLOCK_SLACK_SECONDS <= age_seconds <= run["fresh_seconds"]:
                    fresh[node] = run
    data: DataState = "stale" if ages else "none"
    if fresh:
        data = "fresh" if len(fresh) == len(job.nodes) else "partial"
    return JobNow(job, fresh, data, ages)


def _is_of(run: RunNow, job: RunningJob) -> bool:
    """False if the entry was left by the job's previous run, or by an earlier job with its id."""
    is_same_owner = run["uid"] in (None, job.uid)
    began_since = run["start_unix_seconds"] + CLOCK_SLACK_SECONDS >= job.start_unix_seconds
    return run["restart_count"] == job.restart_count and is_same_owner and began_since
