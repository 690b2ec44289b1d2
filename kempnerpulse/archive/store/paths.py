"""Where things lie in a store.

jobs/CLUSTER/THOUSAND/RAWID@START.h5   a run; THOUSAND is the id without its last three digits
jobs/CLUSTER/THOUSAND/123_7@START.id   a link to it, from its id in an array or a het job
jobs/.ledger.json                      shows that the store has had a ledger
meetings/                              parts of runs whose nodes have not all reported
users/UID/own/                         a user directory, with links to that user's runs
stacks/UID/                            a user's recorded Python stacks: see stack_files.py
now/                                   what each node says of itself: see node_files.py
mail/                                  digests and notices, until they are sent: see outbox.py
ledger/                                a row for each run, for statements and analysis
jobs/.node_gpus.json                   the GPU models that each node has had, for everyone to read
jobs/.usage_factors/CLUSTER.json       likewise, each QOS's UsageFactor over time
commands/                              what `kpulse run` is profiling now: see live_commands.py
bills/                                 closed months and adjustments: see billing/books.py

Each jobs/CLUSTER/THOUSAND is called a bucket.

On a private site, users can pass through the directories but not list them, and a job file's name
has a random part. They find their own runs through their user directory.
"""

from __future__ import annotations

import os
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from kempnerpulse.core.config import Settings, personal_store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job

from .atomic import as_service_account


def safe_name(text: str) -> str:
    """Any text, quoted so that it is a single file name and not a hidden one."""
    return re.sub(r"^\.", "%2E", quote(text, safe="+", errors="replace"))[:120] or "%00"


def distinct_names(texts: Collection[str]) -> dict[str, str]:
    """A file name for each text. No two are equal, even to a file system that ignores case."""
    counts = Counter(safe_name(text).lower() for text in texts)
    names = {}
    for text in texts:
        name = safe_name(text)
        # A long name always has its checksum, so that it is the same whichever others there are.
        if unquote(name) != text or (counts[name.lower()] > 1 and name != name.lower()):
            name += f"~{zlib.crc32(text.encode(errors='backslashreplace')):08x}"
        names[text] = name
    return names


def is_of_cluster(job_file: Path, cluster: str) -> bool:
    """Whether a job file in a store lies under this cluster's name."""
    return job_file.parent.parent.name == safe_name(cluster)


def files_behind(entries: Iterable[str]) -> list[Path]:
    """The job files that some of a store's `entries` are, or link to."""
    return sorted({path.resolve() for path in map(Path, entries) if path.exists()})


@lru_cache(maxsize=8)
def store_at(root: str) -> Store:
    """The store of a path, for code that asks once for each of thousands of runs."""
    return Store(root)


class Store:
    """The paths of one store, and the search for job files in it."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root)
        self.jobs = self.root / "jobs"
        self.pending_parts = self.root / "meetings"
        self.ledger = self.root / "ledger"
        self.stacks = self.root / "stacks"
        self.now = self.root / "now"
        self.mail = self.root / "mail"
        self.node_gpus = self.jobs / ".node_gpus.json"  # Users of a private site can reach it too.
        self.usage_factors = self.jobs / ".usage_factors"
        self.bills = self.root / "bills"
        self.ledger_note = self.jobs / ".ledger.json"  # No release takes it for a cluster.

    @classmethod
    def writable(cls, settings: Settings) -> Store:
        """The configured store if the caller may write to it, else their personal one."""
        path = Path(settings.store_path)
        with as_service_account(settings):  # Under root_squash, root itself may not.
            nearest = next(p for p in (path / "jobs", path, *path.parents) if os.path.lexists(p))
            allowed = os.access(nearest, os.W_OK, effective_ids=True)
        return cls(path if allowed else personal_store())

    def is_configured(self, settings: Settings) -> bool:
        """Whether this is the store that the settings name, and not the caller's personal one."""
        return self.root == Path(settings.store_path)

    def writer_settings(self, settings: Settings) -> Settings:
        """The settings to write with. A personal store has no service account and no privacy."""
        return settings if self.is_configured(settings) else Settings()

    def job_file(self, job: Job, tag: str = "") -> Path:
        """The path of a run's job file. The tag follows its start time in the name."""
        name = f"{job['raw_id']}@{int(job['start_unix_seconds'])}{tag}.h5"
        return self._bucket(job["cluster"], job["raw_id"]) / name

    def user_directory(self, uid: int) -> Path:
        """The directory with the links to one user's runs."""
        return self.root / "users" / str(uid) / "own"

    def stack_directory(self, uid: int, cluster: str, raw_id: str) -> Path:
        """The directory with the stack files of one user's runs under an id."""
        return self.stacks / str(uid) / safe_name(cluster) / _thousand(raw_id) / safe_name(raw_id)

    def visible(self) -> Store:
        """The store as the caller may list it: all of it or, on a private site, their own runs."""
        return self._own_runs() if self.hides_others() else self

    def hides_others(self) -> bool:
        """Whether the site is private, and the caller is not one of its admins."""
        return os.access(self.jobs, os.X_OK) and not os.access(self.jobs, os.R_OK)

    def prepare_private(self, job: Job) -> str:
        """Make a private run's buckets, and return a tag that makes its file name unguessable."""
        self.root.mkdir(parents=True, exist_ok=True)
        for job_id in (job["raw_id"], job["id"]):
            bucket = self._bucket(job["cluster"], job_id)
            for directory in (self.jobs, bucket.parent, bucket):
                directory.mkdir(0o751, exist_ok=True)
        return f".{os.urandom(8).hex()}"

    def link(self, job: Job, path: Path) -> None:
        """Link a job file under the id that its owner knows, such as 123_7, if that differs."""
        if job["id"] != job["raw_id"]:
            bucket = self._bucket(job["cluster"], job["id"])
            bucket.mkdir(parents=True, exist_ok=True)
            link = bucket / f"{job['id']}@{path.stem.partition('@')[2]}.id"
            with suppress(FileExistsError):
                link.symlink_to(os.path.relpath(path, bucket))

    def find(self, job_id: str) -> list[Path]:
        """The job files of an id. That of an array or heterogeneous job finds all its members."""
        entries = self.entries(job_id)
        with self._explaining_errors():
            return files_behind(entries)

    def entries(self, job_id: str) -> list[str]:
        """The paths that `find` starts from: files and links, which are listed and not touched."""
        members = r"([_+]\d+)?" if job_id.isdigit() else ""
        pattern = re.compile(rf"{re.escape(job_id)}@.*\.h5|{re.escape(job_id)}{members}@.*\.id")
        with self._explaining_errors():
            try:
                return self._search(_thousand(job_id), pattern)
            except PermissionError:
                if not os.access(self.jobs, os.X_OK):
                    raise
                return self._own_runs()._search(_thousand(job_id), pattern)

    def _search(self, thousand: str, pattern: re.Pattern[str]) -> list[str]:
        buckets = (self.jobs / cluster / thousand for cluster in _directories(self.jobs))
        return [
            f"{bucket}/{name}"
            for bucket in buckets
            for name in filter(pattern.fullmatch, _names(bucket))
        ]

    def _own_runs(self) -> Store:
        """The caller's user directory, which is laid out like a store."""
        directory = self.user_directory(os.geteuid())
        if os.path.exists(directory.parent) and not os.access(directory.parent, os.X_OK):
            raise KpulseError(
                f"The store {self.root} is private, and its file system has no POSIX ACLs to let "
                "you read your own jobs. Ask an admin for the report."
            )
        own = _UserDirectory(directory)
        own.node_gpus = self.node_gpus
        own.usage_factors = self.usage_factors
        return own

    def clusters(self) -> list[str]:
        """The names of the clusters that have job files here."""
        with self._explaining_errors():
            return [unquote(name) for name in _directories(self.jobs)]

    def buckets(self) -> dict[str, int]:
        """Each bucket, as CLUSTER/THOUSAND, and when it last changed in Unix nanoseconds."""
        with self._explaining_errors():
            return {
                f"{cluster}/{entry.name}": entry.stat().st_mtime_ns
                for cluster in _directories(self.jobs)
                for entry in os.scandir(self.jobs / cluster)
                if entry.is_dir()
            }

    def files_in(self, bucket: str) -> list[str]:
        """The names of the job files in a bucket."""
        with self._explaining_errors():
            return [name for name in _names(self.jobs / bucket) if name.endswith(".h5")]

    def require(self) -> None:
        """Raise KpulseError if the store does not exist or cannot be read."""
        with self._explaining_errors():
            if not _names(self.root) and not self.root.exists():
                raise KpulseError(
                    f"There is no store at {self.root}. Name the site's with --store, "
                    "KPULSE_STORE or `store` in the configuration."
                )

    def _bucket(self, cluster: str, job_id: str) -> Path:
        return self.jobs / safe_name(cluster) / _thousand(job_id)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise KpulseError(
                f"Cannot read the store at {error.filename or self.root}: {error.strerror}. "
                "Check that it is mounted and that you may read it."
            ) from None


class _UserDirectory(Store):
    """A user directory read as a store. It holds only links, and appears with the first job."""

    def require(self) -> None:
        """Do nothing: a user who has run no job has no directory, and that is no error."""

    def files_in(self, bucket: str) -> list[str]:
        """The names of the links in a bucket whose job files still exist."""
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
