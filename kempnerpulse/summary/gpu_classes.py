"""What kind of work a GPU did at each moment."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.setting_kinds import Weights

from .series import Array, Intervals, Span

UNKNOWN = "unknown"
_IO_BYTES_PER_SECOND = 1e9


def classify(columns: Mapping[str, Array], weights: Weights) -> dict[str, Array]:
    """For each class, whether its condition holds in each row. The first that does wins."""

    def percent(field: fields.Field) -> Array:
        # Rounded, so that a stored 0.6 is not 59.999999.
        return np.round(100 * columns[field.name], 4)

    sm, tensor, dram, fp64 = map(percent, (fields.SM, fields.TENSOR, fields.DRAM, fields.FP64))
    engine = np.where(
        np.isnan(percent(fields.ENGINE)), percent(fields.BUSY), percent(fields.ENGINE)
    )
    real = np.dot(weights, [sm, tensor, dram, engine])
    # Only PCIe traffic is I/O. The "memory copy" field is DRAM activity, high in healthy training.
    io = np.fmax(columns[fields.PCIE_TX.name], columns[fields.PCIE_RX.name]) >= _IO_BYTES_PER_SECOND
    return {
        UNKNOWN: np.isnan(sm + tensor + dram + engine),
        "idle": (real < 5) & (engine < 5) & (dram < 5) & ~io,
        "tensor-heavy compute": (tensor >= 50) & (sm >= 60),
        "tensor compute": (tensor >= 15) & (sm >= 40),
        "FP64 / HPC compute": (fp64 >= 20) & (sm >= 50),
        "I/O or data-loading": io & (sm < 30),
        "memory-bound": (dram >= 50) & (sm < 50),
        "compute-heavy": sm >= 80,
        "compute-active": sm >= 50,
        "memory-active": dram >= 40,
        "busy, low SM use": (engine >= 40) & (sm < 25),
        "low utilization": (engine < 15) & (sm < 15) & (dram < 15),
        "mixed / moderate": np.full(len(sm), True),
    }


class ClassShares:
    """Adds up the time that one GPU spent in each class."""

    def __init__(self, span: Span, weights: Weights) -> None:
        self._span = span
        self._weights = weights
        self._intervals = Intervals()
        self._seconds: dict[str, float] = {}
        self._last = UNKNOWN

    def add(self, times: Array, columns: Mapping[str, Array], sampled: Array) -> None:
        conditions = classify(columns, self._weights)
        labels, first_match = list(conditions), np.argmax(list(conditions.values()), axis=0)
        (starts, _), (ends, classes) = self._intervals(
            sampled > 0, times, first_match.astype(float)
        )
        seconds = np.where(self._span.gaps(starts, ends), 0, ends - starts)
        for label, total in zip(labels, np.bincount(classes.astype(int), seconds), strict=False):
            self._seconds[label] = self._seconds.get(label, 0.0) + float(total)
        if (sampled > 0).any():
            self._last = labels[first_match[sampled > 0][-1]]

    def shares(self) -> dict[str, float]:
        """Each class's share of the sampled time, largest first."""
        total = sum(self._seconds.values())
        shares = {label: seconds / total for label, seconds in self._seconds.items() if seconds}
        return dict(sorted(shares.items(), key=lambda item: -item[1])) or {self._last: 1.0}
