"""Adds a run's recorded stacks to its report, for a reader who may read them.

No report has them unless a command asks for this, since some reports are made for other people.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.reports.lookup import stores
from kempnerpulse.reports.model import Report

_NO_ACLS = (
    "You cannot read your recorded stacks, since the store's file system has no POSIX ACLs. "
    "Ask an admin for the report."
)


def add_stacks(reports: Iterable[Report], settings: Settings) -> None:
    """Set each report's `stacks`, and name the function and line in the findings that can."""
    with_stacks = [store for store in stores(settings) if os.path.isdir(store.stacks)]
    for report in reports if with_stacks else ():
        if paths := [path for store in with_stacks for path in _files_of(report, store)]:
            # Only here, since every report comes this way.
            from .evidence import add_evidence
            from .reading import outline_of_files

            report["stacks"] = outline_of_files(paths)
            add_evidence(report, settings)
        elif report["profiled"] and any(_shuts_out_owner(report, store) for store in with_stacks):
            report["stacks"] = {
                "files": [],
                "looks": 0,
                "cpu_seconds": None,
                "problems": [_NO_ACLS],
            }


def _files_of(report: Report, store: Store) -> list[Path]:
    """The run's stack files in a store. There are none for a reader who may not read them."""
    from kempnerpulse.archive.store.stack_files import command_file_name, node_files

    job = report["job"]
    uid, cluster, raw_id = job["uid"], job["cluster"], job["raw_id"]
    if uid is None or not cluster or not raw_id:
        return []
    directory = store.stack_directory(uid, cluster, raw_id)
    with suppress(OSError):
        if job["source"] == "run" and report["file"]:
            path = directory / command_file_name(Path(report["file"]))
            return [path] if path.exists() else []
        if job["source"] == "hooks":
            start, end = job["start_unix_seconds"] or 0, job["end_unix_seconds"] or 0
            return node_files(directory, job["restart_count"] or 0, start, end)
    return []


def _shuts_out_owner(report: Report, store: Store) -> bool:
    """True if the caller owns this run, and has stacks in the store that they cannot open."""
    own = store.stacks / str(os.geteuid())
    return report["job"]["uid"] == os.geteuid() and own.exists() and not os.access(own, os.X_OK)
