"""The people whom the store has forgotten, so that no record brings a name back.

The list is `jobs/.forgotten.json`, outside the ledger, since a repair reads Slurm again. It has
salted hashes in place of names.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from typing import TypedDict

import duckdb

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

from .schema import ACCOUNTING, PROFILE, struct_of

# What says who ran a job, or what for. Groups are often named after their one member.
_PERSONAL_FIELDS = ("uid", "group", "gid", "name", "rule", "cancelled_by_uid")


class _Person(TypedDict):
    pseudonym: str
    until_unix_seconds: float  # Later jobs keep their name, which may be somebody else's by then.


class Forgotten:
    """A store's list."""

    def __init__(self, store: Store) -> None:
        self._path = store.jobs / ".forgotten.json"
        self._salt = os.urandom(16).hex()
        self._by_hash: dict[str, _Person] = {}  # Of each name, and of each uid.
        try:
            saved = json.loads(self._path.read_text())
            self._salt, self._by_hash = saved["salt"], saved["people"]
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (ValueError, KeyError, TypeError):
            raise KpulseError(
                f"{self._path}, the list of forgotten users, is damaged. Restore it from a backup."
            ) from None

    def pseudonym(self, user: str, unix_seconds: float = 0) -> str | None:
        """What stands for a user in the jobs of that time, if they are forgotten."""
        person = self._by_hash.get(self._hash(user))
        return (
            person["pseudonym"] if person and unix_seconds <= person["until_unix_seconds"] else None
        )

    def add(self, user: str, uids: Iterable[int], until_unix_seconds: float, private: bool) -> str:
        """Put a user on the list, and return their pseudonym."""
        pseudonym = self.pseudonym(user) or f"forgotten-{os.urandom(4).hex()}"
        for name in (user, *map(str, uids)):
            self._by_hash[self._hash(name)] = _Person(
                pseudonym=pseudonym, until_unix_seconds=until_unix_seconds
            )
        self._path.parent.mkdir(0o751 if private else 0o755, exist_ok=True)
        with replacing(self._path) as temporary:
            temporary.touch(0o640 if private else 0o644)
            temporary.write_text(json.dumps({"salt": self._salt, "people": self._by_hash}))
        return pseudonym

    def pseudonym_sql(self, user: str, unix_seconds: str) -> str:
        """The SQL of `pseudonym`, from that of its arguments."""
        if not self._by_hash:
            return "NULL::VARCHAR"
        cases = " ".join(
            f"WHEN '{hashed}' THEN if({unix_seconds} <= {person['until_unix_seconds']!r}, "
            f"'{person['pseudonym']}', NULL)"
            for hashed, person in self._by_hash.items()
        )
        return f"(CASE sha256('{self._salt}' || {user}) {cases} END)"

    def strip_facts(self, db: duckdb.DuckDBPyConnection) -> None:
        """Take all that is personal out of the forgotten users' records in the table `facts`."""
        if not self._by_hash:
            return
        for record, fields in (("accounting", ACCOUNTING), ("profile", PROFILE)):
            # Slurm gives the uid of a user whose login is gone.
            user = f'coalesce({record}."user", {record}.uid::VARCHAR)'
            times = (f"{record}.{name}_unix_seconds" for name in ("submit", "start", "end"))
            pseudonym = self.pseudonym_sql(user, f"coalesce({', '.join(times)}, 0)")
            blanks = {name: f"NULL::{fields[name]}" for name in _PERSONAL_FIELDS}
            stripped = struct_of(fields, f"{record}.", user=pseudonym, **blanks)
            db.execute(f"UPDATE facts SET {record} = {stripped} WHERE {pseudonym} IS NOT NULL")

    def _hash(self, name: str) -> str:
        return hashlib.sha256(f"{self._salt}{name}".encode(errors="replace")).hexdigest()
