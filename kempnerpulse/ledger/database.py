"""The ledger in DuckDB: the compacted months, overlaid with whatever is newer.

A fact is an accounting record or a profile record. Facts are saved in small files, the segments.
Resolving joins all facts of a job into a row for each run, and compacting stores those rows in
the files of their months. `files` has the layout.
"""

from __future__ import annotations

import csv
import glob
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import IO, Any, Self

import duckdb

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

from . import node_gpus_sql
from .connection import connect
from .damage import REMEDY, Damage, checksum, parquet_damage, refuse
from .files import LedgerFiles, Manifest, MonthFile, unique_name
from .forgotten import Forgotten
from .gpu_products import with_products
from .node_gpus import NodeGpus
from .origin_rows import IS_RUN, insert_facts
from .profile import Profile
from .resolve import resolve_facts
from .runs_view import runs_query
from .schema import ACCOUNTING, FACT, PROFILE, STORED_ROW, no_rows

# Segments are compacted once they are more, or larger, than this.
_MOST_SEGMENTS = 24
_MOST_SEGMENT_BYTES = 1 << 20


def stage(runs: Iterable[Sequence[object]], file: IO[str]) -> None:
    """Write accounting records as `Ledger.add_accounting` reads them."""
    csv.writer(file, lineterminator="\n").writerows(runs)
    file.flush()


class Ledger(ExitStack):
    """A connection to a store's ledger, for a `with` block.

    New facts gather in the table `facts`. `save` stores them, and `load` makes the view `runs`.
    Loading and compacting raise LedgerDamaged if a file that they need is lost or cut, or if a
    repair is unfinished and the connection is not that repair's own.
    """

    def __init__(self, store: Store, private: bool = False, for_repair: bool = False) -> None:
        super().__init__()
        self._for_repair = for_repair
        self._sources: list[str] = []  # The SQL of each table that `load` found.
        self.store = store
        self.files = LedgerFiles(store, private)

    def __enter__(self) -> Self:
        self._scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="kpulse-"))
        self.db = connect(self._scratch)
        self.callback(self.db.close)
        self.db.execute(f"""
            SET enable_progress_bar = false;
            SET preserve_insertion_order = false;
            SET checkpoint_threshold = '1TB';  -- Or it compresses tables that are read but once.
            CREATE TABLE facts AS {no_rows(FACT)};
            CREATE MACRO job_number(id) AS
                coalesce(TRY_CAST(regexp_extract(id, '^\\d+') AS BIGINT), -1)""")
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, duckdb.InterruptException):
            raise KeyboardInterrupt from None
        if isinstance(error, duckdb.Error):
            message = f"Cannot use the ledger in {self.store.ledger}: {explained(error)}"
            raise KpulseError(message) from error

    @cached_property
    def node_gpus(self) -> NodeGpus:
        """The GPU models of the nodes. If sync's file of them is lost, they are found again."""
        if known := NodeGpus.read(self.store.node_gpus):
            return known
        if self.files.models_checked.read():
            return node_gpus_sql.from_scratch(self.db, self.files)
        return NodeGpus()

    @cached_property
    def forgotten(self) -> Forgotten:
        """The users whose names are taken out of every fact that is added or resolved."""
        return Forgotten(self.store)

    def rows(self, query: str, parameters: Mapping[str, object]) -> Iterator[dict[str, Any]]:
        """A query's rows by column name, untyped as DuckDB gives them."""
        result = self.db.execute(query, parameters)
        names = [column[0] for column in result.description]
        while batch := result.fetchmany(4096):
            yield from (dict(zip(names, row, strict=True)) for row in batch)

    def add_accounting(self, staged: str) -> None:
        """Add to `facts` the records that `stage` wrote to this path."""
        if os.path.getsize(staged):
            self.db.execute(
                """INSERT INTO facts (accounting) SELECT record FROM read_csv(?, columns = ?,
                header = false, auto_detect = false, quote = '"', escape = '"', new_line = '\\n',
                strict_mode = false, max_line_size = 8000000, hive_partitioning = false) record""",
                [glob.escape(staged), ACCOUNTING],
            )
            self.forgotten.strip_facts(self.db)

    def add_profiles(self, profiles: Iterable[Profile]) -> int:
        """Add profile records to `facts`, and return how many they were."""
        table = self.table_of(profiles, PROFILE)
        query = f"INSERT INTO facts (profile) SELECT record FROM {table} record"
        ((count,),) = self.db.execute(query).fetchall()
        self.forgotten.strip_facts(self.db)
        return int(count)

    def add_facts(self, path: Path) -> None:
        """Add to `facts` those of a Parquet file that has a segment's columns."""
        self.db.execute(f"INSERT INTO facts SELECT accounting, profile FROM {read_parquet([path])}")

    def table_of(self, rows: Iterable[Mapping[str, object]], columns: dict[str, str]) -> str:
        """The SQL of a table with these rows. Going through a file is far faster than inserting."""
        path = Path(self._scratch, f"{unique_name()}.json")
        with path.open("w") as lines:
            lines.writelines(json.dumps(row) + "\n" for row in rows)
        return f"""read_json({_pattern(path)}, columns = {columns!r},
            format = 'newline_delimited', hive_partitioning = false)"""

    def merge_files(self, files: Sequence[Path], merged: Path) -> None:
        """Replace Parquet files with one. Damaged ones, and other files, stay as they are.

        Its rows stand twice until the files are removed, so readers must take distinct ones.
        """
        files = [path for path in files if path.suffix == ".parquet" and not parquet_damage(path)]
        changed = {damage.path for damage in self.files.receipts.changed(files)}
        files = [path for path in files if path not in changed]
        if len(files) < 2:
            return
        try:
            self.write(f"SELECT DISTINCT * FROM {read_parquet(files)}", merged)
        except duckdb.Error:
            if all(path.exists() for path in files):
                raise
            return  # Another sync is merging them.
        self.files.remove(files)

    def write(self, query: str, path: Path, parameters: Sequence[object] = ()) -> None:
        """Store a query's rows in a Parquet file, which appears whole or not at all.

        A segment or a snapshot gets its receipt.
        """
        self.files.prepare()
        mark = self.files.current_number() if path.parent == self.files.new else None
        with replacing(path) as temporary:
            self.export(query, temporary, parameters)
            if path.is_relative_to(self.files.nodes):
                mark = max(self.snapshot_times([temporary]), default=None)
            crc32 = None if mark is None else checksum(temporary)
        if mark is not None:
            self.files.receipts.add(path, mark, crc32)

    def export(self, query: str, path: Path, parameters: Sequence[object] = ()) -> None:
        """Write a query's rows as Parquet to any path, with none of the care of `write`."""
        # A reader holds a column of a whole row group at once, and merged records are long.
        options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE_BYTES '64MB'"
        self.db.execute(f"COPY ({query}) TO {sql_text(path)} ({options})", parameters)

    def snapshot_times(self, files: Sequence[Path]) -> set[int]:
        """When the snapshots in these files were taken, in Unix microseconds."""
        query = f"SELECT DISTINCT CAST(unix_seconds * 1e6 AS BIGINT) FROM {read_parquet(files)}"
        return {moment for (moment,) in self.db.execute(query).fetchall()}

    def save(self, name: str | None = None) -> None:
        """Move `facts` into a new segment, if it has any."""
        if self.db.execute("FROM facts LIMIT 1").fetchone():
            self.write("FROM facts", self.files.new / f"{name or unique_name()}.parquet")
            self.db.execute("TRUNCATE facts")

    def load(self, number: int | None = None) -> None:
        """Make the view `runs` from `facts` and the files.

        The view has the columns of a `RunRow`, the `LIFTED_FIELDS`, and the records `accounting`
        and `profile`. Given a job's number, it leaves out the months that cannot hold that job.
        """
        # Each query of the view would otherwise read every month's footer several times.
        self.db.execute("SET parquet_metadata_cache = true")
        # The segments come first: those that a compaction removes meanwhile are in its manifest.
        self._require_segments()
        self._load_segments()
        manifest = self.files.manifest()
        stale_months = self._resolve(manifest)
        current: list[MonthFile] = []
        stale: list[MonthFile] = []
        for month, file in manifest["months"].items():
            if number is None or file["least_number"] <= number <= file["most_number"]:
                (stale if stale_months and month in stale_months else current).append(file)
        sources = [] if stale_months is None else ["resolved"]
        if current:
            sources.append(self._stored_rows(current))
        if stale:
            sources.append(f"{self._stored_rows(stale)} ANTI JOIN touched USING (number)")
        # The empty table gives the view every column and field, whichever release wrote the files.
        sources.append(f"({no_rows(STORED_ROW)})")
        runs = with_products(self.node_gpus, self.db, self.table_of, runs_query(sources))
        self.db.execute(f"CREATE VIEW runs AS {runs}")
        self._sources = sources

    def loaded_rows(self, columns: Sequence[str]) -> str:
        """The query of these columns of all that `load` found, with the origin rows."""
        listed = ", ".join(f'"{name}"' for name in columns)
        return " UNION ALL ".join(f"SELECT {listed} FROM {source}" for source in self._sources)

    def stored_profiles(self) -> str:
        """The SQL of a table of the profile records in all files, without resolving them.

        It raises LedgerDamaged as `load` does. A compaction may remove a segment that it names.
        """
        self._require_segments()
        sources = [f"({no_rows(FACT)})"]
        if segments := self.files.segments():
            sources.append(read_parquet(segments))
        if months := list(self.files.manifest()["months"].values()):
            sources.append(self._stored_rows(months))
        tables = (f"SELECT profile.* FROM {source}" for source in sources)
        return f"({' UNION ALL BY NAME '.join(tables)})"

    def clusters(self) -> list[str]:
        """The names of the clusters that have runs. The ledger must be loaded."""
        found = self.db.execute("SELECT DISTINCT cluster FROM runs WHERE cluster IS NOT NULL")
        return sorted(name for (name,) in found.fetchall())

    def compact(self, force: bool = False) -> None:
        """Resolve the segments into the months that they touch, if that is worth it yet."""
        self.files.expect_imports()
        self._require_segments()
        manifest = self.files.manifest()
        self._require_months(manifest["months"].values())
        if manifest["number"]:
            self.files.expect_manifest(manifest["number"])  # The first release left no receipt.
        sizes = [_size_bytes(path) for path in self.files.segments()]
        due = force or len(sizes) > _MOST_SEGMENTS or sum(sizes) > _MOST_SEGMENT_BYTES
        if not sizes or not due:
            return
        segments = self._load_segments()
        refuse(self.files.receipts.changed(segments))
        manifest = self.files.manifest()
        stale_months = self._resolve(manifest)
        if stale_months is None:
            return
        months = manifest["months"].copy()
        changing = sorted(stale_months | self._months_in("resolved"))
        # A changed byte would be written again under a new checksum, and never be found.
        self._require_months((months[m] for m in changing if m in months), checksums=True)
        self.files.expect_manifest(manifest["number"])
        written = []
        for month in changing:
            path = self.files.runs / f"{month}-{unique_name()}.parquet"
            if file := self._write_month(month, months.pop(month, None), path):
                months[month] = file
                written.append(path)
        dumps = {path.stem for path in segments if path.stem.startswith("dump-")}
        successor = Manifest(
            number=manifest["number"] + 1,
            months=months,
            imported=sorted({*manifest["imported"], *dumps}),
            segments=[path.name for path in segments],
        )
        # If another compaction won, it may lack some of these segments, which therefore stay.
        self.files.remove(segments if self.files.publish(successor) else written)
        self.files.sweep()

    def _require_segments(self) -> None:
        if not self._for_repair and self.files.repairing.exists():
            refuse([Damage(self.files.repairing, "shows that a repair has not finished")])
        refuse(self.files.segment_damage())
        refuse(self.files.lost_undo_marks())

    def _require_months(self, files: Iterable[MonthFile], checksums: bool = False) -> None:
        refuse(
            parquet_damage(self.files.runs / file["name"], file.get("crc32") if checksums else None)
            for file in files
        )

    def _write_month(self, month: str, old: MonthFile | None, path: Path) -> MonthFile | None:
        """Write a month's resolved rows, and its old rows of other jobs. None if there are none."""
        rows = "FROM resolved WHERE month = ?"
        if old:
            kept = f"FROM {self._stored_rows([old])} ANTI JOIN touched USING (number)"
            rows += f" UNION ALL BY NAME {kept}"
        self.write(rows, path, [month])
        ((runs, least, most, clusters, cpu_seconds, peaks, profiled),) = self.db.execute(f"""
            SELECT count(*) FILTER ({IS_RUN}), least(min(number), min(raw_number)),
                greatest(max(number), max(raw_number)), list(DISTINCT cluster),
                sum(cpu_seconds), count(memory_peak_bytes), count(file)
            FROM {read_parquet([path])}""").fetchall()
        if not runs:
            path.unlink()
            return None
        return MonthFile(
            name=path.name,
            least_number=least,
            most_number=most,
            clusters=sorted(filter(None, clusters)),
            runs=runs,
            crc32=checksum(path),
            cpu_seconds=cpu_seconds,
            runs_with_peak_memory=peaks,
            profiled_runs=profiled,
        )

    def _load_segments(self) -> list[Path]:
        """Add the segments to `facts`, and return them. It starts again if one is removed."""
        while segments := self.files.segments():
            try:
                self.db.execute(
                    f"INSERT INTO facts SELECT accounting, profile FROM {read_parquet(segments)}"
                )
                break
            except duckdb.Error:
                if all(path.exists() for path in segments):
                    raise
        return segments

    def _resolve(self, manifest: Manifest) -> set[str] | None:
        """Resolve `facts` with the stored facts of the same jobs, or return None if it is empty.

        It makes the table `touched`, of those jobs' numbers, and `resolved`, of their rows.
        It returns the months whose files hold rows of them, which are now stale.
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
        files = list(manifest["months"].values())
        near = [f for f in files if f["least_number"] <= most and least <= f["most_number"]]
        stale_months: set[str] = set()
        if near:
            # A fact that knows a task only by its raw id touches the task's array.
            self.db.execute(f"""
                INSERT INTO touched SELECT DISTINCT number FROM {self._stored_rows(near)}
                WHERE raw_number IN (FROM touched) AND number NOT IN (FROM touched)""")
            # That array may have begun in any month.
            stale_months = self._months_in(self._touched_rows(files))
        if stale_months:
            stale = self._touched_rows([manifest["months"][month] for month in stale_months])
            self.db.execute(insert_facts(stale))
        self.forgotten.strip_facts(self.db)
        node_gpus_sql.add_facts(self.node_gpus, self.db)
        resolve_facts(self.db, self.files.undone_imports())
        self._name_gpu_models()
        return stale_months

    def _name_gpu_models(self) -> None:
        """Give the resolved runs that asked for no type of GPU the type that their nodes had."""
        if not self.node_gpus.spans:
            return
        misnamed = node_gpus_sql.misnamed_rows(self.node_gpus, self.db, "resolved_runs", "rowid")
        rows = ({"row": row, "model": model} for row, model in misnamed)
        named = self.table_of(rows, {"row": "BIGINT", "model": "VARCHAR"})
        self.db.execute(f"""
            UPDATE resolved_runs SET gpu_model = named.model FROM {named} named
            WHERE resolved_runs.rowid = named.row""")

    def _months_in(self, source: str) -> set[str]:
        found = self.db.execute(f"SELECT DISTINCT month FROM {source}").fetchall()
        return {month for (month,) in found}

    def _touched_rows(self, files: Sequence[MonthFile]) -> str:
        return f"{self._stored_rows(files)} SEMI JOIN touched USING (number)"

    def _stored_rows(self, files: Sequence[MonthFile]) -> str:
        self._require_months(files)
        return read_parquet([self.files.runs / file["name"] for file in files])


def explained(error: duckdb.Error) -> str:
    """The first line of DuckDB's error, and the remedy in case a file has caused it."""
    cause = str(error).partition("\n")[0].rstrip(".!")
    if isinstance(error, duckdb.OutOfMemoryException):
        return f"{cause}."
    return f"{cause}. A file may be damaged. {REMEDY}"


def read_parquet(paths: Sequence[Path]) -> str:
    """The SQL that reads files as one table, in which what only some have is NULL in the rest."""
    listed = ", ".join(map(_pattern, paths))
    return f"read_parquet([{listed}], union_by_name = true, hive_partitioning = false)"


def _pattern(path: Path) -> str:
    """The SQL of a path to read. DuckDB takes it for a glob, which must match only that file."""
    return sql_text(glob.escape(str(path)))


def sql_text(text: Path | str) -> str:
    """Text as SQL, for where a parameter cannot stand."""
    return "'" + str(text).replace("'", "''") + "'"


def _size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
