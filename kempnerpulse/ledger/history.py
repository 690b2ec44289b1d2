"""A user's runs of one job name that are known only from accounting."""

from __future__ import annotations

from ..archive.store import Store
from ..summary.usage import Usage
from .database import Ledger
from .queries import _USAGE, Selection


def unprofiled_runs(store: Store, user: str, name: str, most: int) -> list[Usage]:
    where, parameters = Selection(filters={"user": [user], "name": [name]}).where()
    with Ledger(store) as ledger:
        ledger.load()
        query = f"SELECT {_USAGE} FROM runs WHERE {where} AND file IS NULL"
        query += f" ORDER BY begins DESC LIMIT {most:d}"
        return list(ledger.rows(query, parameters))
