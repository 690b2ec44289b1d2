"""Where things lie in a store.

jobs/CLUSTER/THOUSAND/RAWID@START.h5   a run; THOUSAND is the id without its last three digits
jobs/CLUSTER/THOUSAND/123_7@START.id   a link to it, from its id in an array or a het job
meetings/                              parts of runs whose nodes have not all reported
users/UID/own/                         a user's directory, with links to their runs
ledger/

On a private site, users can pass through the directories but not list them, and a job file's name
has a random part. They find their own runs through their directory.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from kempnerpulse.core.config import Settings, personal_store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job

from .atomic import as_service_account


def safe_name(text: str) -> str:
    """Any text as one visible file name."""
    return re.sub(r"^\.", "%2E", quote(text, safe="+", errors="replace"))[:120] or "%00"


class Store:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root)
        self.jobs, self.pending_parts, self.ledger = (
            self.root / name for name in ("jobs", "meetings", "ledger")
        )

    @classmethod
    def writable(cls, settings: Settings) -> Store:
        """The configured store if the caller may write to it, else their personal one."""
        path = Path(settings.store_path)
        with as_service_account(settings):  # Under root_squash, root itself may not.
            nearest = next(p for p in (path / "jobs", path, *path.parents) if os.path.lexists(p))
            allowed = os.access(nearest, os.W_OK, effective_ids=True)
        return cls(path if allowed else personal_store())

    def is_configured(self, settings: Settings) -> bool:
        return self.root == Path(settings.store_path)

    def rules(self, settings: Settings) -> Settings:
        """To write by. A personal store has no service account, and hides nothing."""
        return settings if self.is_configured(settings) else Settings()

    def job_file(self, job: Job, tag: str = "") -> Path:
        name = f"{job['raw_id']}@{int(job['start_unix_seconds'])}{tag}.h5"
        return self._bucket(job["cluster"], job["raw_id"]) / name

    def user_directory(self, uid: int) -> Path:
        return self.root / "users" / str(uid) / "own"

    def visible(self) -> Store:
        """What the caller may list: all of it or, on a private site, their own runs."""
        return self._own() if self.hides_others() else self

    def hides_others(self) -> bool:
        """Whether the site is private, and the caller none of its admins."""
        return os.access(self.jobs, os.X_OK) and not os.access(self.jobs, os.R_OK)

    def hide(self, job: Job) -> str:
        """Make a private run's buckets, and return a tag with which nobody can guess its name."""
        self.root.mkdir(parents=True, exist_ok=True)
        for job_id in (job["raw_id"], job["id"]):
            bucket = self._bucket(job["cluster"], job_id)
            for directory in (self.jobs, bucket.parent, bucket):
                directory.mkdir(0o751, exist_ok=True)
        return f".{os.urandom(8).hex()}"

    def link(self, job: Job, path: Path) -> None:
        """Let the run be found by the id that its owner knows."""
        if job["id"] != job["raw_id"]:
            bucket = self._bucket(job["cluster"], job["id"])
            bucket.mkdir(parents=True, exist_ok=True)
            link = bucket / f"{job['id']}@{path.stem.partition('@')[2]}.id"
            with suppress(FileExistsError):
                link.symlink_to(os.path.relpath(path, bucket))

    def find(self, job_id: str) -> list[Path]:
        """Every run of an id. The id of an array or heterogeneous job finds all its members."""
        members = r"([_+]\d+)?" if job_id.isdigit() else ""
        pattern = re.compile(rf"{re.escape(job_id)}@.*\.h5|{re.escape(job_id)}{members}@.*\.id")
        with self._reading():
            try:
                return self._search(_thousand(job_id), pattern)
            except PermissionError:
                if not os.access(self.jobs, os.X_OK):
                    raise
                return self._own()._search(_thousand(job_id), pattern)

    def _search(self, thousand: str, pattern: re.Pattern[str]) -> list[Path]:
        buckets = (self.jobs / cluster / thousand for cluster in _directories(self.jobs))
        found = (s / name for s in buckets for name in _names(s) if pattern.fullmatch(name))
        return sorted({path.resolve() for path in found if path.exists()})

    def _own(self) -> Store:
        gate = (directory := self.user_directory(os.geteuid())).parent
        if os.path.exists(gate) and not os.access(gate, os.X_OK):
            raise KpulseError(
                f"The store {self.root} is private, and its file system has no POSIX ACLs to let "
                "you read your own jobs. Ask an admin for the report."
            )
        return _UserDirectory(directory)

    def buckets(self) -> dict[str, int]:
        """Each directory of job files, as CLUSTER/THOUSAND, and when it last changed."""
        with self._reading():
            return {
                f"{cluster}/{entry.name}": entry.stat().st_mtime_ns
                for cluster in _directories(self.jobs)
                for entry in os.scandir(self.jobs / cluster)
                if entry.is_dir()
            }

    def files_in(self, bucket: str) -> list[str]:
        with self._reading():
            return [name for name in _names(self.jobs / bucket) if name.endswith(".h5")]

    def require(self) -> None:
        with self._reading():
            if not _names(self.root) and not self.root.exists():
                raise KpulseError(
                    f"There is no store at {self.root}. Name the site's with --store, "
                    "KPULSE_STORE or `store` in the configuration."
                )

    def _bucket(self, cluster: str, job_id: str) -> Path:
        return self.jobs / safe_name(cluster) / _thousand(job_id)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise KpulseError(
                f"Cannot read the store at {error.filename or self.root}: {error.strerror}. "
                "Check that it is mounted and that you may read it."
            ) from None


class _UserDirectory(Store):
    """Links alone, and none before the user's first job."""

    def require(self) -> None:
        pass

    def files_in(self, bucket: str) -> list[str]:
        return [name for name in super().files_in(bucket) if (self.jobs / bucket / name).exists()]


def _thousand(job_id: str) -> str:
    number = re.match(r"\d+", job_id)
    return str(int(number[0]) // 1000) if number else "named"


def _names(directory: Path) -> list[str]:
    try:
        return [name for name in os.listdir(directory) if not name.startswith(".")]
    except FileNotFoundError:
        return []


def _directories(parent: Path) -> list[str]:
    return [name for name in _names(parent) if not (parent / name).is_file()]
