"""Steps and phases: named stretches of a run, and what the job used during each."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from kempnerpulse.core.maths import most, total
from kempnerpulse.sampler.events import Annotation

from .model import NO_PHASE, OTHER_PHASES, Stretch, Unseen

MOST_KEPT = 32


class StepRow(TypedDict):
    """One of the job's steps on one node, on that node's monotonic clock."""

    step: str
    start: float
    end: float | None  # None if it was still running at the last sample.


@dataclass
class Outline:
    """A stretch before it is measured. Times are Unix seconds; an open end is infinite."""

    name: str
    pieces: list[tuple[float, float]] = field(default_factory=list)
    tokens: float | None = None
    steps: float | None = None


def step_outlines(steps: Iterable[StepRow], to_unix_seconds: float) -> list[Outline]:
    """The steps that did the job's work, which leaves out Slurm's own `extern`."""
    return [
        Outline(
            s["step"], [(s["start"] + to_unix_seconds, (s["end"] or math.inf) + to_unix_seconds)]
        )
        for s in steps
        if s["step"] != "extern"
    ]


def phase_outlines(annotations: Sequence[Annotation], to_unix_seconds: float) -> list[Outline]:
    """The phases that the annotations name, each with the tokens and steps counted in it."""
    if not annotations:
        return []
    current = Outline(NO_PHASE)
    began = -math.inf
    outlines = {NO_PHASE: current}
    tokens_before = steps_before = 0
    for state in annotations:
        name = state["phase"] or NO_PHASE
        if name not in outlines and len(outlines) >= MOST_KEPT - 1:
            name = OTHER_PHASES
        if name != current.name:
            at = state["at"] + to_unix_seconds
            current.pieces.append((began, at))
            current = outlines.setdefault(name, Outline(name))
            began = at
        if (tokens := state["tokens"] or 0) > tokens_before:
            current.tokens = (current.tokens or 0) + tokens - tokens_before
            tokens_before = tokens
        if (steps := state["steps"] or 0) > steps_before:
            current.steps = (current.steps or 0) + steps - steps_before
            steps_before = steps
    current.pieces.append((began, math.inf))
    return list(outlines.values())


def borrow_phases(
    lent: Sequence[Outline], annotations: Sequence[Annotation], to_unix_seconds: float
) -> list[Outline]:
    """Another node's phases, with the tokens that this node counted in each."""
    outlines = [Outline(outline.name, outline.pieces) for outline in lent]
    starts = sorted((start, at) for at, one in enumerate(outlines) for start, _ in one.pieces)
    before = 0
    for state in annotations:
        if (tokens := state["tokens"] or 0) > before:
            _, at = starts[bisect_left(starts, (state["at"] + to_unix_seconds, 0)) - 1]
            outlines[at].tokens = (outlines[at].tokens or 0) + tokens - before
            before = tokens
    return outlines


def longest(stretches: Iterable[Stretch]) -> list[Stretch]:
    """The longest `MOST_KEPT`, in the order of their starts."""
    kept = sorted(stretches, key=lambda stretch: -stretch["seconds"])[:MOST_KEPT]
    return sorted(kept, key=lambda stretch: stretch["start_unix_seconds"])


def join(
    by_node: Iterable[Sequence[Stretch]], unseen_by_node: Iterable[Mapping[str, Unseen]]
) -> list[Stretch]:
    """The job's stretches, from those of the same name on each of its nodes."""
    by_name: defaultdict[str, list[Stretch]] = defaultdict(list)
    for stretches in by_node:
        for stretch in stretches:
            by_name[stretch["name"]].append(stretch)
    joined = longest(map(_joined, by_name.values()))
    unseen_by_node = list(unseen_by_node)
    for stretch in joined:
        known = [unseen[stretch["name"]] for unseen in unseen_by_node if stretch["name"] in unseen]
        if len(known) == len(by_name[stretch["name"]]):  # Else a node has the first release.
            stretch["unseen"] = _worst(known)
    return joined


def _worst(parts: Sequence[Unseen]) -> Unseen:
    missed = [part["unmetered_seconds"] for part in parts]
    return Unseen(
        cut=any(part["cut"] for part in parts),
        unmetered_seconds={
            name: max(one.get(name, 0) for one in missed) for each in missed for name in each
        },
    )


def _joined(parts: Sequence[Stretch]) -> Stretch:
    """One stretch over several nodes. They run side by side, and count the same training steps."""
    return Stretch(
        name=parts[0]["name"],
        start_unix_seconds=min(part["start_unix_seconds"] for part in parts),
        seconds=max(part["seconds"] for part in parts),
        nodes=sum(part["nodes"] for part in parts),
        node_seconds=sum(part["node_seconds"] for part in parts),
        core_seconds=total(part["core_seconds"] for part in parts),
        cpu_seconds=total(part["cpu_seconds"] for part in parts),
        gpu_seconds=total(part["gpu_seconds"] for part in parts),
        gpu_busy_seconds=total(part["gpu_busy_seconds"] for part in parts),
        gpu_joules=total(part["gpu_joules"] for part in parts),
        cpu_joules=total(part["cpu_joules"] for part in parts),
        memory_joules=total(part["memory_joules"] for part in parts),
        unmetered_cpu_seconds=total(part["unmetered_cpu_seconds"] for part in parts),
        tokens=total(part["tokens"] for part in parts),
        steps=most(part["steps"] for part in parts),
    )
