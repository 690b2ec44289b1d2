"""Steps and phases: named stretches of a run, and what the job used during each."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .model import Stretch

MOST_KEPT = 32
NO_PHASE, OTHER_PHASES = "(none)", "(others)"

Row = Mapping[str, Any]


@dataclass
class Outline:
    """A stretch before it is measured. Times are Unix seconds; an open end is infinite."""

    name: str
    pieces: list[tuple[float, float]] = field(default_factory=list)
    tokens: float | None = None
    steps: float | None = None


def step_outlines(steps: Iterable[Row], to_unix_seconds: float) -> list[Outline]:
    return [
        Outline(
            s["step"], [(s["start"] + to_unix_seconds, (s["end"] or math.inf) + to_unix_seconds)]
        )
        for s in steps
        if s["step"] != "extern"
    ]


def phase_outlines(annotations: Sequence[Row], to_unix_seconds: float) -> list[Outline]:
    """Each annotation is the whole state, with running totals. No annotations, no phases."""
    if not annotations:
        return []
    current, began = Outline(NO_PHASE), -math.inf
    outlines, totals = {NO_PHASE: current}, {"tokens": 0, "steps": 0}
    for state in annotations:
        name, at = state["phase"] or NO_PHASE, state["at"] + to_unix_seconds
        if name not in outlines and len(outlines) >= MOST_KEPT - 1:
            name = OTHER_PHASES
        if name != current.name:
            current.pieces.append((began, at))
            current, began = outlines.setdefault(name, Outline(name)), at
        for count, before in totals.items():
            if (state[count] or 0) > before:
                setattr(current, count, (getattr(current, count) or 0) + state[count] - before)
                totals[count] = state[count]
    current.pieces.append((began, math.inf))
    return list(outlines.values())


def borrow_phases(
    lent: Sequence[Outline], annotations: Sequence[Row], to_unix_seconds: float
) -> list[Outline]:
    """Another node's phases, with this node's tokens. Steps are the same on all."""
    outlines = [Outline(outline.name, outline.pieces) for outline in lent]
    starts = sorted((start, at) for at, one in enumerate(outlines) for start, _ in one.pieces)
    before = 0
    for state in annotations:
        if (state["tokens"] or 0) > before:
            outline = outlines[
                starts[bisect_left(starts, (state["at"] + to_unix_seconds, 0)) - 1][1]
            ]
            outline.tokens = (outline.tokens or 0) + state["tokens"] - before
            before = state["tokens"]
    return outlines


def longest(stretches: Iterable[Stretch]) -> list[Stretch]:
    kept = sorted(stretches, key=lambda stretch: -stretch["seconds"])[:MOST_KEPT]
    return sorted(kept, key=lambda stretch: stretch["start_unix_seconds"])


def join(by_node: Iterable[Sequence[Stretch]]) -> list[Stretch]:
    """Nodes' stretches by name. They run side by side, and count the same training steps."""
    joined: dict[str, Any] = {}
    for stretch in (stretch for stretches in by_node for stretch in stretches):
        if (known := joined.get(stretch["name"])) is None:
            joined[stretch["name"]] = dict(stretch)
            continue
        for key, value in stretch.items():
            combine: Any = {"start_unix_seconds": min, "seconds": max, "steps": max}.get(key, sum)
            if key != "name" and value is not None:
                known[key] = value if known[key] is None else combine((known[key], value))
    return longest(joined.values())
