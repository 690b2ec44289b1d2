"""What importing a dump, or undoing that, changes in the bills.

It compares the ledger's rows of the dump's jobs before and after, so it needs no rules of its own.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.maths import ratio

from .database import Ledger, read_parquet
from .new_job_files import NewJobFiles

# What a dump can change in a run beside its payer, by the words for it, with the columns of `runs`.
_DETAILS = {
    "time": ("start_unix_seconds", "end_unix_seconds", "elapsed_seconds"),
    "state": ("state", "exit_code"),
    "partition or QOS": ("partition", "qos"),
    "allocation": ("cpus", "gpus", "gpu_model", "node_count", "node_list"),
    "CPU time": ("cpu_seconds",),
    "allocated memory": ("memory_bytes",),
    "peak memory": ("memory_peak_bytes",),
    "GPU busy time": ("accounted_gpu_fraction", "gpu_efficiency"),
}


class AccountChange(NamedTuple):
    """What an account gains, or loses if it is negative. Hours that are unknown are None."""

    account: str | None
    runs: int
    core_hours: float | None
    gpu_hours: float | None
    cpu_hours: float | None  # CPU time that was used.


class PayerChange(NamedTuple):
    """Runs that have one user and account in the ledger, and another afterwards or in a dump."""

    old_user: str | None
    old_account: str | None
    new_user: str | None
    new_account: str | None
    runs: int
    first_id: str


class DetailChange(NamedTuple):
    """Runs that are in the ledger before and afterwards, and differ in one of the `_DETAILS`."""

    detail: str
    runs: int
    first_id: str


class Effect(NamedTuple):
    """The changes to the bills. The lists of payers have the most runs first."""

    accounts: list[AccountChange]
    moved: list[PayerChange]
    overruled: list[PayerChange]  # The dump names another payer, but Slurm's record stands.
    details: list[DetailChange]


class Comparison:
    """Notes the rows of the jobs in the Parquet file `records`, in a scratch directory."""

    def __init__(self, store: Store, records: Path, scratch: Path) -> None:
        self._store = store
        self._records = records
        self._before = scratch / "before.parquet"
        self._after = scratch / "after.parquet"
        self._note(self._before, with_records=False)

    def effect(self, predicted: bool = False) -> Effect:
        """What has changed since this was made or, if `predicted`, would by adding the records."""
        self._note(self._after, with_records=predicted)
        before, after = read_parquet([self._before]), read_parquet([self._after])
        dump = f"(SELECT accounting.* FROM {read_parquet([self._records])})"
        with Ledger(self._store) as ledger:
            return Effect(
                _account_changes(ledger, before, after),
                _payer_changes(ledger, before, after),
                _payer_changes(ledger, after, dump),
                _detail_changes(ledger, before, after),
            )

    def _note(self, path: Path, with_records: bool) -> None:
        with Ledger(self._store) as ledger:
            if with_records:
                ledger.add_facts(self._records)
            # As every command does, it counts the job files that no sync has read yet.
            ledger.add_profiles(NewJobFiles(self._store, ledger.files, lambda _: None))
            ledger.load()
            details = ", ".join(f'"{name}"' for names in _DETAILS.values() for name in names)
            rows = f"""
                WITH numbers AS (
                    SELECT DISTINCT job_number(unnest([accounting.id, accounting.raw_id]))
                    FROM {read_parquet([self._records])}
                )
                SELECT cluster, id, raw_id, submit_unix_seconds, "user", account,
                    core_seconds, gpu_seconds, {details}
                FROM runs
                WHERE counted AND (number IN (FROM numbers) OR raw_number IN (FROM numbers))"""
            ledger.export(rows, path)


def _account_changes(ledger: Ledger, before: str, after: str) -> list[AccountChange]:
    found = ledger.db.execute(f"""
        SELECT account, sum(sign) AS runs, round(sum(sign * core_seconds), 2) AS core_change,
            round(sum(sign * gpu_seconds), 2) AS gpu_change,
            round(sum(sign * cpu_seconds), 2) AS cpu_change
        FROM (SELECT -1 AS sign, * FROM {before} UNION ALL SELECT 1, * FROM {after})
        GROUP BY account HAVING runs <> 0 OR core_change <> 0 OR gpu_change <> 0 OR cpu_change <> 0
        ORDER BY account""").fetchall()
    return [
        AccountChange(account, runs, ratio(core, 3600), ratio(gpu, 3600), ratio(cpu, 3600))
        for account, runs, core, gpu, cpu in found
    ]


def _payer_changes(ledger: Ledger, old: str, new: str) -> list[PayerChange]:
    """The runs that both tables have, with another user or account. Unknown is not another."""
    found = ledger.db.execute(f"""
        SELECT old."user", old.account, new."user", new.account,
            count(DISTINCT (old.cluster, old.id, old.start)) AS runs, min(old.id) AS first_id
        FROM {_differing_pairs(old, new, '"user", account')}
            AND (old."user" <> new."user" OR old.account <> new.account)
        GROUP BY 1, 2, 3, 4 ORDER BY runs DESC, first_id""").fetchall()
    return [PayerChange._make(row) for row in found]


def _detail_changes(ledger: Ledger, before: str, after: str) -> list[DetailChange]:
    # Most dumps change few of the runs that were there, so those are found once.
    ledger.db.execute(f"CREATE TABLE replaced AS FROM {before} EXCEPT FROM {after}")
    if not ledger.db.execute("FROM replaced LIMIT 1").fetchone():
        return []
    ledger.db.execute(f"CREATE TABLE replacing AS FROM {after} EXCEPT FROM {before}")
    changes = []
    for detail, names in _DETAILS.items():
        value = "[" + ", ".join(f'CAST("{name}" AS VARCHAR)' for name in names) + "] AS value"
        ((runs, first_id),) = ledger.db.execute(f"""
            SELECT count(DISTINCT (old.cluster, old.id, old.start)), min(old.id)
            FROM {_differing_pairs("replaced", "replacing", value)}
                AND old.value IS DISTINCT FROM new.value""").fetchall()
        if runs:
            changes.append(DetailChange(detail, runs, first_id))
    return changes


def _differing_pairs(old: str, new: str, compared: str) -> str:
    """The SQL, from after FROM to the end of WHERE, that pairs a run's rows `old` and `new`.

    Rows that are alike in both are set aside first, since without dates any two of an id match.
    """
    columns = f"""cluster, id, {compared}, unnest([id, raw_id]) AS known_as,
        submit_unix_seconds AS submit, start_unix_seconds AS start"""
    old_rows, new_rows = f"SELECT {columns} FROM {old}", f"SELECT {columns} FROM {new}"
    return f"""({old_rows} EXCEPT {new_rows}) old JOIN ({new_rows} EXCEPT {old_rows}) new
        USING (known_as)
        WHERE coalesce(old.cluster = new.cluster, true)
            AND coalesce(old.start = new.start, old.submit = new.submit, true)"""
