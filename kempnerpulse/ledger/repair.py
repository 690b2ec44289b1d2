"""Mending a damaged ledger from what is still readable, from job files and from Slurm.

Nothing is removed: damaged files are moved to `damaged/TIME/`. While rows may be missing, the file
`repairing` makes every other command refuse, so a repair that is killed is simply run again.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count
from kempnerpulse.sources.sacct.query import History

from .absent_job_files import AbsentJobFiles, find_absent, profiles_of
from .damage import Damage, LedgerDamaged, parquet_damage
from .database import Ledger, read_parquet
from .files import LOSSES_NAME, LedgerFiles, Manifest, MonthFile, StateFile, unique_name
from .import_copies import restore_import_files
from .imports import Imports
from .inspection import find_damage, month_damage, reading_damage
from .new_job_files import NewJobFiles
from .origin_rows import facts_in
from .rebuild import repeat_rebuild
from .staging import staged

_WHOLE_LOSS = (
    "What only the lost ledger held: snapshots of the nodes, imports, and runs that Slurm has "
    "purged and that have no job file. A cluster that cannot be asked from here gets its "
    "accounting back at its next sync."
)


class Repair(NamedTuple):
    """What a repair did, and what it could not do."""

    damage: list[Damage]
    moved_to: Path | None
    job_files: int  # Added to the ledger.
    records: int  # Read from Slurm.
    not_recovered: list[str]  # A sentence for each loss.
    absent: AbsentJobFiles | None  # What the ledger still lacks, if the repair saw that last.


def repair(settings: Settings, history: History) -> Repair:
    """Mend the ledger's files, and add the job files that it lacks.

    If rows may be lost, Slurm's whole history is read again.
    """
    store = Store(settings.store_path)
    with as_service_account(settings), Ledger(store, settings.private, for_repair=True) as ledger:
        files = ledger.files
        aside = files.damaged / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        loss = files.loss()
        gaps = _begin_again(files, aside) if loss else []
        damage = find_damage(ledger, thorough=True)
        if loss:
            damage = [loss, *(one for one in damage if one.path != files.repairing)]
        gaps += _set_aside(ledger, [one for one in damage if one != loss], aside)
        rows_lost = files.repairing.exists()
        if rows_lost:
            _add_imports_again(ledger, settings)
        first = files.synced_since.read().get(history.cluster or "")
    job_files, absent = _add_absent_job_files(settings, rows_lost)
    repeat_rebuild(settings)
    records = _read_slurm_again(settings, history, first) if rows_lost else 0
    parents = history.account_parents()

    with as_service_account(settings), Ledger(store, settings.private, for_repair=True) as ledger:
        if parents:
            files.account_parents.write(files.account_parents.read() | parents)
        losses = gaps + (_lost_rows(ledger, history) if rows_lost else [])
        _note_losses(aside, losses[len(gaps) :])
        files.repairing.unlink(missing_ok=True)
    with as_service_account(settings):
        moved_to = aside if aside.exists() else None
    added_nothing = not job_files and not rows_lost
    return Repair(damage, moved_to, job_files, records, losses, absent if added_nothing else None)


def _begin_again(files: LedgerFiles, aside: Path) -> list[str]:
    """Make a lost ledger writable. Returns a sentence on the loss, if none of its data is left."""
    nothing_left = not (files.month_files() or files.segments() or files.snapshots())
    gaps = [_WHOLE_LOSS] if nothing_left else []
    files.begin_again()
    _note_losses(aside, gaps)
    return gaps


def _lost_files(files: LedgerFiles) -> StateFile[MonthFile | None]:
    """The file `repairing`: by name, the files whose rows are lost, with their manifest's entry."""
    return StateFile(files.repairing, files.prepare)


def _set_aside(ledger: Ledger, damage: Sequence[Damage], aside: Path) -> list[str]:
    """Leave only whole files in the ledger. Returns a sentence for each loss that is final."""
    files = ledger.files
    damaged = {one.path for one in damage} - {files.repairing, files.manifests}
    segments = [path for path in damaged if path.parent == files.new]
    if segments:
        _note_lost(files, dict.fromkeys(path.name for path in segments))
    if _manifest_is_lost(files) or any(path.parent == files.runs for path in damaged):
        damaged |= _publish_what_survives(ledger)
    months = {path.parent.name for path in damaged if path.is_relative_to(files.nodes)}
    gaps = [
        f"Some snapshots of the nodes in {month}. Occupancy and capacity lack those moments."
        for month in sorted(months)
    ]
    of_imports = sorted(path for path in damaged if path.parent == files.imports)
    gaps += (
        f"The copy of the import {path.stem}, without which it cannot be undone or read again."
        for path in of_imports
        if path.suffix == ".parquet"
    )
    _note_losses(aside, gaps)
    for path in damaged:
        if path.exists():
            target = aside / path.relative_to(files.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target.with_name(unique_name()) if target.exists() else target)
    restore_import_files(ledger, of_imports)
    files.receipts.drop([path for path in damaged if not path.exists()])
    return gaps


def _manifest_is_lost(files: LedgerFiles) -> bool:
    try:
        files.manifest()
    except LedgerDamaged:
        return True
    return False


def _note_lost(files: LedgerFiles, lost: dict[str, MonthFile | None]) -> None:
    """Note files whose rows are lost. From here on, other commands refuse until the repair ends."""
    state = _lost_files(files)
    state.write(state.read() | lost)


def _publish_what_survives(ledger: Ledger) -> set[Path]:
    """Publish a manifest of the whole months, and save other surviving rows as segments.

    It returns the files of months that are to be moved aside. Facts may be repeated, and newer
    ones win, so it does no harm if some of the saved rows are old or in the ledger already.
    """
    files = ledger.files
    number = files.current_number()
    readable = files.readable_manifests()
    base = readable[-1] if readable else Manifest(number=0, months={}, imported=[])
    whole = {m: file for m, file in base["months"].items() if not month_damage(ledger, file, True)}
    lost: dict[str, MonthFile | None] = {
        file["name"]: file for month, file in base["months"].items() if month not in whole
    }
    aside = {files.runs / name for name in lost}
    survivors = []
    for month in base["months"].keys() - whole.keys():
        earlier = (one["months"][month] for one in reversed(readable) if month in one["months"])
        if file := next((one for one in earlier if not month_damage(ledger, one, True)), None):
            survivors.append(files.runs / file["name"])
    for path in set(files.month_files()) - files.named_by(readable):
        aside.add(path)
        if parquet_damage(path) or reading_damage(ledger, path, "accounting, profile"):
            lost[path.name] = None
        else:
            survivors.append(path)
    if lost:  # Any dump may have had rows in them.
        lost |= dict.fromkeys(f"{name}.parquet" for name in base["imported"])
    _note_lost(files, lost)
    for path in survivors:
        ledger.write(facts_in(read_parquet([path])), files.new / f"{unique_name()}.parquet")
    successor = Manifest(number=number + 1, months=whole, imported=base["imported"], segments=[])
    if not files.publish(successor):
        raise KpulseError("Another command changed the ledger meanwhile. Run the repair again.")
    return aside


def _add_imports_again(ledger: Ledger, settings: Settings) -> None:
    imports = Imports(ledger.store, settings.private)
    for made in imports.current():
        if (records := imports.records_file(made)).exists():
            segment = ledger.files.new / f"dump-{made.id}.parquet"
            ledger.write(f"FROM {read_parquet([records])}", segment)


def _add_absent_job_files(settings: Settings, rows_lost: bool) -> tuple[int, AbsentJobFiles]:
    """Add the job files that the ledger lacks. Returns how many, and those that were absent.

    If rows were lost, it also adds those that would otherwise wait for the next sync.
    """
    store = Store(settings.store_path)
    added = 0
    with as_service_account(settings), Ledger(store, settings.private, for_repair=True) as ledger:
        if rows_lost:
            new = NewJobFiles(store, ledger.files, lambda _: None)
            added += ledger.add_profiles(new)
            ledger.save()
            new.remember()
        absent = find_absent(ledger)
        added += ledger.add_profiles(profiles_of(ledger, absent))
        ledger.save()
    return added, absent


def _read_slurm_again(settings: Settings, history: History, since: float | None) -> int:
    store = Store(settings.store_path)
    with (
        staged(history.runs(since or None, time.time()), settings) as (file, records),
        as_service_account(settings),
        Ledger(store, settings.private, for_repair=True) as ledger,
    ):
        ledger.add_accounting(file.name)
        ledger.save()
        ledger.compact()
    return records


def _lost_rows(ledger: Ledger, history: History) -> list[str]:
    """A sentence for each kind of row that is still missing, or may be."""
    files = ledger.files
    lost = _lost_files(files).read()
    ledger.add_profiles(NewJobFiles(ledger.store, files, lambda _: None))
    ledger.load()
    losses = []
    for name, file in sorted(lost.items()):
        month = name.rpartition("-")[0]
        if month and month != "dump" and (loss := _lost_of_month(ledger, month, file)):
            losses.append(loss)
    dumps = {Path(name).stem.removeprefix("dump-") for name in lost if name.startswith("dump-")}
    losses += (
        f"What only the import {import_id} held, of which there is no copy. Import its dump again."
        for import_id in sorted(dumps - set(files.undone_imports()))
        if not (files.imports / f"{import_id}.parquet").exists()
    )
    progress = files.synced_until.read()
    here = history.cluster if history.has_accounting else None
    if elsewhere := sorted(progress.keys() - {here}):
        files.synced_until.write({name: at for name, at in progress.items() if name == here})
        losses += (
            f"Accounting of the cluster {name}, which cannot be asked from here. Totals may be "
            "too low until its next sync, which reads its history again."
            for name in elsewhere
        )
    return losses


def _lost_of_month(ledger: Ledger, month: str, file: MonthFile | None) -> str | None:
    """The sentence on what a month still lacks, or None if it has all its runs again."""
    which = "without a date" if month == "undated" else f"that began in {month}"
    if file is None or "runs" not in file:
        return f"Any runs {which} that are in neither Slurm nor a job file."
    ((runs,),) = ledger.db.execute(
        "SELECT count(*) FROM runs WHERE month = ? AND number BETWEEN ? AND ?",
        [month, file["least_number"], file["most_number"]],
    ).fetchall()
    if runs >= file["runs"]:
        return None
    return f"{file['runs'] - runs:,} of the {count(file['runs'], 'run')} {which}."


def _note_losses(aside: Path, losses: Iterable[str]) -> None:
    """Keep the losses beside the damaged files, where doctor finds them."""
    if text := "".join(f"{loss}\n" for loss in losses):
        aside.mkdir(parents=True, exist_ok=True)
        with (aside / LOSSES_NAME).open("a") as note:
            note.write(text)
