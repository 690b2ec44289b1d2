"""The functions of the user's own code in which a run's processes spent their time."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from kempnerpulse.sources.stacks.model import Frame, Sample, Stack, own_frame


class HotSpot(NamedTuple):
    """One function, with the time in the library calls that it made."""

    frame: Frame  # At its most frequent line.
    fraction: float  # Of the samples.


def of_ranks(counts: Counter[Sample]) -> Counter[Stack]:
    """The stacks of the ranks' main threads, whether they ran or waited."""
    stacks: Counter[Stack] = Counter()
    for sample, times in counts.items():
        if sample.role == "main" and sample.main_thread:
            stacks[sample.stack] += times
    return stacks


def of_workers(counts: Counter[Sample]) -> Counter[Stack]:
    """The stacks of workers and of the ranks' further threads, while they ran."""
    stacks: Counter[Stack] = Counter()
    for sample, times in counts.items():
        is_worker = sample.role == "child" or (sample.role == "main" and not sample.main_thread)
        if is_worker and sample.running:
            stacks[sample.stack] += times
    return stacks


def hot_spots(stacks: Counter[Stack]) -> list[HotSpot]:
    """The functions in these stacks, the most frequent first."""
    lines: dict[tuple[str, str], Counter[Frame]] = defaultdict(Counter)
    for stack, times in stacks.items():
        if stack:
            frame = own_frame(stack)
            lines[frame.file, frame.function][frame] += times
    samples = stacks.total()
    spots = [HotSpot(seen.most_common(1)[0][0], seen.total() / samples) for seen in lines.values()]
    return sorted(spots, key=lambda spot: spot.fraction, reverse=True)
