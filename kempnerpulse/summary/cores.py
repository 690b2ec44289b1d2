"""How busy each of a job's cores was on one node."""

from __future__ import annotations

import numpy as np

from kempnerpulse.core.metrics.model import Scope

from .model import CoreUse
from .series import Array, Block


class CoreTotals:
    """Follows the counters of the stream of cores, from each one's first reading to its last."""

    def __init__(self) -> None:
        self._scope: Scope = "job"
        self._first: dict[int, tuple[float, float]] = {}  # The time and the value, by CPU.
        self._last: dict[int, tuple[float, float]] = {}

    def add(self, times: Array, block: Block) -> None:
        if not block.stream.metrics:
            return
        self._scope = block.stream.metrics[0].scope
        columns = block.column(block.stream.metrics[0].name).T
        for name, values in zip(block.entity_names, columns, strict=True):
            if len(known := np.flatnonzero(~np.isnan(values))):
                self._first.setdefault(int(name), (times[known[0]], values[known[0]]))
                self._last[int(name)] = times[known[-1]], values[known[-1]]

    def summary(self) -> CoreUse | None:
        spans = {
            cpu: (float(self._last[cpu][0] - began), float(self._last[cpu][1] - before))
            for cpu, (began, before) in self._first.items()
            if self._last[cpu][0] > began
        }
        if not spans:
            return None
        return CoreUse(
            cpus=list(spans),
            busy_fractions=[round(min(1.0, used / seconds), 3) for seconds, used in spans.values()],
            scope=self._scope,
            covered_seconds=min(seconds for seconds, _ in spans.values()),
        )
