"""Where the nodes of a run leave their parts, until one of them has the whole set.

Only `mkdir` and `rename` are used, which NFS makes atomic. Renaming the directory is the claim
to merge it: one node wins, and the others find it gone.
"""

from __future__ import annotations

import os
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
from kempnerpulse.archive.store.user_index import remember
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job
from kempnerpulse.sources.slurm.client import QueueEntry, SlurmUnavailable, query_queue
from kempnerpulse.summary.model import Summary

STALE_SECONDS = 900.0  # Without a new part for this long, the other nodes are given up.
_CLOCK_SLACK_SECONDS = 60.0
_DRAFT_SECONDS = 6 * 3600.0


class PendingParts:
    def __init__(self, store: Store, path: Path) -> None:
        self._store, self.path = store, path

    @classmethod
    def of(cls, store: Store, job: Job) -> PendingParts:
        """Named by all that the nodes' hooks have in common."""
        nodes = zlib.crc32(",".join(job["nodes"]).encode())
        name = f"{safe_name(job['cluster'])}.{job['raw_id']}.{job['restart_count']}.{nodes:08x}"
        return cls(store, store.pending_parts / name)

    @classmethod
    def stale(cls, store: Store) -> Iterator[PendingParts]:
        with suppress(FileNotFoundError):
            for path in sorted(store.pending_parts.iterdir()):
                if (pending := cls(store, path)).idle_since(time.time() - STALE_SECONDS):
                    yield pending

    def part(self, node: str) -> Path:
        return self.path / f"{safe_name(node)}.part"

    def idle_since(self, unix_seconds: float) -> bool:
        with suppress(FileNotFoundError):
            return self.path.stat().st_mtime < unix_seconds
        return False

    def left_by_earlier_run(self, job: Job) -> bool:
        """Ids are reused. A part cannot arrive before its run began."""
        return self.idle_since(job["start_unix_seconds"] - _CLOCK_SLACK_SECONDS)

    def open(self, private: bool) -> None:
        make_directory(self._store.pending_parts, private)

    def has_all(self, job: Job) -> bool:
        return all(self.part(node).exists() for node in reversed(job["nodes"]))

    def claimed_by(self, claimant: str) -> PendingParts:
        name = f"{self.path.name.partition('@')[0]}@{safe_name(claimant)}"
        return PendingParts(self._store, self.path.with_name(name))

    def claim(self, claimant: str) -> PendingParts | None:
        claimed = self.claimed_by(claimant)
        try:
            self.path.rename(claimed.path)
        except FileNotFoundError:
            return None
        os.utime(claimed.path)
        return claimed

    def conclude(self, settings: Settings, ask: Callable[[Job], QueueEntry | None]) -> Path | None:
        """Publish what a claimed pending holds, with any partial file of the same run."""
        with as_service_account(settings):
            paths = sorted(self.path.glob("*.part"))
            parts = Parts(paths) if paths else None
        published = None
        if parts:
            entry = ask(parts.job)  # As root: PrivateData hides jobs from others.
            with as_service_account(settings):
                published = self._publish(parts, paths, entry, settings.private)
        with as_service_account(settings):
            shutil.rmtree(self.path, ignore_errors=True)
        return published

    def _publish(
        self, parts: Parts, paths: list[Path], entry: QueueEntry | None, private: bool
    ) -> Path:
        earlier = {
            path: known
            for path in self._store.find(parts.job["raw_id"])
            if (known := _overlapping_run(path, parts.job)) and _same_run(known, parts)
        }
        # A crash can leave a partial file beside the one that replaced it.
        best = max(earlier, key=lambda path: len(earlier[path]["nodes"]), default=None)
        if best is None:
            job = entry.complete_ended(parts.job) if entry else parts.job
            if job["state"] == "FAILED" and not (job["exit_code"] or job["exit_signal"]):
                job["exit_code"] = None  # With PrologFlags=RunInJob, every epilog is told 0.
            return parts.publish(job, self._store, private, self._tag(job, private))
        job, published = earlier[best]["job"], best
        if parts.nodes.keys() <= _names(earlier[best]):  # Published before a crash.
            remember(self._store, job, published, private)
        else:
            whole = Parts([best, *paths])
            published = whole.publish(job, self._store, private, self._tag(job, private))
        for path, known in earlier.items():
            if path != published and _names(known) <= _names(earlier[best]):
                path.unlink(missing_ok=True)
        return published

    def _tag(self, job: Job, private: bool) -> str:
        return self._store.hide(job) if private else ""


def _names(summary: Summary) -> set[str]:
    return {node["name"] for node in summary["nodes"]}


def _same_run(known: Summary, parts: Parts) -> bool:
    """Or another under the same id? A repeated epilog leaves an empty part."""
    ours = parts.nodes
    pairs = ((ours[old["name"]], old) for old in known["nodes"] if old["name"] in ours)
    return not any(new["held_seconds"] and new != old for new, old in pairs)


def _overlapping_run(path: Path, job: Job) -> Summary | None:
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
        if entry.fields["JobID"] == job["raw_id"] and not later_job:
            return entry if entry.restart_count >= job["restart_count"] else None
    return None


def finish_abandoned(store: Store, settings: Settings, say: Callable[[str], None]) -> None:
    """Publish, marked partial, the runs that still wait for a node that never came."""

    def ask(job: Job) -> QueueEntry | None:
        with suppress(SlurmUnavailable):
            return ask_controller(job)
        return None

    with as_service_account(settings):
        stale = list(PendingParts.stale(store))
        remove_abandoned(store)
        _remove_drafts(store)
    for pending in stale:
        with as_service_account(settings):
            claimed = pending.claim(f"sync-{os.urandom(4).hex()}")
        try:
            if claimed and (path := claimed.conclude(settings, ask)):
                say(f"Finished {path}, which was waiting for a node.")
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            say(f"Cannot finish the parts in {claimed and claimed.path}: {error}")


def _remove_drafts(store: Store) -> None:
    """The job files that killed mergers had begun. Making one changed its bucket's time."""
    for bucket, changed_nanoseconds in store.buckets().items():
        if changed_nanoseconds / 1e9 > time.time() - 2 * _DRAFT_SECONDS:
            for draft in (store.jobs / bucket).glob(".*.tmp"):
                with suppress(OSError):
                    if draft.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                        draft.unlink()
