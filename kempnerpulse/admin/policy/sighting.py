"""A running job as a pass sees it: its samples, its log, and what the policies make of both."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kempnerpulse.archive.store.cluster_now import JobNow, jobs_now
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.policy_log import VERSION, Action, Logged, RunLog
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.slurm.running_jobs import RunningJob

from .decide import Candidate, Decision, Taken, decide, evidence


class Sighting(NamedTuple):
    """A job that has been idle for long enough to be warned."""

    job: RunningJob
    log: RunLog
    decision: Decision
    action: Action  # What the log gets if the decision has a step.
    sampled_until: dict[str, float]  # By node.


def sightings(
    jobs: Iterable[RunningJob], settings: Settings, problems: list[str]
) -> Iterator[Sighting]:
    """Those of the jobs that a policy finds idle. One whose log is unreadable joins `problems`."""
    store = Store(settings.store_path)
    for now in jobs_now(store, jobs):
        job = now.job
        candidate = _candidate(now)
        # Most jobs end here, so that only the logs of idle ones are read.
        if job.uid is None or not decide(settings.policy, candidate, [], time.time()):
            continue
        try:
            log = RunLog(
                store, job.uid, job.cluster, job.raw_id, job.restart_count, job.start_unix_seconds
            )
        except (KpulseError, OSError) as error:
            problems.append(f"Job {job.id} is left alone: {error}")
            continue
        if decision := decide(settings.policy, candidate, [*map(_taken, log.entries)], time.time()):
            action = _action(now, job.uid, decision, candidate, settings)
            sampled_until = {node: run["recent"]["until"] for node, run in now.fresh.items()}
            yield Sighting(job, log, decision, action, sampled_until)


def _taken(logged: Logged) -> Taken:
    action = logged.action
    return Taken(
        step=action["step"],
        status=logged.status,
        finding=action["finding"],
        unix_seconds=action["unix_seconds"],
        sampled_until=action["sampled_until_unix_seconds"],
        suspended_seconds=action["suspended_seconds"],
        cancel_unix_seconds=action["cancel_unix_seconds"],
        may_keep=action["may_keep"],
    )


def _candidate(now: JobNow) -> Candidate:
    job = now.job
    return Candidate(
        user=job.user,
        account=job.account,
        partition=job.partition,
        qos=job.qos,
        reservation=job.reservation,
        name=job.name,
        is_running=job.state == "RUNNING",
        is_heterogeneous=job.is_heterogeneous,
        is_batch=job.is_batch,
        asks_to_be_kept=job.asks_to_be_kept,
        suspended_seconds=job.suspended_seconds,
        gpus=job.gpus or 0,
        nodes=now.all_nodes,
    )


def _action(
    now: JobNow, uid: int, decision: Decision, candidate: Candidate, settings: Settings
) -> Action:
    job = now.job
    return Action(
        format_version=VERSION,
        unix_seconds=time.time(),
        step=decision.step or "warn",
        finding=decision.policy.finding,
        id=job.id,
        raw_id=job.raw_id,
        cluster=job.cluster,
        restart_count=job.restart_count,
        start_unix_seconds=job.start_unix_seconds,
        name=job.name,
        user=job.user,
        uid=uid,
        account=job.account,
        gpus=sum(run["recent"]["gpus"] for run in now.fresh.values()),
        evidence=evidence(decision, candidate),
        idle_seconds=decision.idle_seconds,
        sampled_until_unix_seconds=decision.spell.until,
        suspended_seconds=job.suspended_seconds,
        cancel_unix_seconds=decision.cancel_unix_seconds,
        may_keep=decision.policy.allow_keep,
        recipient=settings.mail.address_of(job.user),
        simulated=any(run["simulated"] for run in now.fresh.values()),
    )
