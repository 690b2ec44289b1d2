"""The ledger's files: immutable segments, by month, so that no one needs a lock."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable

import duckdb

from ..archive.files import make_directory, replacing
from ..archive.store import Store
from ..archive.userblock import read_summary
from ..errors import KpulseError
from .rows import COLUMNS, profile_row

_MONTH = "strftime(make_timestamp(CAST(start_unix_seconds * 1e6 AS BIGINT)), '%Y-%m')"


class Ledger:
    """The view `runs`: the segments, and the job files that no segment holds yet."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        store.require()
        self._store = store
        self.db = duckdb.connect(config={"autoinstall_known_extensions": False})
        columns = ", ".join(f'"{name}" {kind}' for name, kind in COLUMNS.items())
        self.db.execute(f"CREATE TABLE fresh ({columns})")
        segments = sorted(map(str, store.ledger.glob("v1/runs/*/*.parquet")))
        stored = self.db.read_parquet(segments) if segments else self.db.sql("FROM fresh LIMIT 0")
        stored.create_view("stored")
        self._load_fresh(warn)
        # Two syncs at once store a run twice, and a partial file is followed by a fuller one.
        self.db.execute("""
            CREATE VIEW runs AS FROM (FROM stored UNION ALL BY NAME FROM fresh)
            QUALIFY row_number() OVER (
                PARTITION BY regexp_replace(file, '\\.partial\\d+', '') ORDER BY nodes_reported DESC
            ) = 1""")

    def fold_in(self, private: bool) -> int:
        """Store the fresh rows, and return their number."""
        months = self.db.sql(f"SELECT {_MONTH}, count(*) FROM fresh GROUP BY 1").fetchall()
        for month, _ in months:
            runs = make_directory(self._store.ledger, private) / "v1" / "runs"
            with replacing(runs / month / f"{os.urandom(8).hex()}.parquet") as temporary:
                rows = self.db.sql(f"FROM fresh WHERE {_MONTH} = ?", params=[month])
                rows.write_parquet(str(temporary), compression="zstd")
        return sum(count for _, count in months)

    def _load_fresh(self, warn: Callable[[str], None]) -> None:
        known = {file for (file,) in self.db.sql("SELECT file FROM stored").fetchall()}
        with tempfile.NamedTemporaryFile("w") as rows:
            for file in set(self._store.job_files()) - known:
                try:
                    print(
                        json.dumps(profile_row(read_summary(self._store.jobs / file), file)),
                        file=rows,
                    )
                except KpulseError as error:
                    warn(f"Left out: {error}")
            rows.flush()
            self.db.execute(
                "INSERT INTO fresh FROM read_json(?, columns = ?, format = 'newline_delimited')",
                [rows.name, COLUMNS],
            )
