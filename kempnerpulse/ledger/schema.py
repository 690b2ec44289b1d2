"""The SQL types of what the ledger stores, derived from the Python types of its records."""

from __future__ import annotations

from collections.abc import Mapping
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from kempnerpulse.sources.sacct.model import AccountedRun

from .profile import Profile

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
    if is_typeddict(hint):
        return _struct(sql_types(hint))
    return _SCALAR_TYPES[hint]


def _struct(fields: Mapping[str, str]) -> str:
    return "STRUCT(" + ", ".join(f'"{name}" {kind}' for name, kind in fields.items()) + ")"


ACCOUNTING = sql_types(AccountedRun)
# resolve.sql looks for every field of accounting in a profile too. Those that it lacks are NULL.
PROFILE = ACCOUNTING | sql_types(Profile)
# A fact is an accounting record, a profile record, or the pair that a stored row was made from.
FACTS = f"accounting {_struct(ACCOUNTING)}, profile {_struct(PROFILE)}"
