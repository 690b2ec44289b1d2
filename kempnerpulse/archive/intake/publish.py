"""Publishing a run that a user recorded or imported themselves, with no hook involved."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import Job
from kempnerpulse.summary.node import NodeFacts


def own_files(job_id: str, settings: Settings) -> list[Path]:
    """The files of an id in the store that `publish_journals` writes to."""
    store = Store.writable(settings)
    with as_service_account(store.writer_settings(settings)):
        return store.find(job_id)


def publish_journals(scratch: Path, job: Job, settings: Settings, tag: str) -> Path:
    """Turn `scratch/NODE.journal`, one for each of the job's nodes, into a job file."""
    start, end = job["start_unix_seconds"], job["end_unix_seconds"]
    parts = [scratch / f"{node}.part" for node in job["nodes"]]
    for node, part in zip(job["nodes"], parts, strict=True):
        with open(scratch / f"{node}.journal", "rb") as journal:
            seal(journal, job, NodeFacts(node, start, end, job["cpus"], reserved=False), part)
    store = Store.writable(settings)
    writer = store.writer_settings(settings)
    if writer.user and os.geteuid() == 0:
        for path in (*parts, scratch):
            shutil.chown(path, writer.user)
    with as_service_account(writer):
        if writer.private:
            tag += store.prepare_private(job)
        return Parts(parts).publish(job, store, settings.private, tag, settings.tasks.patterns)
