"""The dumps that were imported. Each is kept as it was read, so that it can be listed and undone.

imports/ID.parquet   its records, as facts, and a copy of its description
imports/ID.json      its description
imports/ID.undone    an empty file, once it has been undone

An import takes effect with its segment, which is written after its records and before its
description. So one that is killed is either both billed and listed, or neither.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

from .damage import checksum as file_checksum
from .damage import refuse
from .database import Ledger, read_parquet
from .files import LedgerFiles, listed, unique_name
from .import_effect import Comparison, Effect
from .origin_rows import IS_RUN
from .schema import ACCOUNTING, struct_of

_SEGMENT_PREFIX = "dump-"  # A manifest remembers the segments that are named so.
_ID_BYTES = 4  # The first release named an import by a longer checksum.


class Import(NamedTuple):
    """One imported dump. Only its id is known if it is the first release's or has no files."""

    id: str
    imported_unix_seconds: float | None = None
    user: str | None = None  # Who imported it.
    file: str | None = None
    records: int | None = None
    checksum: str | None = None  # Of its records, so that it is recognised in any form.
    can_undo: bool = False  # True if the ledger has the copy of its records.

    @property
    def of_first_release(self) -> bool:
        """True if the first release made it, which kept no copy."""
        return len(self.id) > 2 * _ID_BYTES


_DESCRIBED_FIELDS = Import._fields[:-1]


def read_description(path: Path) -> Import | None:
    """The import that a file describes, or None if that is missing or garbled."""
    try:
        return _parsed(path.read_text())
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _parsed(description: str) -> Import:
    described = json.loads(description)
    return Import(*(described[name] for name in _DESCRIBED_FIELDS))


def _description(made: Import) -> str:
    return json.dumps({name: getattr(made, name) for name in _DESCRIBED_FIELDS})


class Imports:
    """The imports of one ledger."""

    def __init__(self, store: Store, private: bool = False) -> None:
        self._store = store
        self._private = private
        self._files = LedgerFiles(store, private)

    def current(self) -> list[Import]:
        """The imports that have not been undone, the oldest first."""
        refuse(self._files.lost_undo_marks())
        names = listed(self._files.imports)
        ids = {name.removesuffix(".json") for name in names if name.endswith(".json")}
        ids |= self._added()
        kept = [self._read(name) for name in ids - set(self._files.undone_imports())]
        return sorted(kept, key=lambda made: (made.imported_unix_seconds or 0, made.id))

    def following(self, user: str, file: str | None, records: int, checksum: str) -> Import:
        """A new import, not yet stored. It is later than all others, whatever this clock says."""
        latest = max((made.imported_unix_seconds or 0 for made in self.current()), default=0)
        moment = max(time.time(), latest + 0.001)
        return Import(os.urandom(_ID_BYTES).hex(), moment, user, file, records, checksum)

    def records_file(self, made: Import) -> Path:
        """The Parquet file of an import's facts."""
        return self._files.imports / f"{made.id}.parquet"

    def add(self, made: Import, staged: str, dry_run: bool) -> Effect:
        """Keep the records that `stage` wrote to this path as an import, and make them count.

        It returns what that changed. A dry run finds the same, and writes nothing to the store.
        """
        origin = {"read_from": f"'{made.id}'", "read_unix_seconds": "?"}
        stamped = f"SELECT {struct_of(ACCOUNTING, 'accounting.', **origin)} AS accounting, profile"
        with TemporaryDirectory(prefix="kpulse-") as scratch:
            records = Path(scratch, "records.parquet")
            with Ledger(self._store) as ledger:
                ledger.add_accounting(staged)
                values = [made.imported_unix_seconds, _description(made)]
                ledger.export(f"{stamped}, ? AS description FROM facts", records, values)
            comparison = Comparison(self._store, records, Path(scratch))
            if not dry_run:
                self._keep(made, records)
                with Ledger(self._store, self._private) as ledger:
                    self.write_segment(made, ledger)
                    self._describe(made)
                    ledger.compact(force=True)
            return comparison.effect(predicted=dry_run)

    def write_segment(self, made: Import, ledger: Ledger) -> None:
        """Add the kept records of an import to the ledger."""
        ledger.write(self._facts(made), self._segment(made))

    def restore_description(self, import_id: str) -> None:
        """Write a lost description again, from the copy of the records if that is still there."""
        self._describe(self._read(import_id))

    def was_added(self, made: Import) -> bool:
        """True if the manifest or a segment shows that the import's records are in the ledger."""
        return made.id in self._added()

    def undo(self, import_id: str) -> Effect:
        """Take an import's records out of the ledger, and return what that changed.

        Resolving leaves out the records of undone imports, so its jobs need only be resolved again.
        Saving its records once more does that. They are saved before the mark, in case of a kill
        just after it, and again after it, in case another compaction took them in between.
        """
        made = self._find(import_id)
        records = self.records_file(made)
        if not made.can_undo:
            raise KpulseError(f"{records} is lost. Restore it from a backup to undo this import.")
        refuse(self._files.receipts.changed([records]))
        with TemporaryDirectory(prefix="kpulse-") as scratch:
            comparison = Comparison(self._store, records, Path(scratch))
            with Ledger(self._store, self._private) as ledger:
                self._refuse_if_absorbed(made, ledger)
            with Ledger(self._store, self._private) as ledger:
                facts = self._facts(made)
                ledger.write(facts, self._files.new / f"{unique_name()}.parquet")
                with replacing(self._files.imports / f"{made.id}.undone") as temporary:
                    temporary.touch()
                ledger.write(facts, self._files.new / f"{unique_name()}.parquet")
                ledger.compact(force=True)
            return comparison.effect()._replace(overruled=[])

    def _find(self, import_id: str) -> Import:
        """The import with this id, unless it is undone or the first release made it."""
        made = next((made for made in self.current() if made.id == import_id), None)
        if import_id in self._files.undone_imports():
            raise KpulseError(f"The import {import_id} has been undone already.")
        if made is None:
            raise KpulseError(f"There is no import {import_id}. `kpulse import list` has the ids.")
        if made.of_first_release:
            raise KpulseError(
                f"The import {import_id} cannot be undone: the first release made it, and kept no "
                "copy. To correct its jobs, import a corrected dump."
            )
        return made

    def _refuse_if_absorbed(self, made: Import, ledger: Ledger) -> None:
        """Refuse an import that the first release has merged into its own records.

        Undoing it would take out only some of its jobs.
        """
        months = [self._files.runs / f["name"] for f in self._files.manifest()["months"].values()]
        if not months or self._segment(made).exists() or not self.was_added(made):
            return
        ((lacking,),) = ledger.db.execute(
            f"""SELECT count(DISTINCT accounting.id) FROM {read_parquet([self.records_file(made)])}
            WHERE job_number(accounting.id) NOT IN (
                SELECT unnest([number, raw_number]) FROM {read_parquet(months)}
                WHERE NOT ({IS_RUN}) AND contains(name, ?))""",
            [made.id],
        ).fetchall()
        if lacking:
            raise KpulseError(
                f"The import {made.id} cannot be undone: the first release has since merged "
                f"{lacking:,} of its jobs with other records. To correct them, import a corrected "
                "dump."
            )

    def _keep(self, made: Import, records: Path) -> None:
        self._files.prepare()
        with replacing(self.records_file(made)) as temporary:
            shutil.copyfile(records, temporary)
        self._files.receipts.add(self.records_file(made), 0, file_checksum(records))

    def _describe(self, made: Import) -> None:
        with replacing(self._files.imports / f"{made.id}.json") as temporary:
            temporary.write_text(_description(made))

    def _facts(self, made: Import) -> str:
        return f"SELECT accounting, profile FROM {read_parquet([self.records_file(made)])}"

    def _segment(self, made: Import) -> Path:
        return self._files.new / f"{_SEGMENT_PREFIX}{made.id}.parquet"

    def _added(self) -> set[str]:
        """The ids of the imports whose records have reached the ledger."""
        names = [path.stem for path in self._files.segments()] + self._files.manifest()["imported"]
        return {n.removeprefix(_SEGMENT_PREFIX) for n in names if n.startswith(_SEGMENT_PREFIX)}

    def _read(self, import_id: str) -> Import:
        """All that is still known of an import."""
        records = self.records_file(Import(import_id))
        made = read_description(self._files.imports / f"{import_id}.json")
        if not records.exists():
            return made or Import(import_id)
        if made is None:
            with Ledger(self._store) as ledger:
                query = f"SELECT description FROM {read_parquet([records])} LIMIT 1"
                ((description,),) = ledger.db.execute(query).fetchall()
            made = _parsed(description)
        return made._replace(can_undo=True)
