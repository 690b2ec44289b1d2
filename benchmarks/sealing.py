"""What `archive` measures in processes of their own."""

import time
from pathlib import PosixPath

import h5py

from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.summary.node import NodeFacts

from .measure import peak_mebibytes

__all__ = ["PosixPath", "bare_write", "measure", "merge", "seal_part"]


def measure(function, *args):
    began = time.process_time()
    own_seconds = function(*args)
    print(own_seconds or time.process_time() - began, peak_mebibytes("self"))


def seal_part(journal, job, node, part):
    with open(journal, "rb") as file:
        seal(
            file, job, NodeFacts(node, job["start_unix_seconds"], job["end_unix_seconds"], 16), part
        )


def merge(parts, job, store):
    Parts(parts).publish(job, Store(store), private=False)


def datasets(path):
    found = []
    with h5py.File(path) as file:
        file.visititems(
            lambda _, item: found.append(item[...]) if isinstance(item, h5py.Dataset) else None
        )
    return found


def bare_write(part, target):
    """The same arrays, already in memory, with the same chunks and filters."""
    arrays, began = datasets(part), time.process_time()
    with h5py.File(target, "w", libver=("v110", "v110")) as file:
        for at, array in enumerate(arrays):
            chunks = min(len(array), 4096), *array.shape[1:]
            filters = {"shuffle": True, "compression": "gzip", "fletcher32": True}
            file.create_dataset(str(at), data=array, chunks=chunks, **filters)
    return time.process_time() - began
