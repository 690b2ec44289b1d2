"""A job file's summary, computed again from its samples with today's formulas."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from ..sampler.gpus import COLUMNS
from ..sampler.recording import HOST_COLUMNS
from ..summary.job import summarise
from ..summary.model import Hourly, NodeSummary, Summary
from ..summary.node import NodeFacts, NodeTotals
from ..summary.series import Array, Span
from . import hdf5
from .userblock import damaged, read_summary


def resummarise(path: Path) -> Summary:
    stored = read_summary(path)
    try:
        with hdf5.read(path) as file:
            return summarise(
                stored["job"], [_node(file["nodes"][n["name"]]) for n in stored["nodes"]]
            )
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise damaged(path, error) from error


def _node(group: h5py.Group) -> tuple[NodeSummary, Hourly]:
    recipe = json.loads(group.attrs["recipe"])
    totals = NodeTotals(NodeFacts(**recipe["facts"]), Span(*recipe["span"]))
    for monotonic, columns in _blocks(group.get("host"), HOST_COLUMNS, ()):
        totals.add_host(monotonic + recipe["to_unix_seconds"], columns)
    for monotonic, columns in _blocks(group.get("gpu"), COLUMNS, (len(totals.gpus),)):
        totals.add_gpus(monotonic + recipe["to_unix_seconds"], columns)
    return totals.summary(), totals.hourly()


def _blocks(
    table: h5py.Group | None, names: Sequence[str], width: tuple[int, ...]
) -> Iterator[tuple[Array, dict[str, Array]]]:
    if table is None:
        return
    for first in range(0, len(table[hdf5.MONOTONIC]), hdf5.BLOCK_ROWS):
        rows = slice(first, first + hdf5.BLOCK_ROWS)
        times = table[hdf5.MONOTONIC][rows]
        absent = np.full((len(times), *width), np.nan)
        yield times, {n: table[n][rows].astype(float) if n in table else absent for n in names}
