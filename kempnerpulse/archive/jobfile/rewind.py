"""A node's stored samples, played back as its publisher saw them while the job ran."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

import h5py
import numpy as np

from kempnerpulse.summary.progress import step_changes
from kempnerpulse.summary.recent import STREAM_NUMBERS, RecentTotals
from kempnerpulse.summary.recent_model import Recent
from kempnerpulse.summary.series import Block, Span

from . import read


class _Cursor:
    """Hands out one stream's rows up to a time, and never holds more than a block of them."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self._rest = next(blocks, None)

    def until(self, monotonic: float) -> Iterator[Block]:
        while block := self._rest:
            cut = int(np.searchsorted(block.monotonic, monotonic, side="right"))
            if cut:
                yield _rows(block, slice(cut))
            if cut < len(block.monotonic):
                self._rest = _rows(block, slice(cut, None))
                return
            self._rest = next(self._blocks, None)


def _rows(block: Block, rows: slice) -> Block:
    columns = {name: column[rows] for name, column in block.columns.items()}
    return block._replace(
        monotonic=block.monotonic[rows], wallclock=block.wallclock[rows], columns=columns
    )


class Rewound:
    """One node of a job file, which can be asked for ever later moments of its run."""

    def __init__(self, node: h5py.Group, window_seconds: float, spin_fraction: float) -> None:
        self._shift, first, self.last_unix_seconds, self.longest_gap_seconds = read.clock(node)
        span = Span(first, self.last_unix_seconds, self.longest_gap_seconds)
        span.outages = read.outages(node, self._shift)
        self._totals = RecentTotals(read.facts(node), span, window_seconds, spin_fraction)
        streams = (one for one in read.streams(node).values() if one.number in STREAM_NUMBERS)
        self._cursors = [_Cursor(read.blocks(node, stream)) for stream in streams]
        changes = step_changes(read.annotation_rows(node))
        self._step_times = [state["at"] + self._shift for state in changes]

    def at(self, unix_seconds: float) -> Recent | None:
        """How things stood then, or None if the node had no fresh samples."""
        for cursor in self._cursors:
            for block in cursor.until(unix_seconds - self._shift):
                self._totals.add(block, self._shift)
        steps = bisect_right(self._step_times, unix_seconds)
        recent = self._totals.recent(self._step_times[steps - 1] if steps else None)
        is_fresh = recent and unix_seconds - recent["until"] <= self.longest_gap_seconds
        return recent if is_fresh else None
