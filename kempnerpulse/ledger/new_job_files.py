"""Finding the job files that the ledger lacks, without listing or reading the rest."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.summary.model import Summary

from .files import LedgerFiles
from .run_row import profile_facts

_SETTLED_NANOSECONDS = 120 * 10**9  # A younger directory may change again within the same stamp.


def ledger_profile(file: str, summary: Summary) -> dict[str, Any]:
    return profile_facts(summary) | {"file": file, "summarised_unix_seconds": time.time()}


class NewJobFiles:
    """A bucket is listed only if its time stamp changed since sync last saw all of it."""

    def __init__(self, store: Store, files: LedgerFiles, warn: Callable[[str], None]) -> None:
        self._store, self._files, self._warn = store, files, warn
        self._stamps = files.recall("shelves")
        self._seen: dict[str, dict[str, Any]] = {}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for bucket, stamp in self._store.buckets().items():
            if self._stamps.get(bucket) == stamp:
                continue
            seen = self._files.recall(f"shelves/{bucket}")
            self._stamps[bucket] = stamp if time.time_ns() - stamp > _SETTLED_NANOSECONDS else None
            for name in self._store.files_in(bucket):
                if name in seen:
                    continue
                try:
                    yield ledger_profile(
                        f"{bucket}/{name}", read_summary(self._store.jobs / bucket / name)
                    )
                    seen[name], self._seen[bucket] = 1, seen
                except KpulseError as error:
                    self._stamps[bucket] = None
                    self._warn(f"Left out: {error}")

    def remember(self) -> None:
        """Call once they are saved."""
        for bucket, seen in self._seen.items():
            self._files.remember(f"shelves/{bucket}", seen)
        self._files.remember("shelves", self._stamps)
