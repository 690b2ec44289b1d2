"""Links in each user directory, by which that user's runs are found without the ledger.

users/UID/own/latest                a link to the run that ended last
users/UID/own/NAME/START@RAWID.id   a link to each run of a kind of task; NAME is its checksum
users/UID/own/policy/               what policies did to the user's jobs: see policy_log.py
users/UID/own/jobs/                 on a private site, links laid out like the store's jobs/

On a private site users/UID is closed to others. Nothing changes in it after own/ is made, so its
times, which anyone can see, say nothing of later jobs.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kempnerpulse.core.job import Job
from kempnerpulse.core.tasks import task_of

from .atomic import open_to_owner
from .paths import Store


def index_run(
    store: Store, job: Job, path: Path, private: bool, patterns: Sequence[str] = ()
) -> None:
    """Link a job file from its owner's user directory.

    The index is only a convenience, so a failure here is ignored and the job file stays.
    """
    if job["uid"] is None:
        return
    with suppress(OSError):
        directory = make_user_directory(store, job["uid"], private)
        if private:
            own = Store(directory)
            link = own.jobs / path.relative_to(store.jobs)
            link.parent.mkdir(parents=True, exist_ok=True)
            _replace_link(link, path)
            own.link(job, link)
        _replace_link(directory / "latest", path)
        if task := task_of(job["name"], job.get("rule"), patterns).name:
            by_name = directory / _checksum(task)
            by_name.mkdir(exist_ok=True)
            _replace_link(
                by_name / f"{int(job['start_unix_seconds']):012d}@{job['raw_id']}.id", path
            )


def latest_file(store: Store, uid: int) -> Path | None:
    """The job file of the user's run that ended last, if there is one."""
    link = store.user_directory(uid) / "latest"
    return link.resolve() if os.path.exists(link) else None


def files_of_same_name(store: Store, uid: int | None, name: str | None) -> Iterator[Path]:
    """The job files of the user's runs of this kind of task, on any cluster, the latest first.

    Others with the same checksum are among them. The first release linked runs by their whole name.
    """
    if uid is not None and name:
        with suppress(OSError):
            by_name = store.user_directory(uid) / _checksum(name)
            links = (link for link in os.listdir(by_name) if link.endswith(".id"))
            yield from ((by_name / link).resolve() for link in sorted(links, reverse=True))


def make_user_directory(store: Store, uid: int, private: bool) -> Path:
    """Make a user directory if it is missing, and return it."""
    directory = store.user_directory(uid)
    parent = directory.parent  # users/UID, whose permissions guard all that is below it.
    parent.parent.mkdir(0o751 if private else 0o755, exist_ok=True)
    if not directory.exists():
        parent.mkdir(0o750 if private else 0o755, exist_ok=True)
        if private:
            open_to_owner(parent, uid)
        directory.mkdir(exist_ok=True)
    return directory


def _checksum(name: str) -> str:
    return f"{zlib.crc32(name.encode(errors='replace')):08x}"


def _replace_link(link: Path, target: Path) -> None:
    temporary = link.with_name(f".{os.urandom(8).hex()}.tmp")
    temporary.symlink_to(os.path.relpath(target, link.parent))
    temporary.rename(link)
