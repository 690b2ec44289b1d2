"""The two kinds of fact that a ledger row is made from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import get_args, get_type_hints

from kempnerpulse.sources.sacct.model import AccountedRun
from kempnerpulse.summary.model import QUANTITIES

_SQL_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN"}


def sql_types(record: type) -> dict[str, str]:
    hints = get_type_hints(record).items()
    return {
        name: "VARCHAR[]" if hint == list[str] else _SQL_TYPES[(get_args(hint) or [hint])[0]]
        for name, hint in hints
    }


def _struct(columns: dict[str, str]) -> str:
    return "STRUCT(" + ", ".join(f'"{name}" {kind}' for name, kind in columns.items()) + ")"


def _all(kind: str, names: Iterable[str]) -> dict[str, str]:
    return dict.fromkeys(names, kind)


ACCOUNTING = sql_types(AccountedRun)
PROFILE = ACCOUNTING | {
    **_all("VARCHAR", ("file", "source")),
    **_all("BIGINT", ("nodes_reported", "metered_gpus")),
    **_all("BOOLEAN", ("complete", "simulated")),
    **_all("DOUBLE", ("cpu_efficiency", "memory_efficiency", "gpu_efficiency")),
    **_all("DOUBLE", ("summarised_unix_seconds", "unmetered_bytes", "node_share", *QUANTITIES)),
    "hours": _struct(_all("DOUBLE", ("begins", "stops", *QUANTITIES))) + "[]",
    "workload_classes": "STRUCT(name VARCHAR, fraction DOUBLE)[]",
    "gpu_health": _struct(_all("VARCHAR", ("uuid", "node", "model", "status"))) + "[]",
}
FACTS = f"accounting {_struct(ACCOUNTING)}, profile {_struct(PROFILE)}"
