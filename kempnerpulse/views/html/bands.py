"""Steps and phases, cut down to as many bands as can be drawn."""

from __future__ import annotations

from collections import Counter
from itertools import groupby

import numpy as np

from kempnerpulse.summary.series import Bins

from .page import OTHERS_COLOUR, SERIES_COLOURS
from .samples import Stretch

_MOST_BANDS = 500
_MOST_LANES = 4


def phase_colours(phases: list[Stretch]) -> dict[str, str]:
    """A colour for each name. The longest phases get their own, in order of appearance."""
    milliseconds: Counter[str] = Counter()
    for phase in phases:
        milliseconds[phase.name] += round(1000 * (phase.end - phase.start))
    longest = dict(milliseconds.most_common(len(SERIES_COLOURS)))
    colours = iter(SERIES_COLOURS[1:] + SERIES_COLOURS[:1])
    return {name: next(colours) if name in longest else OTHERS_COLOUR for name in milliseconds}


def phase_bands(phases: list[Stretch]) -> list[Stretch]:
    """The phases to draw. If they are too many, each part of the run shows its main one."""
    if len(phases) <= _MOST_BANDS:
        return phases
    edges = np.linspace(phases[0].start, phases[-1].end, _MOST_BANDS + 1)
    starts, ends = np.array([phase[1:] for phase in phases]).T
    names = np.array([phase.name for phase in phases])
    seconds = {str(name): Bins(edges, {}) for name in np.unique(names)}
    for name, bins in seconds.items():
        own = names == name
        bins.add(starts[own], ends[own], (ends - starts)[own])
    sums = np.array([bins.sums for bins in seconds.values()])
    leaders = np.where(sums.max(axis=0) > 1e-6, sums.argmax(axis=0), -1)
    bands = []
    for leader, group in groupby(range(_MOST_BANDS), leaders.item):
        parts = list(group)
        if leader >= 0:
            bands.append(Stretch(list(seconds)[leader], edges[parts[0]], edges[parts[-1] + 1]))
    return bands


def step_lanes(steps: list[Stretch]) -> list[list[Stretch]]:
    """The steps in rows, so that none overlap. Where there is no room, the longest are kept."""
    lanes: list[list[Stretch]] = [[] for _ in range(_MOST_LANES)]
    for step in sorted(steps, key=lambda step: step.start - step.end)[:_MOST_BANDS]:
        for lane in lanes:
            if not any(_overlap(step, other) for other in lane):
                lane.append(step)
                break
    return [lane for lane in lanes if lane]


def _overlap(one: Stretch, other: Stretch) -> bool:
    """True if they overlap by more than the nodes' clocks and a step's clean-up explain."""
    shorter = min(one.end - one.start, other.end - other.start)
    return min(one.end, other.end) - max(one.start, other.start) > min(1, shorter / 2)
