"""Summarising every job file again from its samples, here or across the cluster."""

from __future__ import annotations

import os
import shlex
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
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
from .profile import Profile, profile_of


def rebuild_shard(settings: Settings, shards: int, shard: int) -> tuple[int, list[str]]:
    """Summarise one share of the job files again. Returns how many, and what went wrong.

    The new records replace the older ones of the same files, and touch nothing else.
    """
    store = Store(settings.store_path)
    problems: list[str] = []

    def profiles() -> Iterator[Profile]:
        files = (
            f"{bucket}/{name}" for bucket in store.buckets() for name in store.files_in(bucket)
        )
        for file in files:
            if zlib.crc32(file.encode()) % shards == shard:
                try:
                    yield profile_of(file, resummarise(store.jobs / file))
                except KpulseError as error:
                    problems.append(f"Left as it was: {error}")

    with as_service_account(settings), Ledger(store, settings.private) as ledger:
        count = ledger.add_profiles(profiles())
        ledger.save()
    return count, problems


def finish_rebuild(settings: Settings) -> None:
    """Compact what the shards saved into the months."""
    with (
        as_service_account(settings),
        Ledger(Store(settings.store_path), settings.private) as ledger,
    ):
        ledger.compact(force=True)


def rebuild_here(settings: Settings, warn: Callable[[str], None]) -> int:
    """Rebuild on this machine's CPUs. Returns how many job files were summarised."""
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
