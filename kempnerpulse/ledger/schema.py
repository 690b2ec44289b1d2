"""The SQL types of what the ledger stores, derived from the Python types of its records.

Files are never migrated. A column or a field that a file lacks reads as NULL, so a new one needs
only its line in its record. Prefer a field of the profile record to a column of the row: the first
release ignores a field that it does not know, but fails on months whose columns differ. It reads
and syncs a ledger whose accounting records have new fields, but refuses to import into one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from kempnerpulse.sources.sacct.model import AccountedRun
from kempnerpulse.sources.slurm.node_state import NodeState
from kempnerpulse.summary.model import UNSAMPLED

from .profile import Profile
from .run_row import DerivedColumns, LookedUp, RunRow

_SCALAR_TYPES: dict[object, str] = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN"}


def sql_types(record: object) -> dict[str, str]:
    """The SQL type of each field of a NamedTuple or a TypedDict."""
    return {name: _sql_type(hint) for name, hint in get_type_hints(record).items()}


def _sql_type(hint: object) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):  # Written as `X | None`. Every SQL type allows NULL.
        return _sql_type(arguments[0])
    if origin is Literal:
        return _sql_type(type(arguments[0]))
    if origin is list:
        return f"{_sql_type(arguments[0])}[]"
    if origin is dict:
        return f"MAP({_sql_type(arguments[0])}, {_sql_type(arguments[1])})"
    if is_typeddict(hint):
        return _struct(sql_types(hint))
    return _SCALAR_TYPES[hint]


def _struct(fields: Mapping[str, str]) -> str:
    return "STRUCT(" + ", ".join(f'"{name}" {kind}' for name, kind in fields.items()) + ")"


def no_rows(columns: Mapping[str, str]) -> str:
    """The query of an empty table with these columns.

    In a UNION ALL BY NAME, it makes the columns and fields that the other side lacks read as NULL.
    """
    return f"SELECT {null_columns(columns)} WHERE false"


def null_columns(columns: Mapping[str, str]) -> str:
    """The SQL that selects NULL as each of these columns, with its type."""
    return ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in columns.items())


def struct_of(fields: Iterable[str], prefix: str, **changes: str) -> str:
    """The SQL of a struct of the columns with this prefix, or else of the SQL in `changes`."""
    values = {name: f'{prefix}"{name}"' for name in fields} | changes
    return "struct_pack(" + ", ".join(f'"{name}" := {sql}' for name, sql in values.items()) + ")"


ACCOUNTING = sql_types(AccountedRun)
# The fields that say where a record is from. The others describe its run.
ORIGIN_FIELDS = (
    *("read_from", "read_unix_seconds", "all_runs_unix_seconds"),
    *("database_row", "step_count", "merged_from"),
)
# What Slurm measured beyond what the first release read. They are stored with the origin.
READING_FIELDS = (
    *("gpu_peak_fraction", "gpu_mean_fraction"),
    *("gpu_memory_peak_bytes", "slurm_energy_joules"),
)
FIELDS_APART = (*ORIGIN_FIELDS, *READING_FIELDS)
RUN_FIELDS = {name: kind for name, kind in ACCOUNTING.items() if name not in FIELDS_APART}
# resolve.sql looks for each of those in a profile too. Those that it lacks are NULL.
PROFILE = RUN_FIELDS | sql_types(Profile)
# A fact is an accounting record, a profile record, or the pair that a stored row was made from.
FACT = {"accounting": _struct(ACCOUNTING), "profile": _struct(PROFILE)}
# Fields of the profile that the view `runs` also offers as columns. Reading `profile.hours` there
# would read the whole record, with all its metrics.
LIFTED_FIELDS = ("hours", "complete", "workload_classes", "gpu_health", *UNSAMPLED.values())
_NOT_STORED = (*LIFTED_FIELDS, *sql_types(DerivedColumns), *sql_types(LookedUp))
STORED_ROW = {n: kind for n, kind in sql_types(RunRow).items() if n not in _NOT_STORED}
# What a run held, which for a resized job is not what its record says. A row cannot gain a column,
# so they are stored as fields of its record.
HELD_FIELDS = {
    "held_billing": "BIGINT",
    "held_shards": "BIGINT",
    "held_gpu_mean": "DOUBLE",  # Totals need this reading, so it is not left with the origin.
}
STORED_ROW |= FACT | {"accounting": _struct(RUN_FIELDS | HELD_FIELDS)}
# One node at one sync.
SNAPSHOT = {"cluster": "VARCHAR", "unix_seconds": "DOUBLE"} | sql_types(NodeState)
