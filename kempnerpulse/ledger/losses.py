"""What a repair could not bring back, in a sentence for each loss."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kempnerpulse.core.units import count
from kempnerpulse.sources.sacct.query import History

from .database import Ledger
from .files import LOSSES_NAME, LedgerFiles, MonthFile, StateFile
from .new_job_files import NewJobFiles
from .origin_rows import IS_RUN

_LEAST_LOST_CPU_SECONDS = 18  # Less would be printed as 0.00 hours.


def lost_files(files: LedgerFiles) -> StateFile[MonthFile | None]:
    """The file `repairing`: by name, the files whose rows are lost, with their manifest's entry."""
    return StateFile(files.repairing, files.prepare)


def month_of(file_name: str) -> str:
    """The month whose runs a file of this name holds, or "" if it is no month's file."""
    month = re.match(r"(\d{4}-\d\d|undated)-", file_name)
    return month[1] if month else ""


def lost_rows(ledger: Ledger, history: History) -> list[str]:
    """A sentence for each kind of row that is still missing, or may be."""
    files = ledger.files
    lost = lost_files(files).read()
    ledger.add_profiles(NewJobFiles(ledger.store, files, lambda _: None))
    ledger.load()
    losses: list[str] = []
    for name, file in sorted(lost.items()):
        if month := month_of(name):
            losses += _lost_of_month(ledger, month, file)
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


def _lost_of_month(ledger: Ledger, month: str, file: MonthFile | None) -> Iterator[str]:
    """The sentences on what a month still lacks of what its lost file held.

    Slurm can purge a job's steps before the job, and with them its CPU time and peak memory.
    """
    which = "without a date" if month == "undated" else f"that began in {month}"
    if file is None or "runs" not in file:
        yield (
            f"Any runs {which}, and any of their CPU time and peak memory, that are in neither "
            "Slurm nor a job file."
        )
        return
    columns = ["month", "number", "counted", "cpu_seconds", "memory_peak_bytes", "file"]
    rows = ledger.loaded_rows(columns)
    ((runs, cpu_seconds, peaks, profiled),) = ledger.db.execute(
        f"""SELECT count(*), coalesce(sum(cpu_seconds), 0), count(memory_peak_bytes), count(file)
        FROM ({rows}) WHERE {IS_RUN} AND month = ? AND number BETWEEN ? AND ?""",
        [month, file["least_number"], file["most_number"]],
    ).fetchall()
    if runs < file["runs"]:
        yield f"{file['runs'] - runs:,} of the {count(file['runs'], 'run')} {which}."
    held_seconds = file.get("cpu_seconds") or 0
    if held_seconds - cpu_seconds > _LEAST_LOST_CPU_SECONDS:
        yield (
            f"{(held_seconds - cpu_seconds) / 3600:,.2f} of the {held_seconds / 3600:,.2f} hours "
            f"of CPU time of the runs {which}, and the energy that was modelled from it."
        )
    if (lost_peaks := file.get("runs_with_peak_memory", 0) - peaks) > 0:
        yield f"The peak memory of {count(lost_peaks, 'run')} {which}."
    if (unprofiled := file.get("profiled_runs", 0) - profiled) > 0:
        yield (
            f"The energy and GPU use that were measured of {count(unprofiled, 'run')} {which}, "
            "of which there is no job file."
        )


def note_losses(aside: Path, losses: Iterable[str]) -> None:
    """Keep the losses beside the damaged files, where doctor finds them."""
    if text := "".join(f"{loss}\n" for loss in losses):
        aside.mkdir(parents=True, exist_ok=True)
        with (aside / LOSSES_NAME).open("a") as note:
            note.write(text)
