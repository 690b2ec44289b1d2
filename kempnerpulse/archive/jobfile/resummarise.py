"""A job file's summary, computed again from its samples with today's formulas."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py

from kempnerpulse.core.metrics.processes import PROGRAMS
from kempnerpulse.sampler.events import Annotation
from kempnerpulse.summary.joining import summarise
from kempnerpulse.summary.model import Part, Summary
from kempnerpulse.summary.node import NodeTotals
from kempnerpulse.summary.phases import (
    Outline,
    borrow_phases,
    phase_outlines,
    step_outlines,
)
from kempnerpulse.summary.series import Span

from . import hdf5, read
from .header import damaged, read_summary


def resummarise(path: Path) -> Summary:
    """The summary from the file's samples, or the stored one if they were pruned."""
    stored = read_summary(path)
    try:
        with hdf5.read(path) as file:
            if "pruned" in file.attrs:
                return stored
            nodes = [file["nodes"][node["name"]] for node in stored["nodes"]]
            lent = phases_to_lend(nodes)
            return summarise(stored["job"], [measure(node, lent) for node in nodes])
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise damaged(path, error) from error


def names_phases(node: h5py.Group) -> bool:
    """Whether the job named any phase on this node."""
    return _any_phase(read.annotation_rows(node))


def phases_to_lend(nodes: Iterable[h5py.Group]) -> list[Outline]:
    """The phases of the first node that names any. Often only one rank does, for all the others."""
    for node in nodes:
        if _any_phase(annotations := read.annotation_rows(node)):
            return phase_outlines(annotations, read.clock(node).to_unix_seconds)
    return []


def measure(node: h5py.Group, lent: Sequence[Outline]) -> Part:
    """A node's part of the summary. If it named no phases, it takes those that are `lent`."""
    shift, first, last, longest_gap_seconds = read.clock(node)
    totals = NodeTotals(read.facts(node), Span(first, last, longest_gap_seconds))
    annotations = read.annotation_rows(node)
    if lent and not _any_phase(annotations):
        phases = borrow_phases(lent, annotations, shift)
    else:
        phases = phase_outlines(annotations, shift)
    totals.note_outages(read.outages(node, shift))
    totals.outline(step_outlines(read.step_rows(node), shift), phases)
    totals.note_tables(read.table(node, PROGRAMS.name), annotations, shift)
    for stream in read.streams(node).values():
        for block in read.blocks(node, stream):
            totals.add(block, shift)
    return totals.part()


def _any_phase(annotations: Sequence[Annotation]) -> bool:
    return any(state["phase"] for state in annotations)
