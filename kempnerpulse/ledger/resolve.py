"""Running resolve.sql, in batches so that memory does not grow with an import."""

from __future__ import annotations

from pathlib import Path

import duckdb

from .schema import ACCOUNTING

_BATCH_FACTS = 60_000
# The fields of accounting that resolve.sql has its own rules for, or that a row does not keep.
_OWN_RULES = ("repeat", "allocated", "gpus", "gpu_model", "cpu_seconds", "memory_peak_bytes")


def _resolve_sql(facts: str) -> str:
    """The query of resolve.sql, over the table named `facts`."""
    wins = (
        f'coalesce(CASE WHEN outdated THEN p."{n}" END, a."{n}", p."{n}") AS "{n}"'
        for n in ACCOUNTING
        if n not in _OWN_RULES
    )
    fields = (f'"{name}" := a."{name}"' for name in ACCOUNTING)
    query = Path(__file__).with_name("resolve.sql").read_text()
    query = query.replace("{{facts}}", facts)
    query = query.replace("{{accounting_wins}}", ", ".join(wins))
    return query.replace("{{accounting_struct}}", f"struct_pack({', '.join(fields)})")


def resolve_facts(db: duckdb.DuckDBPyConnection) -> None:
    """Make the table `resolved`, with a row for each run, from `facts`, and empty that."""
    ((count,),) = db.execute("SELECT count(*) FROM facts").fetchall()
    if count <= _BATCH_FACTS:
        db.execute(f"CREATE TABLE resolved AS {_resolve_sql('facts')}; TRUNCATE facts")
        return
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
        FROM numbered LEFT JOIN arrays USING (number);
        CREATE TABLE batch AS FROM facts LIMIT 0;
        CREATE TABLE resolved AS {_resolve_sql("batch")}""")
    for number in range(count // _BATCH_FACTS + 1):
        db.execute(f"""
            CREATE OR REPLACE TABLE batch AS
            FROM facts WHERE rowid IN (SELECT row FROM batches WHERE batch = {number});
            INSERT INTO resolved {_resolve_sql("batch")}""")
    db.execute("TRUNCATE facts")
