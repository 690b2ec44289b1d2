"""One look at the running jobs: one question to the controller, and one file for each node."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from kempnerpulse.archive.store.cluster_now import JobNow, jobs_now, own_jobs_now
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.maths import most, ratio
from kempnerpulse.ledger.pricing.tariff import Place, tariff_of
from kempnerpulse.reports.worth import CORE_HOURS_PER_GPU_HOUR
from kempnerpulse.sources.slurm.running_jobs import RunningJob, query_running_jobs
from kempnerpulse.summary.recent_model import idle_spell

from .model import GroupRow, JobRow, Top
from .use import Use

GROUPINGS = ("node", "user", "account")
# Nodes cannot tell a suspension from idleness, so their finding does not hold after a long one.
_LONG_SUSPENSION_FRACTION = 0.05


def sees_only_own_jobs(settings: Settings) -> bool:
    """True if the site is private, and the caller is not one of its admins."""
    store = Store(settings.store_path)
    may_list = os.access(store.now, os.R_OK) or os.access(store.jobs, os.R_OK)
    return store.hides_others() or (settings.private and not may_list and os.geteuid() != 0)


def look_at_cluster(
    settings: Settings, filters: Mapping[str, Sequence[str]], by: str | None = None
) -> Top:
    """The running jobs that pass the filters, and with `by` their groups."""
    store = Store(settings.store_path)
    store.require()
    running = query_running_jobs()
    if filters.get("gpu_model"):
        running = _with_gpu_models(running, store)
    if filters := {name: values for name, values in filters.items() if values}:
        running = [job for job in running if job.matches(filters)]
    if sees_only_own_jobs(settings):
        jobs = own_jobs_now(store, [job for job in running if job.uid == os.geteuid()])
    else:
        jobs = jobs_now(store, running)
    partitions = {job.partition for job in running}
    factors = {partition: tariff_of(settings).factors(Place(partition)) for partition in partitions}
    rows = []
    total = Use()
    groups: defaultdict[str, Use] = defaultdict(Use)
    for now in jobs:
        use = _use(now, now.job.nodes, factors[now.job.partition])
        rows.append(_row(now, use))
        total.add(use)
        if by == "node":
            for node in now.job.nodes:
                groups[node].add(_use(now, [node], factors[now.job.partition]))
        elif by:
            groups[getattr(now.job, by) or "unknown"].add(use)
    rows.sort(key=_rank)
    group_rows = [(name, use.row()) for name, use in sorted(groups.items())]
    return Top(rows, by, sorted(group_rows, key=lambda group: _rank(group[1])), total.row())


def _with_gpu_models(jobs: list[RunningJob], store: Store) -> list[RunningJob]:
    """The jobs, with the model of their nodes for those that asked for no type of GPU."""
    from kempnerpulse.ledger.node_gpus import GpuRun, NodeGpus

    known = NodeGpus.read(store.node_gpus) or NodeGpus()

    def model_of(job: RunningJob) -> str | None:
        nodes = ",".join(job.nodes)
        run = GpuRun(job.cluster, nodes, job.start_unix_seconds, time.time(), job.gpus, None)
        return job.gpu_model or known.model_of(run)

    return [job._replace(gpu_model=model_of(job)) for job in jobs]


def _use(now: JobNow, nodes: Sequence[str], factors: Factors) -> Use:
    """What a job holds and uses on these of its nodes."""
    job = now.job
    runs = [now.fresh[node] for node in nodes if node in now.fresh]
    is_seen = len(runs) == len(nodes)
    age_seconds = most(now.ages.get(node) for node in nodes)
    use = Use(jobs=1, jobs_without_data=int(not is_seen), age_seconds=age_seconds)
    for run in runs:
        use.add_node(run, ratio(job.memory_bytes, len(job.nodes)), factors)
    if job.state != "RUNNING":  # Its owner is not to blame, so it counts in no efficiency.
        use.seen_cpus = use.seen_gpus = 0
        use.used_cores = use.busy_gpus = 0.0
    if not is_seen:
        use.add_silent_node(may_have_gpus=bool(job.gpus))
    # Accounting need not count GPUs, but the nodes do.
    told_gpus = sum(run["recent"]["gpus"] for run in runs)
    if len(nodes) == len(job.nodes):
        use.cpus = job.cpus
        use.gpus = job.gpus or told_gpus
    else:  # The controller does not say how the job's totals are spread over its nodes.
        use.cpus = runs[0]["cpus"] if runs else None
        use.gpus = told_gpus if runs or not job.gpus else None
    return use


def _row(now: JobNow, use: Use) -> JobRow:
    job = now.job
    figures = use.row()
    nodes = now.all_nodes
    is_running = job.state == "RUNNING"
    knows_its_gpus = sum(node["gpus"] for node in nodes or ()) >= (job.gpus or 0)
    spell = idle_spell(nodes) if nodes and is_running and knows_its_gpus else None
    was_suspended = job.suspended_seconds > _LONG_SUSPENSION_FRACTION * job.elapsed_seconds
    first = now.fresh.get(job.nodes[0]) if nodes and is_running and not was_suspended else None
    return {
        "id": job.id,
        "user": job.user,
        "account": job.account,
        "gpus": use.gpus,
        "cpu_efficiency": figures["cpu_efficiency"],
        "gpu_busy_fraction": figures["gpu_busy_fraction"],
        "idle_seconds": None if spell is None else max(0.0, spell.seconds - job.suspended_seconds),
        "age_seconds": now.age_seconds,
        "data": now.data,
        "finding": first["finding"] if first else None,
        "name": job.name,
        "partition": job.partition,
        "qos": job.qos,
        "cluster": job.cluster,
        "state": job.state,
        "elapsed_seconds": job.elapsed_seconds,
        "nodes": len(job.nodes),
        "cpus": job.cpus,
        "memory_bytes": use.memory_bytes,
        "memory_efficiency": ratio(use.memory_bytes, job.memory_bytes) if nodes else None,
        "idle_cores": figures["idle_cores"],
        "idle_gpus": figures["idle_gpus"],
        "power_watts": figures["power_watts"],
        "measured_power_fraction": figures["measured_power_fraction"],
        "power_leaves_out": figures["power_leaves_out"],
        "simulated": use.simulated,
    }


def _rank(row: JobRow | GroupRow) -> float:
    """A sort key: the most wasteful first, and those of which nothing is known last."""
    if row["idle_gpus"] is None and row["idle_cores"] is None:
        return 1.0
    return -(row["idle_gpus"] or 0) * CORE_HOURS_PER_GPU_HOUR - (row["idle_cores"] or 0)
