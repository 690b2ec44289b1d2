"""A node's samples and processes as columns of equal length, a row for each reading."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import h5py
import numpy as np
from numpy.typing import NDArray

from kempnerpulse.core.metrics import catalogue
from kempnerpulse.core.metrics.processes import PROGRAMS, TASKS_STREAM

from . import hdf5, read

Columns = dict[str, NDArray[np.generic]]
TableName = Literal["gpu", "host", "tasks", "processes"]


def node_columns(node: h5py.Group, name: str, table: TableName, start: float) -> Iterator[Columns]:
    """A table of one node, in blocks. `start` is the run's, in Unix seconds."""
    if table == "processes":
        if rows := read.table(node, PROGRAMS.name):
            yield {"node": np.full(len(rows), name, object)} | {
                key: np.array([row.get(key) for row in rows], object if kind is str else float)
                for key, kind in PROGRAMS.columns.items()
            }
        return
    stream_name = TASKS_STREAM.name if table == "tasks" else table
    if not (stream := read.streams(node).get(stream_name)):
        return
    gpus = hdf5.attributes(node[stream_name]) if stream_name == catalogue.GPU_STREAM.name else {}
    to_unix_seconds = read.clock(node).to_unix_seconds
    for block in read.blocks(node, stream):
        width = block.entities or 1
        unix_seconds = np.repeat(block.monotonic + to_unix_seconds, width)
        columns: Columns = {
            "node": np.full(len(unix_seconds), name, object),
            "unix_seconds": unix_seconds,
            "run_seconds": unix_seconds - start,
        }
        for key, kind in (
            ("entity_gpu_index", int),
            ("entity_gpu_uuid", object),
            ("model", object),
        ):
            if gpus:
                columns[key] = np.tile(np.array(gpus[key], kind), len(block.monotonic))
        if gpus:
            columns["simulated"] = np.full(len(unix_seconds), bool(np.any(gpus["simulated"])))
        yield columns | {key: values.ravel() for key, values in block.columns.items()}


def joined(blocks: Sequence[Columns]) -> Columns:
    """Blocks as one table. A metric that some node lacks is NaN there."""
    names = dict.fromkeys(name for block in blocks for name in block)
    return {
        name: np.concatenate([b.get(name, np.full(len(b["node"]), np.nan)) for b in blocks])
        for name in names
    }
