"""How a month's file keeps where its accounting records are from.

The first release must still use these files. It fails on a column that only some months have. So a
record's `ORIGIN_FIELDS`, which are long and which no total needs, are stored in a row of their own,
as JSON in the column `name`. Such an origin row has NULL for `counted`, which hides it from the
first release's queries. If that release resolves the job again, it drops the origin row with the
run's, and the record then counts as its own.

The `READING_FIELDS` are stored in the same JSON. An origin row that has any of them also has its
run's `READINGS_KEY`, by which `slurm_readings` finds it.
"""

from __future__ import annotations

import json

from .schema import (
    ACCOUNTING,
    FIELDS_APART,
    HELD_FIELDS,
    RUN_FIELDS,
    STORED_ROW,
    no_rows,
    struct_of,
)

IS_RUN = "counted IS NOT NULL"  # The SQL condition that leaves origin rows out.
# Together these tell a record from every other, so they tie an origin row to its run's.
_KEY = (
    *("cluster", "id", "repeat", "account", "state"),
    *("submit_unix_seconds", "start_unix_seconds", "elapsed_seconds"),
)
_ORIGIN = {name: ACCOUNTING[name] for name in (*_KEY, *FIELDS_APART)}
READINGS_KEY = ("cluster", "id", "account", "start_unix_seconds", "elapsed_seconds")


def origin_apart(runs_query: str) -> str:
    """The query of these runs with each record's origin moved into the column `origin`."""
    stored = struct_of(RUN_FIELDS, "accounting.", **{name: name for name in HELD_FIELDS})
    return f"""
        SELECT * EXCLUDE ({", ".join(HELD_FIELDS)})
            REPLACE (CASE WHEN accounting IS NOT NULL THEN {stored} END AS accounting),
            CASE WHEN coalesce(accounting.read_from, accounting.merged_from) IS NOT NULL
                THEN CAST(to_json({struct_of(_ORIGIN, "accounting.")}) AS VARCHAR) END AS origin,
            coalesce(accounting.gpu_memory_peak_bytes, accounting.slurm_energy_joules) IS NOT NULL
                AS has_readings
        FROM ({runs_query})"""


def with_origin_rows(table: str) -> str:
    """The query of the rows to store, from a table of runs that `origin_apart` has made."""
    key = ", ".join(f"CASE WHEN has_readings THEN {name} END AS {name}" for name in READINGS_KEY)
    return f"""
        SELECT * EXCLUDE (origin, has_readings) FROM {table}
        UNION ALL BY NAME
        SELECT number, raw_number, month, origin AS name, {key}
        FROM {table} WHERE origin IS NOT NULL"""


def facts_in(stored_rows: str) -> str:
    """The query of the facts that stored rows were made from, each record with its origin.

    `stored_rows` is what may follow FROM, and must hold all rows of its jobs. A merged record gives
    the records behind it instead of itself.
    """
    return " UNION ALL ".join(_fact_queries(stored_rows))


def insert_facts(stored_rows: str) -> str:
    """The statements that add the same facts to `facts`. One alone would take twice the memory."""
    return ";".join(f"INSERT INTO facts {query}" for query in _fact_queries(stored_rows))


def _fact_queries(stored_rows: str) -> tuple[str, str]:
    """The queries of the runs' own facts, and of the long lists, which stay out of the join."""
    origin_rows = f"(SELECT name FROM {stored_rows} WHERE NOT ({IS_RUN}))"
    short = {name: kind for name, kind in _ORIGIN.items() if name != "merged_from"}
    origins = {name: f'origin."{name}"' for name in FIELDS_APART} | {"merged_from": "NULL::VARCHAR"}
    same = " AND ".join(f'origin."{n}" IS NOT DISTINCT FROM accounting."{n}"' for n in _KEY)
    own = f"""
        SELECT * FROM (
            SELECT CASE WHEN accounting IS NOT NULL AND merged IS NOT TRUE
                THEN {struct_of(ACCOUNTING, "accounting.", **origins)} END AS accounting, profile
            FROM (
                SELECT accounting, profile FROM {stored_rows} WHERE {IS_RUN}
                -- This gives old files' records the fields that were added since.
                UNION ALL BY NAME ({no_rows({"accounting": STORED_ROW["accounting"]})})
            )
            LEFT JOIN (
                SELECT from_json(name, '{json.dumps(short)}') AS origin,
                    (name ->> 'merged_from') IS NOT NULL AS merged
                FROM {origin_rows}
            ) ON {same}
        ) WHERE accounting IS NOT NULL OR profile IS NOT NULL"""
    behind_merged = f"""
        SELECT unnest(from_json(name ->> 'merged_from', '{json.dumps([ACCOUNTING])}')), NULL
        FROM {origin_rows}"""
    return own, behind_merged
