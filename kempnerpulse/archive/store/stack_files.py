"""Recorded stacks in the store: stacks/UID/CLUSTER/THOUSAND/RAWID/NAME, one for each run and node.

NAME is RESTARTS.START.NODE.stacks, or for `kpulse run` the job file's name with that ending. On
every site, stacks/UID is open only to that user and to the admins, and so is each file.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import Job

from .atomic import as_service_account, open_to_owner, replacing
from .paths import Store, safe_name

_CLOCK_SLACK_SECONDS = 60


class RemovedStacks(NamedTuple):
    """A stack file that was pruned."""

    file: str
    job: str  # The raw id.
    size_bytes: int


def node_file_name(job: Job, node: str) -> str:
    """The name of a node's file. `job` starts when that node's prolog ran."""
    return f"{job['restart_count']}.{int(job['start_unix_seconds'])}.{safe_name(node)}.stacks"


def command_file_name(job_file: Path) -> str:
    """The name of the file of a `kpulse run`, of which several may share an id and a start."""
    return f"{job_file.stem}.stacks"


def write_stacks(store: Store, job: Job, name: str, data: bytes) -> None:
    """Write or replace a stack file, for the job's owner and the writer's group to read."""
    if (uid := job["uid"]) is None:
        return
    is_own = uid == os.geteuid()  # The writer's group is then not the admins'.
    store.stacks.mkdir(0o751, exist_ok=True)
    users = store.stacks / str(uid)
    users.mkdir(0o700 if is_own else 0o750, exist_ok=True)
    if not is_own:
        open_to_owner(users, uid)
    with replacing(store.stack_directory(uid, job["cluster"], job["raw_id"]) / name) as temporary:
        temporary.touch(0o600 if is_own else 0o640)
        if not is_own:
            open_to_owner(temporary, uid)
        temporary.write_bytes(data)


def node_files(directory: Path, restart_count: int, start: float, end: float) -> list[Path]:
    """Each node's file of the run between these Unix times, and none of another with its id."""
    nearest: dict[str, tuple[float, str]] = {}
    for name in os.listdir(directory):
        match = re.fullmatch(rf"{restart_count}\.(\d+)\.(.+)\.stacks", name)
        if match and start - _CLOCK_SLACK_SECONDS <= int(match[1]) <= end + _CLOCK_SLACK_SECONDS:
            candidate = abs(int(match[1]) - start), name
            nearest[match[2]] = min(candidate, nearest.get(match[2], candidate))
    return [directory / name for _, (_, name) in sorted(nearest.items())]


def remove_old_stacks(
    settings: Settings, before_unix_seconds: float, dry_run: bool
) -> list[RemovedStacks]:
    """Remove the files that were last written before a time, and the directories left empty."""
    removed = []
    with as_service_account(settings):
        for directory in sorted(Store(settings.store_path).stacks.glob("*/*/*/*")):
            for path in sorted(directory.glob("*")):
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    if status.st_mtime < before_unix_seconds:
                        if not dry_run:
                            path.unlink()
                        removed.append(RemovedStacks(str(path), directory.name, status.st_size))
            if not dry_run:
                with suppress(OSError):
                    directory.rmdir()
    return removed
