"""The summaries of commands that `kpulse run` is profiling now: commands/ID@NODE.PID.json.

They lie apart from running jobs' summaries, since a command inside a job has that job's id.
"""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from kempnerpulse.core.job import Job
from kempnerpulse.summary.model import VERSION, Part

from .paths import Store, safe_name


class LiveCommand(TypedDict):
    """The contents of one file."""

    format_version: int
    job: Job  # It ends with the latest sample.
    part: Part | None  # None until the first summary.
    stale_after_unix_seconds: float  # By then, whoever wrote it has died if there is no newer one.


def command_file(store: Store, job: Job, pid: int) -> Path:
    """The path of a command's file."""
    return store.root / "commands" / f"{job['id']}@{safe_name(job['nodes'][0])}.{pid}.json"


def write_command(path: Path, command: LiveCommand, private: bool) -> None:
    """Replace a command's file. It is not synced to disk, since the next one follows soon."""
    path.parent.mkdir(0o750 if private else 0o755, parents=True, exist_ok=True)
    temporary = path.with_suffix(".tmp")
    temporary.write_text(json.dumps(command))
    temporary.rename(path)


def read_commands(store: Store) -> list[LiveCommand]:
    """The commands that are still running, of those that the caller may read."""
    found = []
    with suppress(OSError):
        for path in (store.root / "commands").glob("*.json"):
            with suppress(OSError, ValueError):  # It has just been removed.
                command: LiveCommand = json.loads(path.read_text())
                is_known = command["format_version"] <= VERSION
                if is_known and time.time() < command["stale_after_unix_seconds"]:
                    found.append(command)
    return found
