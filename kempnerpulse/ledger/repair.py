"""Mending a damaged ledger from what is still readable, from job files and from Slurm.

Nothing is removed: damaged files are moved to `damaged/TIME/`. While rows may be missing, the file
`repairing` makes every other command refuse, so a repair that is killed is simply run again.
"""

from __future__ import annotations

import calendar
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.sacct.query import History

from .absent_job_files import AbsentJobFiles, find_absent, profiles_of
from .comparison import first_synced_time
from .damage import Damage, LedgerDamaged, parquet_damage
from .database import Ledger, read_parquet
from .files import LedgerFiles, Manifest, MonthFile, unique_name
from .import_copies import restore_import_files
from .imports import Imports
from .inspection import find_damage, month_damage, months_of_a_lost_manifest, reading_damage
from .losses import lost_files, lost_rows, month_of, note_losses
from .new_job_files import NewJobFiles
from .origin_rows import facts_in
from .rebuild import repeat_rebuild
from .staging import staged

_WHOLE_LOSS = (
    "What only the lost ledger held: snapshots of the nodes, imports, and runs that Slurm has "
    "purged and that have no job file. A cluster that cannot be asked from here gets its "
    "accounting back at its next sync."
)
_MONTHS_LOST = (
    "Any runs, CPU time and peak memory that Slurm has purged, and that are in no job file or "
    "import. No manifest is left to show what the ledger held."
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

    If rows may be lost, all that was ever read from Slurm is read again.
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
        # Other damage hides these, and moving a manifest aside can leave them behind.
        if damage and (unnamed := list(months_of_a_lost_manifest(ledger))):
            gaps += _set_aside(ledger, unnamed, aside)
        rows_lost = files.repairing.exists()
        if rows_lost:
            _add_imports_again(ledger, settings)
    job_files, absent = _add_absent_job_files(settings, rows_lost)
    repeat_rebuild(settings)
    records = _read_slurm_again(settings, history) if rows_lost else 0
    parents = history.account_parents()

    with as_service_account(settings), Ledger(store, settings.private, for_repair=True) as ledger:
        if parents:
            files.account_parents.write(files.account_parents.read() | parents)
        losses = gaps + (lost_rows(ledger, history) if rows_lost else [])
        note_losses(aside, losses[len(gaps) :])
        files.repairing.unlink(missing_ok=True)
    with as_service_account(settings):
        moved_to = aside if aside.exists() else None
    added_nothing = not job_files and not rows_lost
    return Repair(damage, moved_to, job_files, records, losses, absent if added_nothing else None)


def note_mended_period(settings: Settings, cluster: str, since: float, until: float | None) -> None:
    """Remember the part of a period that lies before the first sync's, since no sync reads it.

    A repair is about to add its runs, and a later one must read them again if they are lost.
    """
    store = Store(settings.store_path)
    with as_service_account(settings):
        first = first_synced_time(store, cluster)
        period = [since, min(first, until or first)]
        state = LedgerFiles(store, settings.private).mended_periods
        known = state.read()
        periods = known.get(cluster, [])
        if since < first and not any(start <= since and period[1] <= end for start, end in periods):
            state.write(known | {cluster: [*periods, period]})


def _begin_again(files: LedgerFiles, aside: Path) -> list[str]:
    """Make a lost ledger writable. Returns a sentence on the loss, if no month of it is left."""
    gaps = []
    if not files.month_files() and not files.manifest_numbers():
        anything_left = files.segments() or files.snapshots() or files.imports.exists()
        gaps = [_MONTHS_LOST if anything_left else _WHOLE_LOSS]
    files.begin_again()
    note_losses(aside, gaps)
    return gaps


def _set_aside(ledger: Ledger, damage: Sequence[Damage], aside: Path) -> list[str]:
    """Leave only whole files in the ledger. Returns a sentence for each loss that is final."""
    files = ledger.files
    damaged = {one.path for one in damage} - {files.repairing, files.manifests}
    segments = [path for path in damaged if path.parent == files.new]
    if segments:
        _note_lost(files, dict.fromkeys(path.name for path in segments))
    gaps = []
    manifest_is_lost = _manifest_is_lost(files)
    if manifest_is_lost:
        _note_lost(files, {files.manifests.name: None})
        if not files.month_files() and not files.readable_manifests():
            gaps.append(_MONTHS_LOST)
    if manifest_is_lost or any(path.parent == files.runs for path in damaged):
        damaged |= _publish_what_survives(ledger)
    months = {path.parent.name for path in damaged if path.is_relative_to(files.nodes)}
    gaps += [
        f"Some snapshots of the nodes in {month}. Occupancy and capacity lack those moments."
        for month in sorted(months)
    ]
    of_imports = sorted(path for path in damaged if path.parent == files.imports)
    undone = {*files.undone_imports(), *(mark.path.stem for mark in files.lost_undo_marks())}
    gaps += (
        f"The copy of the import {path.stem}, without which it cannot be undone or read again."
        for path in of_imports
        if path.suffix == ".parquet" and path.stem not in undone
    )
    note_losses(aside, gaps)
    for path in damaged:
        if path.exists():
            target = aside / path.relative_to(files.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target.with_name(unique_name()) if target.exists() else target)
    restore_import_files(Imports(ledger.store), of_imports)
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
    state = lost_files(files)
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
        if made.can_undo:
            imports.write_segment(made, ledger)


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


def _read_slurm_again(settings: Settings, history: History) -> int:
    """Add Slurm's records of every period that the ledger had. Returns how many they were."""
    store = Store(settings.store_path)
    cluster = history.cluster or ""
    with as_service_account(settings):
        earlier = LedgerFiles(store).mended_periods.read().get(cluster, [])
        periods = [*earlier, [_first_time_to_read(store, cluster), time.time()]]
    runs = chain.from_iterable(history.runs(since or None, until) for since, until in periods)
    with (
        staged(runs, settings) as (file, records),
        as_service_account(settings),
        Ledger(store, settings.private, for_repair=True) as ledger,
    ):
        ledger.add_accounting(file.name)
        ledger.save()
        ledger.compact()
    return records


def _first_time_to_read(store: Store, cluster: str) -> float:
    """The Unix time from which a cluster was synced, or an earlier one if that is in doubt."""
    files = LedgerFiles(store)
    first = first_synced_time(store, cluster, for_repair=True)
    if cluster in files.synced_since.read():
        return first
    # That time is then taken from the earliest run that is left, and a lost one may be earlier.
    months = {month_of(name) for name in lost_files(files).read() if not name.startswith("dump-")}
    if not months or "" in months:
        return 0
    starts = (calendar.timegm(time.strptime(month, "%Y-%m")) for month in months - {"undated"})
    return min([first, *starts])
