"""Takes one ended run from the spool to the store. Every step can be repeated after a kill."""

from __future__ import annotations

import io
import json
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job, cpus_on_node, job_from_environment
from kempnerpulse.core.log import node_log
from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.core.trust import require_trusted
from kempnerpulse.sampler.journal import EVENTS, JournalReader
from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.sources.slurm.client import (
    UNSETTLED_STATES,
    NoSlurm,
    QueueEntry,
    SlurmUnavailable,
)
from kempnerpulse.sources.slurm.gres import allocated_names

_SETTLE_PATIENCE_SECONDS = 240.0  # The controller forgets a job after 300, unless told otherwise.
_STEPS_PATIENCE_SECONDS = 10.0  # Accounting usually has a job's end within a second.


class StillCompleting(Exception):
    """Slurm has not yet decided the job's state, or does not answer."""


class EndedRun(NamedTuple):
    """What one node knows of an ended run. The counts are those of this node alone."""

    job: Job
    node: str
    cpus: int | None
    gpus: int


def read_ended_run(run: SpooledRun) -> EndedRun | None:
    """A run's facts from its epilog, else from its journal. None if neither names a job."""
    env = run.epilog_environment()
    start, end = run.span()
    if env.get("SLURM_JOB_ID"):
        job = job_from_environment(env, start, end)
        node = hostname_in(env)
        cpus = cpus_on_node(env, [*job["nodes"], node].index(node))
        ended = EndedRun(job, node, cpus, len(set(allocated_names(env))))
    elif declared := _from_journal(run):
        ended = declared
        end = max(start, end)
        ended.job["end_unix_seconds"] = end
        ended.job["elapsed_seconds"] = end - start
    else:
        return None
    if ended.node not in ended.job["nodes"]:
        ended.job["nodes"].append(ended.node)
    return ended


def _from_journal(run: SpooledRun) -> EndedRun | None:
    if os.path.exists(run.journal):
        with open(run.journal, "rb") as journal:
            for stream, payload in JournalReader(journal):
                if stream == EVENTS and (event := json.loads(payload))["kind"] == "run":
                    return EndedRun(event["job"], event["node"], event["cpus"], event["gpus"])
    return None


def site_store(settings: Settings) -> Store:
    """The configured store, once it is known to exist and to be safe to write to.

    A node never makes the store: under a missing mount, it would make it on its own disk.
    """
    if settings.store is None:
        raise KpulseError("the configuration names no store")
    with as_service_account(settings):
        if os.stat(settings.store).st_mode & stat.S_IWOTH:
            raise KpulseError(f"every user may write to the store {settings.store} (chmod o-w)")
    if not settings.user:
        require_trusted(settings.store, "store")
    return Store(settings.store)


def deliver(run: SpooledRun, ended: EndedRun, settings: Settings) -> Path | None:
    """Seal this node's part into the store. If it was the last, merge and return the job file."""
    store = site_store(settings)
    # Imported here, so that a sealer with nothing to seal never loads h5py.
    from kempnerpulse.archive.jobfile.write import seal
    from kempnerpulse.summary.node import NodeFacts

    from .pending_parts import PendingParts
    from .slurm_records import StepsOnTheirWay

    job = ended.job
    node = ended.node
    facts = NodeFacts(
        node, job["start_unix_seconds"], job["end_unix_seconds"], ended.cpus, ended.gpus
    )
    pending = PendingParts.of(store, job)
    with as_service_account(settings):
        leftover = pending.claim(f"{node}-stale") if pending.left_by_earlier_run(job) else None
    if leftover:
        leftover.finish(settings, lambda _: None)

    has_journal = os.path.exists(run.journal)
    with (
        open(run.journal, "rb") if has_journal else io.BytesIO() as journal,
        as_service_account(settings),
    ):
        # A sealer that was killed after it had claimed the parts goes on from there.
        claimed: PendingParts | None = pending.claimed_by(node)
        if claimed and not claimed.path.exists():
            pending.make_parent(settings.private)
            if not pending.part(node).exists():
                seal(journal, job, facts, pending.part(node))
            claimed = pending.claim(node) if pending.has_all(job) else None
    if not claimed:
        return None
    epilog_unix_seconds = run.times()[1]
    may_wait = 0 <= time.time() - epilog_unix_seconds < _STEPS_PATIENCE_SECONDS
    try:
        return claimed.finish(
            settings, lambda job: _settled_entry(job, epilog_unix_seconds), may_wait
        )
    except StepsOnTheirWay:
        raise StillCompleting from None


def _settled_entry(job: Job, epilog_unix_seconds: float) -> QueueEntry | None:
    """The controller's entry for a run. Raises StillCompleting while that is worth waiting for."""
    from .pending_parts import ask_controller

    may_wait = 0 <= time.time() - epilog_unix_seconds < _SETTLE_PATIENCE_SECONDS
    job = job.copy()  # The clock may have been stepped since the job began.
    job["end_unix_seconds"] = max(job["end_unix_seconds"], epilog_unix_seconds)
    try:
        entry = ask_controller(job)
    except SlurmUnavailable as error:
        if may_wait and not isinstance(error, NoSlurm):
            raise StillCompleting from None
        node_log(f"job {job['raw_id']}")(f"name and state stay unknown: {error}")
        return None
    same_run = entry and entry.restart_count == job["restart_count"]
    if entry and same_run and entry.state in UNSETTLED_STATES - {"RUNNING"} and may_wait:
        raise StillCompleting
    return entry
