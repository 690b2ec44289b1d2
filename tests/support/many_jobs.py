"""Thousands of simulated job files, made quickly as copies of one with other summaries."""

import random
from copy import deepcopy

from kempnerpulse.archive.jobfile import header
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.user_index import index_run
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.new_job_files import NewJobFiles

from .runs import GIB, a_job, steady_host, store_run


def a_wasteful_run(scratch, **facts):
    """The summary of an hour on two of eight CPUs and 2 of 64 GiB, with a limit of a day."""
    job = a_job(cpus=8, memory_bytes=64 * GIB, seconds=3600, time_limit_seconds=86400, **facts)
    job["submit_unix_seconds"] = job["start_unix_seconds"]
    return header.read_summary(store_run(scratch, job, host=steady_host(2, 2 * GIB)))


def store_copy(store, summary, peak_bytes=None, **facts):
    """Store a file that has only a summary, which is all that a report or the ledger reads."""
    summary = summary | {"job": summary["job"] | facts}
    if peak_bytes:
        summary["nodes"] = deepcopy(summary["nodes"])
        summary["nodes"][0]["memory_peak_bytes"] = peak_bytes
    store, encoded = Store(store), header.encode(summary)
    (path := store.job_file(summary["job"])).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(header.size_for(encoded)))
    header.write(path, encoded)
    store.link(summary["job"], path)
    index_run(store, summary["job"], path, private=False)
    return path


def store_array(store, summary, array_id, tasks, changes=None, name="sweep"):
    """`changes` has, by task, the arguments of `store_copy` in which it differs."""
    chance = random.Random(array_id)
    for task in range(tasks):
        own = {"id": f"{array_id}_{task}", "raw_id": str(array_id + (task + 1) % tasks)}
        own |= {"array_job_id": str(array_id), "array_task_id": str(task), "name": name}
        own["peak_bytes"] = chance.randrange(GIB, 2 * GIB)
        store_copy(store, summary, **own | (changes or {}).get(task, {}))


def sync_files(store):
    """Put the store's job files into its ledger, as a sync without Slurm would."""
    with Ledger(Store(store)) as ledger:
        ledger.add_profiles(files := NewJobFiles(Store(store), ledger.files, print))
        ledger.save()
        files.remember()
        ledger.compact(force=True)
