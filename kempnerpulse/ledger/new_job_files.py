"""Finding the job files that the ledger lacks, without listing or reading the rest."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.summary.model import Summary

from .files import LedgerFiles
from .profile import Profile, profile_of

# A directory that changed more recently may change again without getting a new time stamp.
_SETTLED_NANOSECONDS = 120 * 10**9


def first_profile(file: str, summary: Summary) -> Profile:
    """The record of a job file that the ledger seems to lack.

    It counts as older than any other, so that reading a file again cannot undo a rebuild.
    """
    profile = profile_of(file, summary)
    profile["summarised_unix_seconds"] = 0.0
    return profile


class NewJobFiles:
    """The profile records of the job files that no sync has read.

    A bucket is listed only if its time stamp has changed since a sync last read all of it.
    """

    def __init__(self, store: Store, files: LedgerFiles, warn: Callable[[str], None]) -> None:
        self._store = store
        self._files = files
        self._warn = warn
        self._stamps = files.bucket_stamps.read()
        self._seen_by_bucket: dict[str, dict[str, int]] = {}  # Only of buckets with a new file.

    def __iter__(self) -> Iterator[Profile]:
        for bucket, stamp in self._store.buckets().items():
            if self._stamps.get(bucket) == stamp:
                continue
            seen = self._files.files_seen(bucket).read()
            self._stamps[bucket] = stamp if time.time_ns() - stamp > _SETTLED_NANOSECONDS else None
            for name in self._store.files_in(bucket):
                if name in seen:
                    continue
                try:
                    summary = read_summary(self._store.jobs / bucket / name)
                except KpulseError as error:
                    self._stamps[bucket] = None
                    self._warn(f"Left out: {error}")
                    continue
                yield first_profile(f"{bucket}/{name}", summary)
                seen[name] = 1
                self._seen_by_bucket[bucket] = seen

    def remember(self) -> None:
        """Note these files as read. Call it only once their records are saved."""
        for bucket, seen in self._seen_by_bucket.items():
            self._files.files_seen(bucket).write(seen)
        self._files.bucket_stamps.write(self._stamps)
