"""The ledger in DuckDB: compacted months, overlaid with whatever is newer."""

from __future__ import annotations

import csv
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Self

import duckdb

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

from .files import LedgerFiles, Manifest, MonthFile, unique_name
from .profile import Profile
from .resolve import resolve_facts, resolve_sql
from .schema import ACCOUNTING, FACTS, PROFILE

_MOST_SEGMENTS, _MOST_SEGMENT_BYTES = 24, 1 << 20


def stage(runs: Iterable[Sequence[object]], file: IO[str]) -> None:
    """Write accounting records as `Ledger.add_accounting` reads them."""
    csv.writer(file, lineterminator="\n").writerows(runs)
    file.flush()


class Ledger(ExitStack):
    """New facts gather in the table `facts`; `save` stores them, and `load` makes `runs`."""

    def __init__(self, store: Store, private: bool = False) -> None:
        super().__init__()
        self.store, self.files = store, LedgerFiles(store, private)

    def __enter__(self) -> Self:
        self._scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="kpulse-"))
        threads = min(4, os.cpu_count() or 1)  # Login nodes are shared.
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "memory_limit": "512MiB",
            "preserve_insertion_order": False,
            "temp_directory": self._scratch,
            "threads": threads,
        }
        self.db = duckdb.connect(config=config)
        self.callback(self.db.close)
        self.db.execute(f"""
            SET enable_progress_bar = false;
            CREATE TABLE facts ({FACTS});
            CREATE MACRO job_number(id) AS
                coalesce(TRY_CAST(regexp_extract(id, '^\\d+') AS BIGINT), -1)""")
        return self

    def __exit__(self, *raised: Any) -> None:
        super().__exit__(*raised)
        if isinstance(raised[1], duckdb.Error):
            cause = str(raised[1]).partition("\n")[0]
            raise KpulseError(f"Cannot use the ledger in {self.store.ledger}: {cause}") from raised[
                1
            ]

    def rows(self, query: str, parameters: Mapping[str, object]) -> Iterator[dict[str, Any]]:
        result = self.db.execute(query, parameters)
        names = [column[0] for column in result.description]
        while batch := result.fetchmany(4096):
            yield from (dict(zip(names, row, strict=True)) for row in batch)

    def add_accounting(self, staged: str) -> None:
        if os.path.getsize(staged):
            self.db.execute(
                """INSERT INTO facts (accounting) SELECT record FROM read_csv(?, columns = ?,
                header = false, auto_detect = false, quote = '"', escape = '"', new_line = '\\n',
                strict_mode = false, max_line_size = 8000000) record""",
                [staged, ACCOUNTING],
            )

    def add_profiles(self, profiles: Iterable[Profile]) -> int:
        table = self.table_of(profiles, PROFILE)
        query = f"INSERT INTO facts (profile) SELECT record FROM {table} record"
        return int(self.db.execute(query).fetchall()[0][0])

    def table_of(self, rows: Iterable[Mapping[str, object]], columns: dict[str, str]) -> str:
        """Python's rows as a table in SQL: far faster than inserting each."""
        with open(f"{self._scratch}/{unique_name()}.json", "w") as lines:
            lines.writelines(json.dumps(row) + "\n" for row in rows)
        path = _literal(Path(lines.name))
        return f"read_json({path}, columns = {columns!r}, format = 'newline_delimited')"

    def merge_files(self, files: Sequence[Path], merged: Path) -> None:
        """Rows may stand twice for a moment, or after a kill; readers take distinct ones."""
        try:
            self.write(
                f"SELECT DISTINCT * FROM read_parquet([{', '.join(map(_literal, files))}])", merged
            )
        except duckdb.Error:
            if all(path.exists() for path in files):
                raise
            return  # Another sync is merging them.
        for path in files:
            path.unlink(missing_ok=True)

    def write(self, query: str, path: Path, parameters: Sequence[object] = ()) -> None:
        self.files.prepare()
        with replacing(path) as temporary:
            self.db.execute(
                f"COPY ({query}) TO {_literal(temporary)} (FORMAT parquet, COMPRESSION zstd)",
                parameters,
            )

    def save(self, name: str | None = None) -> None:
        if self.db.execute("FROM facts LIMIT 1").fetchone():
            self.write("FROM facts", self.files.new / f"{name or unique_name()}.parquet")
            self.db.execute("TRUNCATE facts")

    def load(self, number: int | None = None) -> None:
        """Make the view `runs`, from `facts` and the files; or only the runs of one job number."""
        self._load_segments()  # First: what a compaction removes meanwhile is in its manifest.
        manifest = self.files.manifest()
        months = manifest["months"]
        touched = self._resolve(manifest)
        wanted = {
            m: f
            for m, f in months.items()
            if number is None or f["least_number"] <= number <= f["most_number"]
        }
        parts = ["FROM resolved"] if touched is not None else []
        if kept := [f for month, f in wanted.items() if month not in (touched or ())]:
            parts.append(f"FROM {self._scan(kept)}")
        if mixed := [f for month, f in wanted.items() if month in (touched or ())]:
            parts.append(f"FROM {self._scan(mixed)} ANTI JOIN touched USING (number)")
        union = " UNION ALL BY NAME ".join(parts or [f"FROM ({resolve_sql('facts')})"])
        self.db.execute(f"CREATE VIEW runs AS {union}")

    def compact(self, force: bool = False) -> None:
        """Resolve the segments into the months they touch, if that is worth it yet."""
        sizes = [_size(path) for path in self.files.segments()]
        if not sizes or not (
            force or len(sizes) > _MOST_SEGMENTS or sum(sizes) > _MOST_SEGMENT_BYTES
        ):
            return
        segments, manifest = self._load_segments(), self.files.manifest()
        touched = self._resolve(manifest)
        if touched is None:
            return
        months, written = manifest["months"].copy(), []
        new = {
            month for (month,) in self.db.execute("SELECT DISTINCT month FROM resolved").fetchall()
        }
        for month in sorted(touched | new):
            rows = "FROM resolved WHERE month = ?"
            if old := months.pop(month, None):
                rows += (
                    f" UNION ALL BY NAME FROM {self._scan([old])} ANTI JOIN touched USING (number)"
                )
            written.append(path := self.files.runs / f"{month}-{unique_name()}.parquet")
            self.write(rows, path, [month])
            span = (
                "SELECT least(min(number), min(raw_number)), greatest(max(number), max(raw_number))"
            )
            ((least, most),) = self.db.execute(
                f"{span} FROM read_parquet({_literal(path)})"
            ).fetchall()
            if least is not None:
                months[month] = MonthFile(name=path.name, least_number=least, most_number=most)
        dumps = {path.stem for path in segments if path.stem.startswith("dump-")}
        successor = Manifest(
            number=manifest["number"] + 1,
            months=months,
            imported=sorted({*manifest["imported"], *dumps}),
        )
        # If another compaction won, it may lack some of our segments, which therefore stay.
        for path in segments if self.files.publish(successor) else written:
            path.unlink(missing_ok=True)
        self.files.sweep()

    def _load_segments(self) -> list[Path]:
        while segments := self.files.segments():
            try:
                files = ", ".join(map(_literal, segments))
                self.db.execute(
                    f"INSERT INTO facts BY NAME FROM read_parquet([{files}], union_by_name = true)"
                )
                break
            except duckdb.Error:
                if all(path.exists() for path in segments):
                    raise
        return segments

    def _resolve(self, manifest: Manifest) -> set[str] | None:
        """Make `resolved` and `touched`, and name the months that hold older rows of those jobs.

        None if there is nothing new. Rows are found by the number that their id starts with.
        """
        self.db.execute("""
            CREATE TABLE touched AS SELECT DISTINCT job_number(id) AS number FROM (
                SELECT unnest([accounting.id, accounting.raw_id, profile.id, profile.raw_id]) AS id
                FROM facts
            ) WHERE id IS NOT NULL""")
        ((least, most),) = self.db.execute(
            "SELECT min(number), max(number) FROM touched"
        ).fetchall()
        if least is None:
            return None
        months: set[str] = set()
        near = [
            f
            for f in manifest["months"].values()
            if f["least_number"] <= most and least <= f["most_number"]
        ]
        if near:
            self.db.execute(f"""
                INSERT INTO touched SELECT DISTINCT number FROM {self._scan(near)}
                WHERE raw_number IN (FROM touched) AND number NOT IN (FROM touched)""")
            # The array that a raw id belongs to may have begun in any month.
            older = (
                f"{self._scan(list(manifest['months'].values()))} SEMI JOIN touched USING (number)"
            )
            months = {
                month
                for (month,) in self.db.execute(f"SELECT DISTINCT month FROM {older}").fetchall()
            }
        if months:
            files = self._scan([manifest["months"][month] for month in months])
            older = f"{files} SEMI JOIN touched USING (number)"
            self.db.execute(f"INSERT INTO facts SELECT accounting, profile FROM {older}")
        resolve_facts(self.db)
        return months

    def _scan(self, files: Sequence[MonthFile]) -> str:
        paths = ", ".join(_literal(self.files.runs / file["name"]) for file in files)
        return f"read_parquet([{paths}], hive_partitioning = false)"


def _literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
