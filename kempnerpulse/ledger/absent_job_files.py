"""Finding the job files that the ledger lacks, whatever sync's state says."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.core.errors import KpulseError

from .database import Ledger
from .new_job_files import NewJobFiles, first_profile
from .profile import Profile

# As in resolve.sql, a partial job file and the fuller one that followed it are one run's.
RUN_OF_FILE = r"regexp_replace(file, '\.partial\d+', '')"


class AbsentJobFiles(NamedTuple):
    """How many job files a store has, and those of them that no command counts."""

    job_files: int
    readable: list[str]  # Relative to the store's jobs/.
    unreadable: list[str]  # A sentence for each.


def find_absent(ledger: Ledger) -> AbsentJobFiles:
    """Load the ledger, and look for every job file in it.

    Those that came after the last sync are not absent, since every command reads them too.
    """
    store = ledger.store
    # Listed first, so that a file that comes meanwhile is not missed in the ledger.
    names = ({"file": f"{b}/{name}"} for b in store.buckets() for name in store.files_in(b))
    listing = ledger.table_of(names, {"file": "VARCHAR"})
    ledger.add_profiles(NewJobFiles(store, ledger.files, lambda _: None))
    ledger.load()
    ((job_files,),) = ledger.db.execute(f"SELECT count(*) FROM {listing}").fetchall()
    absent = AbsentJobFiles(job_files, [], [])
    for file, stored_nodes in ledger.db.execute(f"""
        WITH stored AS (SELECT file, profile.nodes_reported FROM runs WHERE file IS NOT NULL)
        SELECT file, nodes_reported
        FROM (SELECT file, {RUN_OF_FILE} AS run FROM {listing} ANTI JOIN stored USING (file))
        LEFT JOIN (SELECT {RUN_OF_FILE} AS run, nodes_reported FROM stored) USING (run)
        ORDER BY file""").fetchall():
        try:
            nodes = len(read_summary(store.jobs / file)["nodes"])
        except KpulseError as error:
            absent.unreadable.append(str(error))
            continue
        if stored_nodes is None or stored_nodes < nodes:
            absent.readable.append(file)
    return absent


def profiles_of(ledger: Ledger, absent: AbsentJobFiles) -> Iterator[Profile]:
    """The records of the absent job files that can be read."""
    for file in absent.readable:
        yield first_profile(file, read_summary(ledger.store.jobs / file))
