"""Finding the job files that the ledger lacks, without listing or reading the rest."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.summary.model import Summary

from .files import Folder
from .run_row import profile_facts

_SETTLED_NANOSECONDS = 120 * 10**9  # A younger directory may change again within the same stamp.


def ledger_profile(file: str, summary: Summary) -> dict[str, Any]:
    return profile_facts(summary) | {"file": file, "summarised_unix_seconds": time.time()}


class NewProfiles:
    """A shelf is listed only if its time stamp changed since sync last saw all of it."""

    def __init__(self, store: Store, folder: Folder, warn: Callable[[str], None]) -> None:
        self._store, self._folder, self._warn = store, folder, warn
        self._stamps = folder.recall("shelves")
        self._seen: dict[str, dict[str, Any]] = {}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for shelf, stamp in self._store.shelves().items():
            if self._stamps.get(shelf) == stamp:
                continue
            seen = self._folder.recall(f"shelves/{shelf}")
            self._stamps[shelf] = stamp if time.time_ns() - stamp > _SETTLED_NANOSECONDS else None
            for name in self._store.files_on(shelf):
                if name in seen:
                    continue
                try:
                    yield ledger_profile(
                        f"{shelf}/{name}", read_summary(self._store.jobs / shelf / name)
                    )
                    seen[name], self._seen[shelf] = 1, seen
                except KpulseError as error:
                    self._stamps[shelf] = None
                    self._warn(f"Left out: {error}")

    def remember(self) -> None:
        """Call once they are saved."""
        for shelf, seen in self._seen.items():
            self._folder.remember(f"shelves/{shelf}", seen)
        self._folder.remember("shelves", self._stamps)
