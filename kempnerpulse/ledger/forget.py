"""Forgetting a person: their files go, and their runs stay in the ledger under a pseudonym.

Each step can be repeated, so a second run finishes the work of one that was killed.
"""

from __future__ import annotations

import pwd
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.node.pending_parts import STALE_SECONDS
from kempnerpulse.archive.store.atomic import as_service_account, replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.removal import (
    remove_dead_links,
    remove_digests,
    remove_live_files,
    with_partial_files,
)
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count

from .billing.books import Books
from .damage import checksum
from .database import Ledger, read_parquet
from .files import LedgerFiles, listed
from .forgotten import Forgotten
from .new_job_files import NewJobFiles
from .origin_rows import IS_RUN, insert_facts
from .queries import current_ledger
from .retention import require_whole
from .selection import Selection


class Forgetting(NamedTuple):
    """What forgetting a user changed, or would change. These are public keys."""

    dry_run: bool
    pseudonym: str | None  # A dry run makes none.
    runs: int
    job_files: int
    closed_months: list[str]  # They keep the name.
    left: list[str]  # Other files and directories that may hold it.


class _Traces(NamedTuple):
    """Where a user is in the store."""

    runs: int
    files: list[Path]
    uids: list[int]  # Only those that are nobody else's.


def forget(settings: Settings, user: str, dry_run: bool, warn: Callable[[str], None]) -> Forgetting:
    """Forget a user's jobs until now. KpulseError if they have none, or any that has not ended."""
    store = Store(settings.store_path)
    with as_service_account(settings):
        forgotten = Forgotten(store)
        traces = _find(store, user, forgotten, warn)
        _refuse_pending_parts(store, user)
        books = Books(store)
        names = {user, *map(str, traces.uids)}  # Slurm gives the uid once the login is gone.
        months = [
            month
            for month in sorted(books.closed)
            if any(
                line["user"] in names
                for bill in books.record(month)["accounts"]
                for line in bill["lines"]
            )
        ]
        damaged = LedgerFiles(store).damaged
        left = [str(damaged)] if listed(damaged) else []
        pseudonym = None
        if not dry_run:
            pseudonym = forgotten.add(user, traces.uids, time.time(), settings.private)
            _save_new_files(store, settings.private)
            _remove_files(store, traces)
            remove_live_files(store, user)
            remove_digests(store, user)
            _strip_imports(store, settings.private)
            _strip_months(store, settings.private, user, traces.uids)
            left += _months_that_name(store, user)
    return Forgetting(dry_run, pseudonym, traces.runs, len(traces.files), months, left)


def _find(store: Store, user: str, forgotten: Forgotten, warn: Callable[[str], None]) -> _Traces:
    pseudonym = forgotten.pseudonym(user)
    names = {"names": [user, *filter(None, [pseudonym])]}
    own = "list_contains($names, {})"
    ran = own.format('coalesce(profile."user", "user")')
    either = f"""({own.format('"user"')} OR {ran})"""
    with current_ledger(store, warn, live=Selection(filters={"user": [user]})) as ledger:
        require_whole(ledger)
        ((runs, unfinished, files, uids),) = ledger.db.execute(
            f"""SELECT count(*) FILTER (counted),
                list(id) FILTER (counted AND state IN ('PENDING', 'RUNNING', 'SUSPENDED')),
                list(file) FILTER (file IS NOT NULL AND {ran}),
                list(DISTINCT if({ran}, coalesce(profile.uid, uid), uid))
            FROM runs WHERE {either}""",
            names,
        ).fetchall()
        others = ledger.db.execute(
            f"""SELECT DISTINCT uid FROM runs WHERE NOT {own.format('"user"')}
            AND "user" <> uid::VARCHAR AND NOT coalesce({ran}, false)
            -- A job that was moved to this user still has the uid of the one who ran it.
            UNION SELECT profile.uid FROM runs
            WHERE NOT {ran} AND profile."user" <> profile.uid::VARCHAR""",
            names,
        ).fetchall()
    if not runs and not files and not pseudonym:
        raise KpulseError(f"The store has no job of {user!r}. Check the name.")
    if unfinished:
        raise KpulseError(
            f"{user} has {count(len(unfinished), 'job')} that had not ended at the last sync, such "
            f"as {unfinished[0]}. Run `kpulse sync` once they have, and then this again."
        )
    candidates = {uid for uid in uids or () if uid is not None}
    if pseudonym:  # A run that was killed may have taken their uids out of the ledger.
        directories = filter(str.isdigit, [*listed(store.root / "users"), *listed(store.stacks)])
        candidates |= {int(uid) for uid in directories if forgotten.pseudonym(uid) == pseudonym}
    with suppress(KeyError):
        candidates.add(pwd.getpwnam(user).pw_uid)
    only_theirs = [uid for uid in candidates - {uid for (uid,) in others} if _may_be(uid, user)]
    paths = with_partial_files(store.jobs / file for file in files or ())
    return _Traces(runs, paths, only_theirs)


def _refuse_pending_parts(store: Store, user: str) -> None:
    """Raise KpulseError if a later sync would make a job file with the user's name."""
    for directory in listed(store.pending_parts):
        job = None
        with suppress(OSError, KeyError, ValueError, StopIteration):  # Gone, or damaged.
            job = Parts([next((store.pending_parts / directory).glob("*.part"))]).job
        if job and job["user"] == user:
            raise KpulseError(
                f"Job {job['id']} of {user} still waits for a node to report. Run `kpulse sync` "
                f"in {STALE_SECONDS / 60:.0f} minutes, and then this again."
            )


def _may_be(uid: int, user: str) -> bool:
    """False if the uid has been given to somebody else."""
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name == user
    return True


def _save_new_files(store: Store, private: bool) -> None:
    """Put the job files that no sync has read into the ledger, so that no total changes."""
    with Ledger(store, private) as ledger:
        ledger.add_profiles(new := NewJobFiles(store, ledger.files, lambda _: None))
        ledger.save()
        new.remember()


def _remove_files(store: Store, traces: _Traces) -> None:
    for uid in traces.uids:
        for directory in (store.stacks / str(uid), store.user_directory(uid).parent):
            with suppress(FileNotFoundError):
                shutil.rmtree(directory)
    for path in traces.files:
        path.unlink(missing_ok=True)
    remove_dead_links(store)


def _strip_imports(store: Store, private: bool) -> None:
    """Write again the ledger's copies of the dumps that name anyone forgotten."""
    files = LedgerFiles(store, private)
    for path in (
        files.imports / name for name in listed(files.imports) if name.endswith(".parquet")
    ):
        with Ledger(store, private) as ledger:
            ledger.add_facts(path)
            ledger.forgotten.strip_facts(ledger.db)
            users = 'SELECT accounting."user", accounting.uid FROM '
            copy = read_parquet([path])
            if not ledger.db.execute(f"{users} {copy} EXCEPT {users} facts LIMIT 1").fetchall():
                continue
            description = f"(SELECT description FROM {copy} LIMIT 1) AS description"
            with replacing(path) as temporary:
                ledger.export(f"SELECT *, {description} FROM facts", temporary)
                files.receipts.add(path, 0, checksum(temporary))  # Either checksum now passes.


def _strip_months(store: Store, private: bool, user: str, uids: list[int]) -> None:
    """Have the user's stored rows resolved again, which strips them, and drop the old files."""
    names = {"names": [user, *map(str, uids)]}
    files = LedgerFiles(store, private)
    with Ledger(store, private) as ledger:
        if months := [files.runs / month["name"] for month in files.manifest()["months"].values()]:
            stored = read_parquet(months)
            ledger.db.execute(
                f"""CREATE TABLE named AS SELECT number FROM {stored}
                WHERE list_has_any($names, [coalesce("user", uid::VARCHAR), profile."user"])
                    -- The records behind a merged one may have another user than it has.
                    OR (NOT ({IS_RUN}) AND contains(name, $quoted))""",
                names | {"quoted": f'\\"{user}\\"'},
            )
            ledger.db.execute(insert_facts(f"{stored} SEMI JOIN named USING (number)"))
            ledger.save()
        ledger.compact(force=True)
    files.sweep(at_once=True)


def _months_that_name(store: Store, user: str) -> list[str]:
    """The files of months that still have the name in a run from before it was forgotten.

    No sweep removes one that a killed compaction left, since its manifest may have been lost.
    """
    found = []
    with Ledger(store) as ledger:
        moment = "coalesce(submit_unix_seconds, begins, 0)"
        is_due = f"{ledger.forgotten.pseudonym_sql('$user', moment)} IS NOT NULL"
        for path in ledger.files.month_files():
            query = f"""SELECT 1 FROM {read_parquet([path])}
                WHERE $user IN ("user", profile."user") AND {is_due} LIMIT 1"""
            with suppress(duckdb.Error):  # Only a whole file shows that it lacks the name.
                if not ledger.db.execute(query, {"user": user}).fetchall():
                    continue
            found.append(str(path))
    return found
