"""Refusing a dump whose jobs would count twice."""

from __future__ import annotations

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

from .database import Ledger


def refuse_duplicates(store: Store, staged: str) -> None:
    """Raise an error if the ledger has the `staged` records' jobs under other starts or ids."""
    with Ledger(store) as ledger:
        if not ledger.files.manifest()["months"] and not ledger.files.segments():
            return
        ledger.load()
        ledger.add_accounting(staged)
        _refuse_another_zone(ledger)
        _refuse_other_ids(ledger)


def _refuse_another_zone(ledger: Ledger) -> None:
    """Refuse a dump that was read in another time zone than the ledger's records of its jobs.

    A run is known by its start, so the shifted runs would be taken for new ones.
    """
    shifts = ledger.db.execute("""
        SELECT shift, count(*) FROM (
            SELECT arg_min(new.start_unix_seconds - old.start_unix_seconds,
                abs(new.start_unix_seconds - old.start_unix_seconds)) AS shift
            FROM (SELECT accounting.* FROM facts) new JOIN (SELECT accounting.* FROM runs) old
            ON old.id = new.id AND old.elapsed_seconds = new.elapsed_seconds
            WHERE old.state = new.state AND new.elapsed_seconds > 0
                AND new.state NOT IN ('REQUEUED', 'PREEMPTED', 'NODE_FAIL')
                AND coalesce(old.cluster = new.cluster, true)
                AND coalesce(old."user" = new."user", true)
            GROUP BY new.id, new.start_unix_seconds
        ) WHERE abs(shift) <= 26 * 3600 AND shift % 900 = 0
        GROUP BY 1 ORDER BY 2 DESC, abs(shift)
    """).fetchall()
    shift_seconds, jobs = shifts[0] if shifts else (0, 0)
    if shift_seconds:
        raise KpulseError(
            f"{jobs:,} of these jobs are in the ledger with starts {shift_seconds / -3600:+g} h "
            "apart, and would count twice. Import with the --timezone that the dump was made in. "
            "If the earlier import had it wrong, undo it: see `kpulse import list`."
        )


def _refuse_other_ids(ledger: Ledger) -> None:
    """Refuse a dump with only raw ids if the ledger has only array ids, and the other way round.

    Nothing ties the task 10_1 to its raw id 11. But one member of each array or heterogeneous job
    has the whole job's number, 10, as its raw id, and that reveals the duplicates.
    """
    found = ledger.db.execute("""
        WITH records AS NOT MATERIALIZED (
            SELECT true AS new, accounting.* FROM facts
            UNION ALL BY NAME
            SELECT false AS new, accounting.* FROM runs WHERE accounting IS NOT NULL
        ),
        members AS (FROM records WHERE raw_id IS NULL AND regexp_matches(id, '[_+]'))
        SELECT plain.id FROM members member JOIN records plain
        ON plain.id = CAST(job_number(member.id) AS VARCHAR) AND plain.new <> member.new
        WHERE coalesce(plain.cluster = member.cluster, true)
            AND coalesce(plain."user" = member."user", true)
            AND coalesce(plain.account = member.account, true)
        GROUP BY plain.id
        -- Tasks that wait have no raw id in any dump, and an id may have been used again.
        HAVING bool_or(member.elapsed_seconds > 0) AND bool_or(coalesce(
            plain.start_unix_seconds = member.start_unix_seconds,
            plain.submit_unix_seconds = member.submit_unix_seconds,
            nullif(plain.elapsed_seconds, 0) = nullif(member.elapsed_seconds, 0), true))
        ORDER BY plain.id LIMIT 1
    """).fetchone()
    if found:
        raise KpulseError(
            f"The array or heterogeneous job {found[0]} would count twice: of this dump and an "
            "earlier one, one has only JobID and the other only JobIDRaw. Dump both columns."
        )
