"""Running jobs' summaries in the store: live/RAWID/CLUSTER.RESTARTS.NODE.json, one per node.

On a private site, anyone could try ids there, so each user's own directory has a live/ instead.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kempnerpulse.core.job import Job
from kempnerpulse.summary.model import VERSION, Part, fill_defaults

from .atomic import open_to_owner
from .paths import Store, safe_name
from .user_index import make_user_directory

_ABANDONED_SECONDS = 86400


class LiveRun(NamedTuple):
    job: Job  # Until the oldest of its nodes' updates.
    parts: list[Part]


def live_file(store: Store, job: Job, node: str, private: bool = False) -> Path:
    name = f"{safe_name(job['cluster'])}.{job['restart_count']}.{safe_name(node)}.json"
    root = store.user_directory(job["uid"]) if private and job["uid"] is not None else store.root
    return root / "live" / job["raw_id"] / name


def open_live(store: Store, job: Job) -> None:
    """Prepare a private site's directories. That live/ is closed tells readers where to look."""
    (store.root / "live").mkdir(0o751, exist_ok=True)
    if job["uid"] is not None:
        make_user_directory(store, job["uid"], private=True)


def write_live(path: Path, job: Job, part: Part, private: bool) -> None:
    """Never synced: the next one is less than a minute away."""
    path.parent.parent.mkdir(0o751 if private else 0o755, exist_ok=True)
    path.parent.mkdir(0o750 if private else 0o755, exist_ok=True)
    temporary = path.with_suffix(".tmp")
    temporary.touch(0o640 if private else 0o644)
    for closed in (path.parent, temporary) if private and job["uid"] is not None else ():
        open_to_owner(closed, job["uid"] or 0)
    temporary.write_text(json.dumps({"format_version": VERSION, "job": job, "part": part}))
    temporary.rename(path)


def remove_live(path: Path) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)
        path.parent.rmdir()


def remove_abandoned(store: Store) -> None:
    """What nodes left as they died."""
    for folder in (*store.root.glob("live/*"), *store.root.glob("users/*/own/live/*")):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)


def is_live(store: Store, raw_id: str = "") -> bool:
    """Whether that job, or without an id any job, may have a running summary."""
    return any(map(os.path.isdir, _folders(store, raw_id)))


def _folders(store: Store, raw_id: str) -> Iterator[Path]:
    yield store.root / "live" / raw_id
    yield store.user_directory(os.geteuid()) / "live" / raw_id
    with suppress(OSError):
        if not (store.root / "live").stat().st_mode & stat.S_IROTH:  # Only admins get further.
            for uid in filter(str.isdigit, os.listdir(store.root / "users")):
                if int(uid) != os.geteuid():
                    yield store.user_directory(int(uid)) / "live" / raw_id


def _updates(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [folder / name for name in os.listdir(folder) if name.endswith(".json")]
    return []


def read_live(store: Store, raw_id: str) -> LiveRun | None:
    """The run of this id that reported last."""
    runs: dict[tuple[str, int], list[dict[str, Any]]] = defaultdict(list)
    with suppress(OSError):
        for path in (p for folder in _folders(store, raw_id) for p in _updates(folder)):
            with suppress(OSError, ValueError):  # Just removed, or cut short by a crash.
                if (update := json.loads(path.read_text()))["format_version"] <= VERSION:
                    runs[update["job"]["cluster"], update["job"]["restart_count"]].append(update)
    if not runs:
        return None
    updates = max(runs.values(), key=lambda run: max(u["job"]["end_unix_seconds"] for u in run))
    job = min((update["job"] for update in updates), key=lambda job: job["end_unix_seconds"])
    parts = {update["part"]["node"]["name"]: update["part"] for update in updates}
    for part in parts.values():
        fill_defaults(part["node"])
    return LiveRun(job, [parts[name] for name in job["nodes"] if name in parts])
