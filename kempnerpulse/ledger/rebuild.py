"""Summarising every job file again from its samples, here or across the cluster."""

from __future__ import annotations

import os
import shlex
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from kempnerpulse.archive.jobfile.resummarise import resummarise
from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.slurm.client import run_slurm

from .database import Ledger
from .files import LedgerFiles
from .profile import Profile, profile_of


def rebuild_shard(settings: Settings, shards: int, shard: int) -> tuple[int, list[str]]:
    """Summarise one share of the job files again. Returns how many, and what went wrong.

    The new records replace the older ones of the same files, and touch nothing else.
    """
    store = Store(settings.store_path)
    problems: list[str] = []
    with as_service_account(settings), Ledger(store, settings.private) as ledger:
        files = (
            f"{bucket}/{name}" for bucket in store.buckets() for name in store.files_in(bucket)
        )
        share = (file for file in files if zlib.crc32(file.encode()) % shards == shard)
        count = ledger.add_profiles(_from_samples(store, share, problems.append))
        ledger.save()
    return count, problems


def begin_rebuild(settings: Settings) -> None:
    """Note in the store that a rebuild begins."""
    with as_service_account(settings):
        LedgerFiles(Store(settings.store_path), settings.private).note_rebuild()


def repeat_rebuild(settings: Settings) -> None:
    """For a repair: summarise again the job files whose rows have lost the last rebuild's work."""
    store = Store(settings.store_path)
    with as_service_account(settings), Ledger(store, settings.private, for_repair=True) as ledger:
        rebuilt_unix_seconds = ledger.files.rebuilt_unix_seconds()
        if rebuilt_unix_seconds is None:
            return
        ledger.load()
        older = ledger.db.execute(
            """SELECT file FROM runs
            WHERE profile.summarised_unix_seconds < $1 AND profile.end_unix_seconds < $1""",
            [rebuilt_unix_seconds],
        ).fetchall()
        # The rebuild itself has named those that cannot be read.
        ledger.add_profiles(_from_samples(store, (file for (file,) in older), lambda _: None))
        ledger.save()


def _from_samples(
    store: Store, files: Iterable[str], failed: Callable[[str], None]
) -> Iterator[Profile]:
    """The records of job files, with summaries that are computed again."""
    for file in files:
        try:
            yield profile_of(file, resummarise(store.jobs / file))
        except KpulseError as error:
            failed(f"Left as it was: {error}")


def finish_rebuild(settings: Settings) -> None:
    """Compact what the shards saved into the months."""
    with (
        as_service_account(settings),
        Ledger(Store(settings.store_path), settings.private) as ledger,
    ):
        ledger.compact(force=True)


def rebuild_here(settings: Settings, warn: Callable[[str], None]) -> int:
    """Rebuild on this machine's CPUs. Returns how many job files were summarised."""
    begin_rebuild(settings)
    shards = min(16, len(os.sched_getaffinity(0)))
    count = 0
    with ProcessPoolExecutor(shards, get_context("spawn")) as pool:
        for done, problems in pool.map(partial(rebuild_shard, settings, shards), range(shards)):
            count += done
            for problem in problems:
                warn(problem)
    finish_rebuild(settings)
    return count


def submit_rebuild(shards: int, site_arguments: Sequence[str]) -> tuple[str, str]:
    """Submit a rebuild to Slurm. Returns the ids of the array and of the job that finishes it."""
    sync = shlex.join([sys.executable, "-m", "kempnerpulse", "sync", *site_arguments, "--rebuild"])

    def submit(script: str, *options: str) -> str:
        fixed = "--parsable", "--job-name=kpulse-rebuild", "--output=kpulse-rebuild-%j.out"
        return run_slurm("sbatch", *fixed, *options, f"--wrap={script}").strip().partition(";")[0]

    array = submit(f"{sync} --shard $SLURM_ARRAY_TASK_ID {shards}", f"--array=0-{shards - 1}")
    last = submit(f"{sync} --finish", f"--dependency=afterok:{array}", "--kill-on-invalid-dep=yes")
    return array, last
