"""A user's runs of one job name."""

from __future__ import annotations

from ..archive.store import Store
from ..summary.usage import Usage
from .database import Ledger
from .queries import _USAGE, Selection


def runs_named(store: Store, user: str, name: str, most: int) -> list[Usage]:
    where, parameters = Selection(filters={"user": [user], "name": [name]}).where()
    with Ledger(store) as ledger:
        ledger.load()
        query = f"SELECT {_USAGE} FROM runs WHERE {where} ORDER BY begins DESC LIMIT {most:d}"
        return list(ledger.rows(query, parameters))
