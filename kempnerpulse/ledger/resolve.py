"""Running resolve.sql, in batches so that memory does not grow with an import."""

from __future__ import annotations

from pathlib import Path

import duckdb

from .schema import ACCOUNTING

_BATCH_FACTS = 60_000
_JOINED_BY_HAND = ("repeat", "allocated", "gpus", "gpu_model", "cpu_seconds", "memory_peak_bytes")


def resolve_sql(facts: str) -> str:
    wins = (
        f'coalesce(CASE WHEN outdated THEN p."{n}" END, a."{n}", p."{n}") AS "{n}"'
        for n in ACCOUNTING
        if n not in _JOINED_BY_HAND
    )
    struct = "struct_pack(" + ", ".join(f'"{name}" := a."{name}"' for name in ACCOUNTING) + ")"
    template = Path(__file__).with_name("resolve.sql").read_text().replace("{{facts}}", facts)
    return template.replace("{{accounting_wins}}", ", ".join(wins)).replace(
        "{{accounting_struct}}", struct
    )


def resolve_facts(db: duckdb.DuckDBPyConnection) -> None:
    """Empty the table `facts` into a new table `resolved`."""
    ((count,),) = db.execute("SELECT count(*) FROM facts").fetchall()
    if count <= _BATCH_FACTS:
        db.execute(f"CREATE TABLE resolved AS {resolve_sql('facts')}; TRUNCATE facts")
        return
    # All facts of one job share a batch, also those that know an array task only by its raw id.
    db.execute(f"""
        CREATE TABLE batches AS
        WITH numbered AS (
            SELECT rowid AS row, job_number(coalesce(accounting.id, profile.id)) AS number,
                job_number(coalesce(accounting.raw_id, profile.raw_id)) AS raw_number
            FROM facts
        ),
        members AS (
            SELECT raw_number AS number, max(number) AS family FROM numbered
            WHERE raw_number NOT IN (-1, number) GROUP BY 1
        )
        SELECT row, (rank() OVER (ORDER BY coalesce(family, number)) - 1) // {_BATCH_FACTS} AS batch
        FROM numbered LEFT JOIN members USING (number);
        CREATE TABLE batch AS FROM facts LIMIT 0;
        CREATE TABLE resolved AS {resolve_sql("batch")}""")
    for number in range(count // _BATCH_FACTS + 1):
        db.execute(f"""
            CREATE OR REPLACE TABLE batch AS
            FROM facts WHERE rowid IN (SELECT row FROM batches WHERE batch = {number});
            INSERT INTO resolved {resolve_sql("batch")}""")
    db.execute("TRUNCATE facts")
