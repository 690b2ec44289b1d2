"""The directories in which the nodes of a run leave their parts, until all of them have.

Only `mkdir` and `rename` are used, which NFS makes atomic. Renaming the directory is the claim
to merge it: one node wins, and the others find it gone.
"""

from __future__ import annotations

import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.store.atomic import as_service_account, make_directory
from kempnerpulse.archive.store.live import remove_abandoned
from kempnerpulse.archive.store.paths import Store, safe_name
from kempnerpulse.archive.store.user_index import index_run
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job
from kempnerpulse.sources.slurm.client import QueueEntry, SlurmUnavailable, query_queue
from kempnerpulse.summary.model import Summary

from .slurm_records import SLURM_RECORDS

STALE_SECONDS = 900.0  # Without a new part for this long, the other nodes are given up.
_CLOCK_SLACK_SECONDS = 60.0
_UNFINISHED_FILE_SECONDS = 6 * 3600.0


class PendingParts:
    """One run's directory of parts, before or after a node has claimed it."""

    def __init__(self, store: Store, path: Path) -> None:
        self._store = store
        self.path = path

    @classmethod
    def of(cls, store: Store, job: Job) -> PendingParts:
        """The directory for a run. Its name holds only facts on which all nodes' hooks agree."""
        checksum = zlib.crc32(",".join(job["nodes"]).encode())
        name = f"{safe_name(job['cluster'])}.{job['raw_id']}.{job['restart_count']}.{checksum:08x}"
        return cls(store, store.pending_parts / name)

    @classmethod
    def stale(cls, store: Store) -> Iterator[PendingParts]:
        """The directories that have had no new part for STALE_SECONDS."""
        with suppress(FileNotFoundError):
            for path in sorted(store.pending_parts.iterdir()):
                pending = cls(store, path)
                if pending.idle_since(time.time() - STALE_SECONDS):
                    yield pending

    def part(self, node: str) -> Path:
        """The path of a node's part."""
        return self.path / f"{safe_name(node)}.part"

    def idle_since(self, unix_seconds: float) -> bool:
        """Whether the directory exists, and last changed before that time."""
        with suppress(FileNotFoundError):
            return self.path.stat().st_mtime < unix_seconds
        return False

    def left_by_earlier_run(self, job: Job) -> bool:
        """Whether the parts are older than this run, and so of an earlier job with its id."""
        return self.idle_since(job["start_unix_seconds"] - _CLOCK_SLACK_SECONDS)

    def make_parent(self, private: bool) -> None:
        """Make the store's directory that holds all pending parts."""
        make_directory(self._store.pending_parts, private)

    def has_all(self, job: Job) -> bool:
        """Whether every node of the job has left its part."""
        return all(self.part(node).exists() for node in reversed(job["nodes"]))

    def claimed_by(self, claimant: str) -> PendingParts:
        """The directory as it is named once `claimant` has claimed it."""
        name = f"{self.path.name.partition('@')[0]}@{safe_name(claimant)}"
        return PendingParts(self._store, self.path.with_name(name))

    def claim(self, claimant: str) -> PendingParts | None:
        """Take the parts for merging, and return their new directory. None if another has them."""
        claimed = self.claimed_by(claimant)
        try:
            self.path.rename(claimed.path)
        except FileNotFoundError:
            return None
        os.utime(claimed.path)
        return claimed

    def finish(
        self,
        settings: Settings,
        ask: Callable[[Job], QueueEntry | None],
        may_wait: bool = False,
    ) -> Path | None:
        """Merge the claimed parts into a job file, remove them, and return the file.

        A partial file of the same run is merged in too. `ask` gives the controller's entry for the
        job. With `may_wait`, it raises StepsOnTheirWay until accounting has the job's end. Without
        any part, the result is None.
        """
        with as_service_account(settings):
            paths = sorted(self.path.glob("*.part"))
            parts = Parts(paths) if paths else None
        published = None
        if parts:
            job = parts.job
            if entry := ask(job):  # As root: PrivateData hides jobs from others.
                judged_seconds = settings.findings.min_runtime_seconds
                job = SLURM_RECORDS.add_to(
                    entry.complete_ended(job), parts, judged_seconds, may_wait
                )
            with as_service_account(settings):
                published = self._publish(parts, paths, job, settings)
        with as_service_account(settings):
            shutil.rmtree(self.path, ignore_errors=True)
        return published

    def _publish(self, parts: Parts, paths: list[Path], job: Job, settings: Settings) -> Path:
        private, patterns = settings.private, settings.tasks.patterns
        earlier = {
            path: known
            for path in self._store.find(parts.job["raw_id"])
            if (known := _overlapping_run(path, parts.job)) and _same_run(known, parts)
        }
        # A crash can leave a partial file beside the one that replaced it.
        best = max(earlier, key=lambda path: len(earlier[path]["nodes"]), default=None)
        if best is None:
            if job["state"] == "FAILED" and not (job["exit_code"] or job["exit_signal"]):
                job["exit_code"] = None  # With PrologFlags=RunInJob, every epilog is told 0.
            return parts.publish(job, self._store, private, self._name_tag(job, private), patterns)
        job = earlier[best]["job"]
        published = best
        if parts.nodes.keys() <= _node_names(earlier[best]):  # Published before a crash.
            index_run(self._store, job, published, private, patterns)
        else:
            whole = Parts([best, *paths])
            published = whole.publish(job, self._store, private, _tag_of(best), patterns)
        for path, known in earlier.items():
            if path != published and _node_names(known) <= _node_names(earlier[best]):
                path.unlink(missing_ok=True)
        return published

    def _name_tag(self, job: Job, private: bool) -> str:
        return self._store.prepare_private(job) if private else ""


def _tag_of(partial: Path) -> str:
    """The tag in a file's name. The ledger knows by it which fuller file is of the same run."""
    return re.sub(r"^\d+|\.partial\d+", "", partial.stem.partition("@")[2])


def _node_names(summary: Summary) -> set[str]:
    return {node["name"] for node in summary["nodes"]}


def _same_run(known: Summary, parts: Parts) -> bool:
    """True if the parts are of the published run, and not of another job that reused its id."""
    for published in known["nodes"]:
        pending = parts.nodes.get(published["name"])
        # A repeated epilog leaves an empty part, which says nothing against it.
        if pending and pending["held_seconds"] and pending != published:
            return False
    return True


def _overlapping_run(path: Path, job: Job) -> Summary | None:
    """The summary of a job file, if its run has this job's facts and overlaps it in time."""
    if not path.name.startswith(f"{job['raw_id']}@"):
        return None
    with suppress(KpulseError):  # An old file's damage must not stop a new run.
        summary = read_summary(path)
        known = summary["job"]
        keys = ("cluster", "restart_count", "nodes", "source", "uid")
        if all(known.get(key) == job.get(key) for key in keys) and (
            known["start_unix_seconds"] - _CLOCK_SLACK_SECONDS <= job["end_unix_seconds"]
            and job["start_unix_seconds"] <= known["end_unix_seconds"] + _CLOCK_SLACK_SECONDS
        ):
            return summary
    return None


def ask_controller(job: Job) -> QueueEntry | None:
    """The controller's entry for this run, if it still has one. May raise SlurmUnavailable."""
    for entry in query_queue(job["raw_id"], timeout_seconds=10):
        submitted = entry.fields["SubmitTime"]
        later_job = (
            entry.restart_count == job["restart_count"]
            and submitted.isdigit()
            and int(submitted) > job["end_unix_seconds"] + _CLOCK_SLACK_SECONDS
        )
        if entry.raw_id == job["raw_id"] and not later_job:
            return entry if entry.restart_count >= job["restart_count"] else None
    return None


def finish_abandoned(store: Store, settings: Settings, warn: Callable[[str], None]) -> None:
    """Publish, marked as partial, the runs that still wait for a node that never came.

    It also removes what dead nodes and killed mergers left in the store.
    """

    def ask(job: Job) -> QueueEntry | None:
        with suppress(SlurmUnavailable):
            return ask_controller(job)
        return None

    with as_service_account(settings):
        stale = list(PendingParts.stale(store))
        remove_abandoned(store)
        _remove_unfinished_files(store)
    for pending in stale:
        with as_service_account(settings):
            claimed = pending.claim(f"sync-{os.urandom(4).hex()}")
        if not claimed:
            continue
        try:
            if path := claimed.finish(settings, ask):
                warn(f"Finished {path}, which was waiting for a node.")
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            warn(f"Cannot finish the parts in {claimed.path}: {error}")


def _remove_unfinished_files(store: Store) -> None:
    """Remove the temporary files of mergers that were killed.

    Making one changed its bucket's time, so only buckets that changed lately are searched.
    """
    for bucket, changed_nanoseconds in store.buckets().items():
        if changed_nanoseconds / 1e9 > time.time() - 2 * _UNFINISHED_FILE_SECONDS:
            for unfinished in (store.jobs / bucket).glob(".*.tmp"):
                with suppress(OSError):
                    if unfinished.stat().st_mtime < time.time() - _UNFINISHED_FILE_SECONDS:
                        unfinished.unlink()
