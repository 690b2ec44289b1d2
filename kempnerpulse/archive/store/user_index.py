"""Each user's runs, found without the ledger.

users/UID/own/latest                a link to the run that ended last
users/UID/own/NAME/START@RAWID.id   a link to each run of a job name; NAME is its checksum
users/UID/own/jobs/                 on a private site, links laid out like the store's jobs/

On a private site users/UID is closed to others. Nothing changes in it after own/ is made, so its
times, which anyone can see, say nothing of later jobs.
"""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from pathlib import Path

from kempnerpulse.core.job import Job

from .atomic import open_to_owner
from .paths import Store


def remember(store: Store, job: Job, path: Path, private: bool) -> None:
    """An index is a convenience, so its failure never keeps a job file from the store."""
    if job["uid"] is None:
        return
    with suppress(OSError):
        home = make_user_directory(store, job["uid"], private)
        if private:
            own = Store(home)
            (link := own.jobs / path.relative_to(store.jobs)).parent.mkdir(
                parents=True, exist_ok=True
            )
            _point(link, path)
            own.link(job, link)
        _point(home / "latest", path)
        if job["name"]:
            (folder := home / _checksum(job["name"])).mkdir(exist_ok=True)
            _point(folder / f"{int(job['start_unix_seconds']):012d}@{job['raw_id']}.id", path)


def latest_file(store: Store, uid: int) -> Path | None:
    link = store.user_directory(uid) / "latest"
    return link.resolve() if os.path.exists(link) else None


def files_of_same_name(store: Store, uid: int | None, name: str | None, most: int) -> list[Path]:
    """The latest runs under this job's name, or under another with the same checksum."""
    if uid is not None and name:
        with suppress(OSError):
            folder = store.user_directory(uid) / _checksum(name)
            names = sorted(name for name in os.listdir(folder) if name.endswith(".id"))
            return [folder / name for name in names[-most:]]
    return []


def make_user_directory(store: Store, uid: int, private: bool) -> Path:
    gate = (directory := store.user_directory(uid)).parent
    gate.parent.mkdir(0o751 if private else 0o755, exist_ok=True)
    if not directory.exists():
        gate.mkdir(0o750 if private else 0o755, exist_ok=True)
        if private:
            open_to_owner(gate, uid)
        directory.mkdir(exist_ok=True)
    return directory


def _checksum(name: str) -> str:
    return f"{zlib.crc32(name.encode(errors='replace')):08x}"


def _point(link: Path, target: Path) -> None:
    temporary = link.with_name(f".{os.urandom(8).hex()}.tmp")
    temporary.symlink_to(os.path.relpath(target, link.parent))
    temporary.rename(link)
