"""One GPU's samples, reduced to its summary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..sampler.gpus import SHARE
from ..translate import mapping
from .model import GpuSummary
from .series import Array, Gauge, Intervals, Span, TrendLine, whole

_MIB = 2**20
_FAULT_BITS = 0xE8  # Thermal, hardware slowdown, power brake. A power cap is normal at full load.
_GAUGES = (
    mapping.SM,
    mapping.TENSOR,
    mapping.DRAM,
    mapping.ENGINE,
    mapping.MEMORY_USED,
    mapping.MEMORY_TOTAL,
    mapping.TEMPERATURE,
)


class GpuTotals:
    def __init__(
        self, device: Mapping[str, Any], span: Span, busy: TrendLine, power: TrendLine
    ) -> None:
        self._device, self._span, self._power_trend = device, span, power
        self._gauges = {field: Gauge(span) for field in _GAUGES}
        self._busy, self._throttled, self._sampled = Gauge(span, busy), Gauge(span), Gauge(span)
        self._power = Gauge(span)
        self._intervals = Intervals()
        self._metered_seconds = 0.0
        self._shared = False
        self.joules = span.hours()

    def add(self, times: Array, columns: Mapping[str, Array]) -> None:
        for field, gauge in self._gauges.items():
            gauge.add(times, columns[field.name])
        busy, engine = columns[mapping.BUSY.name], columns[mapping.ENGINE.name]
        self._busy.add(times, np.where(np.isnan(busy), engine, busy))  # MIG has no busy time.
        bits = columns[mapping.CLOCK_EVENTS.name]
        faulty = np.nan_to_num(bits).astype(np.int64) & _FAULT_BITS != 0
        self._throttled.add(times, np.where(np.isnan(bits), np.nan, faulty))
        blank = np.isnan([columns[field.name] for field in mapping.FIELDS if field != mapping.XIDS])
        self._sampled.add(times, np.where(blank.all(axis=0), np.nan, 1.0))
        self._shared |= bool((columns[SHARE] < 1).any())
        share = columns[SHARE] * self._device["board_share"]
        self._power.add(times, columns[mapping.POWER.name] * share)
        self._add_energy(times, columns[mapping.ENERGY.name], columns[mapping.POWER.name], share)

    def _add_energy(self, times: Array, counter: Array, watts: Array, share: Array) -> None:
        metered = ~(np.isnan(counter) & np.isnan(watts))
        before, after = self._intervals(metered, times, counter, watts, share)
        seconds, counted = after[0] - before[0], after[1] - before[1]
        integrated = seconds * (before[2] + after[2]) / 2
        integrated[seconds > self._span.longest_gap_seconds] = np.nan
        # A counter that fell was reset with the driver; power then stands in for it.
        joules = np.where(counted >= 0, counted, integrated) * before[3]
        self.joules.add(before[0], after[0], joules)
        self._power_trend.add(before[0], after[0], joules)
        self._metered_seconds += float(seconds[~np.isnan(joules)].sum())

    def summary(self) -> GpuSummary:
        device, gauges, joules = self._device, self._gauges, self.joules.total
        split = self._shared or device["board_share"] < 1
        return GpuSummary(
            index=device["index"],
            uuid=device["uuid"],
            model=device["model"],
            board_uuid=device["board_uuid"],
            mig_instance=device["mig_instance"],
            simulated=device["simulated"],
            shared=self._shared,
            sampled_seconds=self._sampled.seconds,
            busy_fraction=self._busy.mean,
            sm_fraction=gauges[mapping.SM].mean,
            tensor_fraction=gauges[mapping.TENSOR].mean,
            dram_fraction=gauges[mapping.DRAM].mean,
            engine_fraction=gauges[mapping.ENGINE].mean,
            memory_peak_bytes=whole(gauges[mapping.MEMORY_USED].peak, _MIB),
            memory_total_bytes=whole(gauges[mapping.MEMORY_TOTAL].peak, _MIB),
            # Over a second or two, the counter's 100 ms steps make power the better witness.
            power_watts=(
                joules / self._metered_seconds
                if joules is not None and self._metered_seconds > 2
                else self._power.mean
            ),
            energy_joules=joules,
            energy_basis=None if joules is None else "apportioned" if split else "measured",
            temperature_peak_celsius=gauges[mapping.TEMPERATURE].peak,
            throttled_fraction=self._throttled.mean,
        )
