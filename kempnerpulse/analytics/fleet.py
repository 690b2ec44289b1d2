"""The health of each node: whether it profiles its jobs, delivers them, and has sound GPUs."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from kempnerpulse.archive.store.cluster_now import jobs_now
from kempnerpulse.archive.store.node_files import known_nodes, read_jobs, read_spool
from kempnerpulse.core.slurm_syntax import expand_hostlist
from kempnerpulse.sources.slurm.client import SlurmUnavailable
from kempnerpulse.sources.slurm.running_jobs import query_running_jobs

from .workload import Workload

Status = Literal["silent", "stuck", "sick-gpu", "gaps", "ok"]  # The worst first.

_SEALING_SECONDS = 30  # After a job's end, and before its node is expected to have delivered.
_LEAST_COVERAGE = 0.8
_SERIOUS = ("WARN", "CRIT")


@dataclass
class NodeHealth:
    """One node over a period, and now."""

    cluster: str
    node: str
    runs: int = 0  # Those that ended, and should have a profile.
    profiled_runs: int = 0
    covered_seconds: float = 0.0
    run_seconds: float = 0.0  # Of the runs whose coverage is known. One without a profile has none.
    last_heard: float | None = None  # In Unix seconds, as is the next.
    last_missed: float | None = None  # The end of its latest run without a profile.
    silent_jobs: list[str] = field(default_factory=list)  # They run there now, without fresh data.
    kept_runs: int | None = None
    spool_cause: str | None = None
    release: str | None = None
    sick_gpus: dict[str, str] = field(default_factory=dict)  # The worst status, by UUID.

    @property
    def coverage_fraction(self) -> float | None:
        """The share of its jobs' time that samples cover."""
        return self.covered_seconds / self.run_seconds if self.run_seconds else None

    @property
    def has_missed_a_job(self) -> bool:
        """True if a job has ended there without a profile since it was last heard from."""
        return self.last_missed is not None and self.last_missed > (self.last_heard or 0)

    @property
    def has_gaps(self) -> bool:
        """True if samples cover too little of its jobs' time."""
        return self.coverage_fraction is not None and self.coverage_fraction < _LEAST_COVERAGE

    @property
    def status(self) -> Status:
        """Its worst problem."""
        problems: dict[Status, object] = {
            "silent": self.has_missed_a_job or self.silent_jobs,
            "stuck": self.kept_runs,
            "sick-gpu": self.sick_gpus,
            "gaps": self.has_gaps,
        }
        return next((status for status, holds in problems.items() if holds), "ok")

    def hear(self, unix_seconds: float) -> None:
        """Note a time at which it certainly reached the store."""
        self.last_heard = max(self.last_heard or 0, unix_seconds)

    def note_gpu(self, uuid: str, status: str) -> None:
        """Note a GPU's serious status. CRIT is never replaced by WARN."""
        self.sick_gpus[uuid] = min(status, self.sick_gpus.get(uuid, status))


_Find = Callable[[str, str], NodeHealth]


def node_health(workload: Workload) -> list[NodeHealth]:
    """Every node that ran one of the workload's jobs or has written to the store."""
    nodes: dict[tuple[str, str], NodeHealth] = {}

    def find(cluster: str, node: str) -> NodeHealth:
        return nodes.setdefault((cluster, node), NodeHealth(cluster, node))

    _add_runs(workload, find)
    _add_sick_gpus(workload, find)
    _add_running_jobs(workload, find)
    store = workload.ledger.store
    if not any(workload.selection.filters.values()):
        for cluster, node in known_nodes(store):
            find(cluster, node)
    for health in nodes.values():
        jobs = read_jobs(store, health.cluster, health.node)
        spool = read_spool(store, health.cluster, health.node)
        for file in sorted(filter(None, (jobs, spool)), key=lambda f: f["written_unix_seconds"]):
            health.release = file["release"]
            health.hear(file["written_unix_seconds"])
        if spool:
            health.kept_runs = spool["kept_runs"]
            health.spool_cause = spool["cause"]
    return [nodes[key] for key in sorted(nodes)]


def _add_runs(workload: Workload, find: _Find) -> None:
    """Count the runs since each cluster's first profile, before which kpulse was not installed."""
    query = f"""
        WITH installed AS (
            SELECT cluster, min(begins) AS since FROM runs WHERE profile.source = 'hooks' GROUP BY 1
        )
        SELECT cluster, "partition", node_list, file IS NOT NULL, complete, profile.node_coverage,
            count(*), sum(elapsed_seconds), max(stops)
        FROM {workload.runs} LEFT JOIN installed USING (cluster)
        WHERE coalesce(profile.source, 'hooks') = 'hooks' AND cluster IS NOT NULL
            AND state NOT IN ('RUNNING', 'SUSPENDED', 'PENDING', 'RESIZING')
            AND (file IS NOT NULL OR (elapsed_seconds > 0 AND stops < $sealed
                AND begins >= coalesce(since, $first_job)))
        GROUP BY ALL"""
    # A cluster without any profile is judged on its last day, so that it does not pass as healthy.
    now = time.time()
    result = workload.execute(query, sealed=now - _SEALING_SECONDS, first_job=now - 86400)
    while rows := result.fetchmany(4096):
        for cluster, partition, nodes, has_file, complete, coverage, runs, seconds, stops in rows:
            if not has_file and not workload.settings.sampler.covers(partition):
                continue
            fractions = {one["node"]: one["fraction"] for one in coverage or ()}
            for node in expand_hostlist(nodes or ""):
                # A record of the first release does not say which of its nodes reported.
                if has_file and coverage is None and not complete:
                    continue
                reported = has_file and (coverage is None or node in fractions)
                fraction = fractions.get(node) if reported else 0.0
                _count(find(cluster, node), reported, fraction, runs, seconds, stops)


def _count(
    health: NodeHealth,
    reported: bool,
    fraction: float | None,
    runs: int,
    seconds: float,
    end: float,
) -> None:
    health.runs += runs
    if reported:
        health.profiled_runs += runs
        health.hear(end)
    else:
        health.last_missed = max(health.last_missed or 0, end)
    if fraction is not None:
        health.run_seconds += seconds
        health.covered_seconds += fraction * seconds


def _add_sick_gpus(workload: Workload, find: _Find) -> None:
    statuses = f"""(
        FROM (SELECT cluster, unnest(gpu_health, recursive := true) FROM {workload.runs}
            WHERE profile.source = 'hooks')
        WHERE status IN {_SERIOUS})"""
    keys = ["cluster", "node", "uuid", "status"]
    for cluster, node, uuid, status, _ in workload.aggregate(statuses, keys, ["count(*)"]):
        find(cluster, node).note_gpu(uuid, status)


def _add_running_jobs(workload: Workload, find: _Find) -> None:
    """Add what the running jobs show, if this machine has a controller to ask."""
    sampler = workload.settings.sampler
    running = []
    with suppress(SlurmUnavailable):
        running = query_running_jobs() if sampler.live_interval_seconds else []
    filters = workload.selection.filters
    first_update_seconds = 2 * sampler.live_interval_seconds + 3 * sampler.interval_seconds + 5
    expected = [
        job
        for job in running
        if sampler.covers(job.partition)
        and job.elapsed_seconds > first_update_seconds
        and job.matches({name: filters[name] for name in filters if hasattr(job, name)})
    ]
    heard = set()
    for now in jobs_now(workload.ledger.store, expected):
        for node in now.job.nodes:
            health = find(now.job.cluster, node)
            if run := now.fresh.get(node):
                heard.add(node)
                for gpu in run["sick_gpus"]:
                    health.note_gpu(gpu["uuid"], gpu["status"])
            else:
                health.silent_jobs.append(now.job.id)
    for node in heard:  # Its other jobs have asked not to be sampled, or have lost their sampler.
        find(expected[0].cluster, node).silent_jobs.clear()
