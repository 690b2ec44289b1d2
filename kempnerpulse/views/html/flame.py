"""The flame graphs of a run's recorded stacks, as boxes for the template to place."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from kempnerpulse.core.units import count, percent
from kempnerpulse.reports.stack_model import RecordedStacks
from kempnerpulse.reports.stacks.hot_spots import hot_spots, of_ranks, of_workers
from kempnerpulse.reports.stacks.reading import summed_counts
from kempnerpulse.reports.wording import listed
from kempnerpulse.sources.stacks.model import ELIDED, Frame, Stack

_NARROWEST_FRACTION = 0.01
_MOST_ROWS = 24
_OUTERMOST_ROWS = 8  # Of a stack that is too deep, these are drawn, and the innermost.
_MOST_HOT_SPOTS = 5

_Path = tuple[Frame, ...]  # The outermost call comes first.


class Box(NamedTuple):
    """One function, as it was called by way of the boxes above it."""

    frame: Frame  # At its most frequent line.
    row: int
    left_fraction: float
    fraction: float


class Flame:
    """One graph, and the table of the functions in which most time went."""

    def __init__(self, title: str, stacks: Counter[Stack]) -> None:
        self.title = title
        self.samples = count(stacks.total(), "sample")
        paths = [(_path(stack), times / stacks.total()) for stack, times in stacks.items()]
        self.boxes = list(_boxes(paths, 0, 0.0))
        self.rows = max((box.row + 1 for box in self.boxes), default=0)
        self.hot_spots = [
            (frame.function, f"{frame.file.rpartition('/')[2]}:{frame.line}", percent(fraction))
            for frame, fraction in hot_spots(stacks)[:_MOST_HOT_SPOTS]
        ]


class Flames:
    """The graphs of one run."""

    def __init__(self, stacks: RecordedStacks) -> None:
        counts, nodes = summed_counts(stacks)
        self.nodes = listed(nodes) if nodes else None
        kinds = {
            "Main threads, running or waiting": of_ranks(counts),
            "Workers and other threads, while running": of_workers(counts),
        }
        self.graphs = [Flame(title, seen) for title, seen in kinds.items() if seen]


def _path(stack: Stack) -> _Path:
    """The calls to draw. Of a chain of calls within libraries, those are its two ends."""
    frames: list[Frame] = []
    for is_own, chain in groupby(reversed(stack), lambda frame: frame.is_own):
        calls = list(chain)
        frames += calls if is_own or len(calls) < 3 else [calls[0], calls[-1]]
    if len(frames) > _MOST_ROWS:
        frames[_OUTERMOST_ROWS : _OUTERMOST_ROWS + 1 - _MOST_ROWS] = [ELIDED]
    return tuple(frames) or (ELIDED,)


def _boxes(paths: list[tuple[_Path, float]], row: int, left_fraction: float) -> Iterator[Box]:
    """The boxes of this row and below, for paths that agree above it. The widest comes first."""
    by_function: dict[tuple[str, str], list[tuple[_Path, float]]] = defaultdict(list)
    for path, fraction in paths:
        if row < len(path):
            by_function[path[row].file, path[row].function].append((path, fraction))
    for same in sorted(by_function.values(), key=_width, reverse=True):
        if (width := _width(same)) < _NARROWEST_FRACTION:
            break
        lines: dict[Frame, float] = defaultdict(float)
        for path, fraction in same:
            lines[path[row]] += fraction
        yield Box(max(lines, key=lines.__getitem__), row, left_fraction, width)
        yield from _boxes(same, row + 1, left_fraction)
        left_fraction += width


def _width(paths: list[tuple[_Path, float]]) -> float:
    return sum(fraction for _, fraction in paths)
