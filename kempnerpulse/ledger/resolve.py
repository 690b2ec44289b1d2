"""Running resolve.sql, in batches so that memory does not grow with an import."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import duckdb

from kempnerpulse.core.job import NO_CLUSTER
from kempnerpulse.sources.sacct.model import UNLISTED

from .origin_rows import origin_apart, with_origin_rows
from .runs_view import implausible_cpu
from .schema import ACCOUNTING, READING_FIELDS, RUN_FIELDS, struct_of

_DIRECTORY = Path(__file__).parent
_BATCH_FACTS = 60_000
# The fields of accounting that resolve.sql has its own rules for, or that a row does not keep.
_OWN_RULES = (
    *("repeat", "allocated", "gpus", "gpu_model", "billing", "shards", "rule"),
    *("cpu_seconds", "memory_peak_bytes", "failed_step_count"),
)
# The fields that merge.sql has its own rules for.
_MERGED_BY_OWN_RULES = (
    *("cluster", "id", "merged_from", "uid", "group", "gid"),
    *("state", "cancelled_by_uid", "exit_code", "exit_signal"),
    *("elapsed_seconds", "end_unix_seconds", "cpu_seconds", "memory_peak_bytes", *READING_FIELDS),
    *("allocated", "cpus", "gpus", "node_count", "memory_bytes", "billing", "shards"),
)


def _sql(file: str, facts: str) -> str:
    """The SQL in a file of this directory, over the table named `facts`."""
    wins = (
        f'coalesce(CASE WHEN outdated THEN p."{n}" END, a."{n}", p."{n}") AS "{n}"'
        for n in RUN_FIELDS
        if n not in _OWN_RULES
    )
    best = (
        f'arg_max("{n}", priority) AS "{n}"' for n in ACCOUNTING if n not in _MERGED_BY_OWN_RULES
    )
    parts = {
        "facts": facts,
        "unlisted": UNLISTED,
        "pairing": (_DIRECTORY / "pairing.sql").read_text(),
        "no_cluster": NO_CLUSTER,
        "implausible_cpu": implausible_cpu("recorded_cpu_seconds"),
        "accounting_wins": ", ".join(wins),
        "accounting_struct": struct_of(ACCOUNTING, "a."),
        "original_struct": struct_of(ACCOUNTING, "", id="given_id", cluster="given_cluster"),
        "best_of_other_fields": ", ".join(best),
    }
    query = (_DIRECTORY / file).read_text()
    for name, sql in parts.items():
        query = query.replace("{{" + name + "}}", sql)
    return query


def _resolve(db: duckdb.DuckDBPyConnection, facts: str, statement: str) -> None:
    """Resolve the table named `facts`, and give its rows to the SQL that `statement` begins.

    Merging and resizing take long to plan, so they are skipped where they have nothing to do.
    """
    db.execute(_sql("accounted/gather.sql", facts))
    if db.execute("FROM repeated_ids LIMIT 1").fetchone():
        db.execute(_sql("accounted/merge.sql", facts))
    if db.execute("SELECT id FROM accounted WHERE state = 'RESIZING' LIMIT 1").fetchone():
        db.execute(_sql("accounted/resize.sql", facts))
    db.execute(f"{statement} {origin_apart(_sql('resolve.sql', facts))}")


def resolve_facts(db: duckdb.DuckDBPyConnection, undone_imports: Sequence[str]) -> None:
    """Make the view `resolved`, of the rows to store, from `facts`, and empty that.

    They are a row for each run, and the origin rows. Records of the undone imports are left out.
    """
    db.execute("CREATE TABLE undone_imports (id VARCHAR)")
    for import_id in undone_imports:
        db.execute("INSERT INTO undone_imports VALUES (?)", [import_id])
    ((count,),) = db.execute("SELECT count(*) FROM facts").fetchall()
    if count <= _BATCH_FACTS:
        _resolve(db, "facts", "CREATE TABLE resolved_runs AS")
    else:
        _resolve_in_batches(db, count)
    db.execute("TRUNCATE facts")
    db.execute(f"CREATE VIEW resolved AS {with_origin_rows('resolved_runs')}")


def _resolve_in_batches(db: duckdb.DuckDBPyConnection, count: int) -> None:
    # All facts of one job share a batch, also those that know an array task only by its raw id.
    db.execute(f"""
        CREATE TABLE batches AS
        WITH numbered AS (
            SELECT rowid AS row, job_number(coalesce(accounting.id, profile.id)) AS number,
                job_number(coalesce(accounting.raw_id, profile.raw_id)) AS raw_number
            FROM facts
        ),
        arrays AS (
            SELECT raw_number AS number, max(number) AS array_number FROM numbered
            WHERE raw_number NOT IN (-1, number) GROUP BY 1
        )
        SELECT row, (rank() OVER (ORDER BY coalesce(array_number, number)) - 1)
            // {_BATCH_FACTS} AS batch
        FROM numbered LEFT JOIN arrays USING (number)""")
    for number in range(count // _BATCH_FACTS + 1):
        db.execute(f"""
            CREATE OR REPLACE TABLE batch AS
            FROM facts WHERE rowid IN (SELECT row FROM batches WHERE batch = {number})""")
        statement = "INSERT INTO resolved_runs" if number else "CREATE TABLE resolved_runs AS"
        _resolve(db, "batch", statement)
