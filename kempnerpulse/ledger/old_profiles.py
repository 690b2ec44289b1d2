"""Correcting the profile records that the first release wrote, some at each sync.

They do not say how much of a run was sampled, so ten hours with one of samples were billed for
one. Their job files' summaries do say, so no samples are read. Such a record is known by a field
that it lacks. Nothing else marks the progress, so a sync that is killed loses only its own work.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import duckdb

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count

from .database import Ledger
from .profile import Profile, profile_of

# A sync stops at either of these.
_MOST_FILES = 10_000
_MOST_SECONDS = 30
_RETRY_SECONDS = 86400  # For a job file that could not be read.


class _OldRecord(NamedTuple):
    """A job file whose newest record is the first release's."""

    file: str
    summarised_unix_seconds: float


def correct_old_profiles(ledger: Ledger, warn: Callable[[str], None]) -> None:
    """Save new records for the latest runs that have old ones, and say what is left."""
    failed = ledger.files.uncorrected.read()
    now = time.time()
    recently_failed = [file for file, at in failed.items() if 0 <= now - at < _RETRY_SECONDS]
    due, due_count = _find_due(ledger, recently_failed)
    if not due:
        return
    errors: dict[str, KpulseError] = {}
    corrected = ledger.add_profiles(_corrected(ledger.store, due, errors))
    ledger.save()
    if errors:
        ledger.files.uncorrected.write(failed | dict.fromkeys(errors, now))
    if new_errors := [error for file, error in errors.items() if file not in failed]:
        warn(
            f"The first release's energy stays for {count(len(new_errors), 'run')} whose job "
            f"file cannot be read. For example: {new_errors[0]}"
        )
    if left := due_count - corrected - len(errors):
        warn(
            f"{count(left, 'run')} may still have too little energy, since the first release "
            "counted only sampled time. The next syncs go on correcting them."
        )


def _find_due(ledger: Ledger, passed_over: Sequence[str]) -> tuple[list[_OldRecord], int]:
    """The latest old records that one sync may correct, and how many there are in all."""
    segments = ledger.files.segments()
    profiles = ledger.stored_profiles()
    skipped = ledger.table_of(({"file": file} for file in passed_over), {"file": "VARCHAR"})
    query = f"""
        WITH old AS MATERIALIZED (
            SELECT file, max(summarised_unix_seconds) AS summarised, max(end_unix_seconds) AS ended
            FROM {profiles} WHERE file IS NOT NULL AND judged_gpus IS NULL GROUP BY file
        ),
        corrected AS (
            SELECT file FROM {profiles} JOIN old USING (file)
            WHERE judged_gpus IS NOT NULL AND summarised_unix_seconds > summarised
        )
        SELECT file, summarised, count(*) OVER ()
        FROM old ANTI JOIN corrected USING (file) ANTI JOIN {skipped} USING (file)
        ORDER BY ended DESC, file LIMIT {_MOST_FILES}"""
    try:
        rows = ledger.db.execute(query).fetchall()
    except duckdb.Error:
        if ledger.files.segments() == segments:
            raise
        return [], 0  # Another sync has just compacted, and the next one goes on.
    return [_OldRecord(file, at) for file, at, _ in rows], rows[0][2] if rows else 0


def _corrected(
    store: Store, due: Sequence[_OldRecord], errors: dict[str, KpulseError]
) -> Iterator[Profile]:
    """The new records, until the time is up. The errors of unreadable files go into `errors`."""
    deadline = time.monotonic() + _MOST_SECONDS
    for old in due:
        try:
            profile = profile_of(old.file, read_summary(store.jobs / old.file))
        except KpulseError as error:
            errors[old.file] = error
        else:
            # Just later than the old record, so that a rebuild wins whenever it is made.
            profile["summarised_unix_seconds"] = old.summarised_unix_seconds + 0.001
            yield profile
        if time.monotonic() > deadline:
            return
