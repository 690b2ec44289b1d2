"""Running jobs' summaries in the store: live/RAWID/CLUSTER.RESTARTS.NODE.json, one per node.

On a private site, anyone could try ids there, so each user directory has its own live/ instead.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from kempnerpulse.core.job import Job
from kempnerpulse.summary.model import VERSION, Part, fill_defaults

from .atomic import open_to_owner
from .live_directories import live_directories
from .node_files import RunNow
from .paths import Store, safe_name
from .user_index import make_user_directory

_ABANDONED_SECONDS = 86400


class LiveUpdate(TypedDict):
    """The contents of one live file: what one node has measured of a running job so far."""

    format_version: int
    job: Job  # It ends with the node's latest sample.
    part: Part
    now: NotRequired[RunNow | None]  # As in the node's file, which not every user may read.


class LiveRun(NamedTuple):
    """The latest updates from all the nodes of a running job that have published one."""

    job: Job  # It ends with the oldest of those updates.
    parts: list[Part]


def live_file(store: Store, job: Job, node: str, private: bool = False) -> Path:
    """The path of a node's live file for a job."""
    name = f"{safe_name(job['cluster'])}.{job['restart_count']}.{safe_name(node)}.json"
    root = store.user_directory(job["uid"]) if private and job["uid"] is not None else store.root
    return root / "live" / job["raw_id"] / name


def make_private_live_directories(store: Store, job: Job) -> None:
    """Make the job owner's user directory, and the store's own live/, closed to listing.

    The closed live/ stays empty. It tells readers to look in the user directories.
    """
    (store.root / "live").mkdir(0o751, exist_ok=True)
    if job["uid"] is not None:
        make_user_directory(store, job["uid"], private=True)


def write_live(path: Path, job: Job, part: Part, private: bool, now: RunNow | None = None) -> None:
    """Replace a live file. It is not synced to disk, since the next one follows soon."""
    path.parent.parent.mkdir(0o751 if private else 0o755, exist_ok=True)
    path.parent.mkdir(0o750 if private else 0o755, exist_ok=True)
    temporary = path.with_suffix(".tmp")
    temporary.touch(0o640 if private else 0o644)
    if private and job["uid"] is not None:
        open_to_owner(path.parent, job["uid"])
        open_to_owner(temporary, job["uid"])
    temporary.write_text(
        json.dumps(LiveUpdate(format_version=VERSION, job=job, part=part, now=now))
    )
    temporary.rename(path)


def remove_live(path: Path) -> None:
    """Remove a live file, and the job's directory if no other node has a file there."""
    with suppress(OSError):
        path.unlink(missing_ok=True)
        path.parent.rmdir()


def remove_abandoned(store: Store) -> None:
    """Remove the live files of jobs that have not been updated for a day, as when a node died."""
    for directory in (*store.root.glob("live/*"), *store.root.glob("users/*/own/live/*")):
        with suppress(OSError):
            if directory.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                import shutil  # Only here, since every report loads this module.

                shutil.rmtree(directory, ignore_errors=True)


def live_ids(store: Store) -> set[str]:
    """The raw ids of the jobs that have live files which the caller may list."""
    found: set[str] = set()
    for directory in live_directories(store, ""):
        with suppress(OSError):
            found.update(os.listdir(directory))
    return found


def read_live(store: Store, raw_id: str, uid: int | None = None) -> list[LiveRun]:
    """Each cluster's running job with this id. Of several runs, it is the one updated last.

    On a private site, the owner's `uid` saves a look into every user's directory.
    """
    runs: dict[tuple[str, int], list[LiveUpdate]] = defaultdict(list)
    for update in _read_updates(store, raw_id, uid):
        runs[update["job"]["cluster"], update["job"]["restart_count"]].append(update)
    oldest_first = sorted(runs.values(), key=lambda run: max(map(_end_unix_seconds, run)))
    latest = {updates[0]["job"]["cluster"]: updates for updates in oldest_first}
    return [_joined(updates) for updates in latest.values()]


def read_now(store: Store, cluster: str, raw_id: str) -> dict[str, list[RunNow]]:
    """The entries of one of the caller's jobs by node. A requeued job may have several on one."""
    entries = defaultdict(list)
    for update in _read_updates(store, raw_id, os.geteuid()):
        if update["job"]["cluster"] == cluster and (now := update.get("now")):
            entries[update["part"]["node"]["name"]].append(now)
    return entries


def _joined(updates: list[LiveUpdate]) -> LiveRun:
    job = min(updates, key=_end_unix_seconds)["job"]
    parts = {update["part"]["node"]["name"]: update["part"] for update in updates}
    for part in parts.values():
        fill_defaults(part["node"])
    return LiveRun(job, [parts[name] for name in job["nodes"] if name in parts])


def _end_unix_seconds(update: LiveUpdate) -> float:
    return update["job"]["end_unix_seconds"]


def _read_updates(store: Store, raw_id: str, uid: int | None) -> Iterator[LiveUpdate]:
    """Every live file of this id that the caller may read, and whose format we know."""
    for directory in live_directories(store, raw_id, uid):
        for path in _json_files(directory):
            try:
                update: LiveUpdate = json.loads(path.read_text())
            except (OSError, ValueError):  # It was just removed, or cut short by a crash.
                continue
            if update["format_version"] <= VERSION:
                yield update


def _json_files(directory: Path) -> list[Path]:
    with suppress(OSError):
        return [directory / name for name in os.listdir(directory) if name.endswith(".json")]
    return []
