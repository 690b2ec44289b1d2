"""Which of Slurm's records a sync reads: a period's, and those that the ledger may have wrong.

No later period finds a job that Slurm has ended in the past, as it does a runaway job. So runs that
the ledger has as unfinished are asked for by id. And the first release stored runs without the
steps outside its windows, so its time is read again, a part at each sync.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.sources.sacct.model import FROM_SLURM, UNLISTED, AccountedRun
from kempnerpulse.sources.sacct.query import History

from .database import Ledger
from .files import LedgerFiles

# A sync stops reading the past again after the window in which it reaches either of these.
_MOST_RUNS_AGAIN = 20_000
_MOST_SECONDS_AGAIN = 60


class RecordsDue:
    """The records that a sync from `since` until `now`, in Unix seconds, has to read.

    Making it reads the ledger, and iterating asks Slurm.
    """

    def __init__(self, store: Store, history: History, since: float | None, now: float) -> None:
        self._history = history
        self._since = since
        self._now = now
        self._unfinished: dict[str, str] = {}  # By id, the id to ask for.
        self._waiting: set[str] = set()  # The ids of those that are pending.
        self._again: list[float] = []  # The start and end of what is left to read again, if any is.
        if history.has_accounting and history.cluster:
            with Ledger(store) as ledger:
                self._look_at(ledger, history.cluster)

    def _look_at(self, ledger: Ledger, cluster: str) -> None:
        ledger.load()
        unfinished = """
            SELECT id, coalesce(raw_id, id), accounting.state FROM runs
            WHERE cluster = ? AND accounting.state IN ('PENDING', 'RUNNING', 'SUSPENDED')"""
        for job_id, raw_id, state in ledger.db.execute(unfinished, [cluster]).fetchall():
            self._unfinished[job_id] = raw_id
            if state == "PENDING":
                self._waiting.add(job_id)
        again = ledger.files.to_read_again.read()
        if cluster in again:
            self._again = again[cluster]
            return
        first_begin = "SELECT min(begins) FROM runs WHERE cluster = ? AND accounting.id IS NOT NULL"
        ((first,),) = ledger.db.execute(first_begin, [cluster]).fetchall()
        was_synced = cluster in ledger.files.synced_until.read()
        if was_synced and first is not None and self._since is not None:
            self._again = [first - 1, self._since]

    def __iter__(self) -> Iterator[AccountedRun]:
        unfinished = self._unfinished.copy()
        for run in self._history.runs(self._since, self._now):
            # A run that still waits, or whose job was just read by its id, is up to date.
            if run.state == "PENDING" or run.all_runs_unix_seconds:
                unfinished.pop(run.id, None)
            yield run
        unlisted = self._waiting & unfinished.keys()
        for run in self._history.runs_by_id(unfinished.values()):
            unlisted.discard(run.id)
            yield run
        for job_id in sorted(unlisted):
            gone = AccountedRun(job_id, cluster=self._history.cluster, state=UNLISTED)
            yield gone._replace(read_from=FROM_SLURM, read_unix_seconds=self._now)
        if self._again:
            yield from self._read_again(*self._again)

    def _read_again(self, since: float, until: float) -> Iterator[AccountedRun]:
        """The latest runs of a period, as many as one sync may read. It notes what is left."""
        deadline = time.monotonic() + _MOST_SECONDS_AGAIN
        count = 0
        for start, runs in self._history.windows(since, until):
            yield from runs
            count += len(runs)
            if start > since and (count >= _MOST_RUNS_AGAIN or time.monotonic() > deadline):
                self._again = [since, start]
                return
        self._again = []

    def remember(self, files: LedgerFiles, warn: Callable[[str], None]) -> None:
        """Note what is left to read again. Call it only once the records are saved."""
        cluster = self._history.cluster
        if not self._history.has_accounting or not cluster:
            return
        known = files.to_read_again.read()
        if known.get(cluster) != self._again:
            files.to_read_again.write(known | {cluster: self._again})
        if self._again:
            day = time.strftime("%Y-%m-%d", time.localtime(self._again[1]))
            warn(
                f"Jobs before {day} may still lack CPU time and memory that the first release "
                "missed. The next syncs go on reading them again."
            )
