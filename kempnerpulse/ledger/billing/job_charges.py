"""What each job costs in a month: for the appendix, and to name the jobs behind a correction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from kempnerpulse.ledger.database import Ledger, read_parquet, sql_text
from kempnerpulse.ledger.priced_spans import cut_to_period, priced_spans
from kempnerpulse.ledger.pricing.tariff import Tariff

from .books import Reassigned
from .model import JobCharge

_KEY = 'id, cluster, account, "user"'
_LEAST_CHANGE = 1e-6  # Less is the noise of a sum.


def apply_reassignments(ledger: Ledger, entries: Sequence[Reassigned]) -> None:
    """Give the runs of a loaded ledger the accounts that they are billed to."""
    if not entries:
        return
    cases = " ".join(
        f"WHEN {_is_moved(one)} THEN {sql_text(one['account'])}" for one in reversed(entries)
    )
    ledger.db.execute(f"""
        ALTER VIEW runs RENAME TO as_accounted;
        CREATE VIEW runs AS
        SELECT * REPLACE (CASE {cases} ELSE account END AS account) FROM as_accounted""")


def _is_moved(entry: Reassigned) -> str:
    """The SQL that is true of the runs that an entry moves."""
    condition = f"""{is_job(sql_text(entry["job"]))}
        AND coalesce(cluster, '') = {sql_text(entry["cluster"] or "")}
        AND begins >= {entry["since_unix_seconds"]!r}
        AND begins < {entry["until_unix_seconds"]!r}"""
    user = entry.get("user")
    return f'{condition} AND "user" = {sql_text(user)}' if user else condition


def is_job(job_sql: str) -> str:
    """The SQL that is true of a job's runs, and of its tasks or components if it has any."""
    return f"{job_sql} IN (id, CAST(number AS VARCHAR))"


def charges_now(ledger: Ledger, tariff: Tariff, month: str, since: float, until: float) -> str:
    """The SQL of a row for each job of a month, as the ledger has it now."""
    start, end = f"{since!r}::DOUBLE", f"{until!r}::DOUBLE"
    runs = f"(FROM runs WHERE counted AND begins < {end} AND stops >= {start})"
    held = f"(SELECT {_KEY}, name, state, begins, stops, core_seconds, gpu_seconds FROM {runs})"
    parts = [cut_to_period(held, start, end, "core_seconds", "gpu_seconds")]
    keys = ["id", "cluster", "account", "user"]
    table = f"rates_{month.replace('-', '_')}"
    spans = priced_spans(ledger, tariff, runs, {}, keys, lambda bill: bill.cost, table)
    priced = cut_to_period(spans, start, end, "priced") if spans else None
    parts.append(
        f"SELECT {_KEY}, priced FROM ({priced})" if priced else "SELECT 0.0 AS priced LIMIT 0"
    )
    return f"""(
        SELECT {sql_text(month)} AS month, id, cluster, coalesce(account, 'unknown') AS account,
            coalesce("user", 'unknown') AS "user", min(begins) AS begins,
            arg_max(name, begins) AS name, arg_max(state, begins) AS state,
            sum(core_seconds) / 3600 AS core_hours, sum(gpu_seconds) / 3600 AS gpu_hours,
            sum(priced)::DOUBLE AS cost
        FROM (({parts[0]}) UNION ALL BY NAME ({parts[1]})) GROUP BY ALL
        HAVING core_hours > 0 OR gpu_hours > 0 OR cost > 0)"""


def note_changes(
    ledger: Ledger, month: str, now: str, billed: Sequence[Path], owners: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], list[str]]:
    """The jobs whose cost in a closed month is not what was billed, by account and user.

    Only those of `owners` count. Their differences join the table `changes`, for a closing.
    """
    listed = ledger.table_of(
        ({"account": account, "user": user} for account, user in owners),
        {"account": "VARCHAR", "user": "VARCHAR"},
    )
    user = (
        f"""coalesce({ledger.forgotten.pseudonym_sql('"user"', "coalesce(begins, 0)")}, "user")"""
    )
    ledger.db.execute(f"""
        INSERT INTO changes BY NAME
        SELECT month, {_KEY}, sum(cost) AS cost FROM (
            SELECT month, {_KEY}, cost FROM {now}
            UNION ALL
            SELECT month, id, cluster, account, {user}, -cost
            FROM {read_parquet(billed)} WHERE month = {sql_text(month)}
        ) SEMI JOIN {listed} USING (account, "user")
        GROUP BY ALL HAVING abs(sum(cost)) > {_LEAST_CHANGE}""")
    query = """SELECT DISTINCT account, "user", id FROM changes WHERE month = ?
        ORDER BY job_number(id), id"""
    jobs = defaultdict(list)
    for account, user, job in ledger.db.execute(query, [month]).fetchall():
        jobs[account, user].append(job)
    return jobs


def forget_changes(ledger: Ledger) -> None:
    """Make the table `changes`, empty."""
    ledger.db.execute("""CREATE OR REPLACE TABLE changes (month VARCHAR,
        id VARCHAR, cluster VARCHAR, account VARCHAR, "user" VARCHAR, cost DOUBLE)""")


class Appendix:
    """A month's jobs, to be read account by account."""

    def __init__(self, ledger: Ledger, month: str, source: str) -> None:
        self._ledger = ledger
        ledger.db.execute(
            f"CREATE TABLE appendix AS FROM {source} WHERE month = ? ORDER BY account", [month]
        )

    def __call__(self, account: str) -> Iterator[JobCharge]:
        """An account's own jobs, by user and then in the order of their starts."""
        columns = ", ".join(f'"{name}"' for name in JobCharge.__annotations__)
        query = f"""SELECT {columns} FROM appendix WHERE account = $account
            ORDER BY "user", begins, job_number(id), id, cluster"""
        return (cast(JobCharge, row) for row in self._ledger.rows(query, {"account": account}))
