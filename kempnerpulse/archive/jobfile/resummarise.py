"""A job file's summary, computed again from its samples with today's formulas."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from kempnerpulse.core.metrics.gpu import COLUMNS
from kempnerpulse.sampler.loop import HOST_COLUMNS
from kempnerpulse.summary.job import summarise
from kempnerpulse.summary.model import Part, Summary
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.phases import Outline, Row, borrow_phases, phase_outlines, step_outlines
from kempnerpulse.summary.series import Array, Span

from . import hdf5
from .header import damaged, read_summary


def resummarise(path: Path) -> Summary:
    stored = read_summary(path)
    try:
        with hdf5.read(path) as file:
            if "pruned" in file.attrs:  # The samples that the summary came from are gone.
                return stored
            groups = [file["nodes"][node["name"]] for node in stored["nodes"]]
            lent = phases_to_lend(groups)
            return summarise(stored["job"], [measure(group, lent) for group in groups])
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise damaged(path, error) from error


def names_phases(group: h5py.Group) -> bool:
    return _any_phase(hdf5.read_table(group, "annotations"))


def phases_to_lend(groups: Iterable[h5py.Group]) -> list[Outline]:
    """Often only one rank names phases. Those of the first node that does serve the others."""
    for group in groups:
        if _any_phase(annotations := hdf5.read_table(group, "annotations")):
            return phase_outlines(annotations, _recipe(group)["to_unix_seconds"])
    return []


def measure(group: h5py.Group, lent: Sequence[Outline]) -> Part:
    """A node's totals. If it named no phases, it takes those that are `lent`."""
    recipe = _recipe(group)
    totals = NodeTotals(NodeFacts(**recipe["facts"]), Span(*recipe["span"]))
    shift = recipe["to_unix_seconds"]
    annotations = hdf5.read_table(group, "annotations")
    if lent and not _any_phase(annotations):
        phases = borrow_phases(lent, annotations, shift)
    else:
        phases = phase_outlines(annotations, shift)
    totals.outline(step_outlines(hdf5.read_table(group, "steps"), shift), phases)
    for monotonic, columns in stored_blocks(group.get("host"), HOST_COLUMNS, ()):
        totals.add_host(monotonic + shift, columns)
    for monotonic, columns in stored_blocks(group.get("gpu"), COLUMNS, (len(totals.gpus),)):
        totals.add_gpus(monotonic + shift, columns)
    return totals.part()


def _any_phase(annotations: Sequence[Row]) -> bool:
    return any(state["phase"] for state in annotations)


def _recipe(group: h5py.Group) -> Any:
    return json.loads(group.attrs["recipe"])


def stored_blocks(
    table: h5py.Group | None, names: Sequence[str], width: tuple[int, ...]
) -> Iterator[tuple[Array, dict[str, Array]]]:
    if table is None:
        return
    for first in range(0, len(table[hdf5.MONOTONIC]), hdf5.BLOCK_ROWS):
        rows = slice(first, first + hdf5.BLOCK_ROWS)
        times = table[hdf5.MONOTONIC][rows]
        absent = np.full((len(times), *width), np.nan)
        yield times, {n: table[n][rows].astype(float) if n in table else absent for n in names}
