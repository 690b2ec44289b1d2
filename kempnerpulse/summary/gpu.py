"""One GPU's samples, reduced to its summary."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from kempnerpulse.core.gpu_models import rated_tensor_megahertz
from kempnerpulse.core.maths import ratio
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import SHARE
from kempnerpulse.core.setting_kinds import Weights
from kempnerpulse.sampler.events import DeviceDescription

from .activity import GaugeActivity, StagePeaks
from .gpu_classes import ClassShares
from .gpu_model import GpuSummary
from .gpu_stalls import StallFinder
from .health import HealthTotals
from .series import Array, Bins, Gauge, Intervals, Span, TrendLine, crossing, whole
from .sparse_counter import SparseCounter
from .spinning import MEMORY_TRAFFIC_FRACTION

_MIB = 2**20
_MOST_WATTS = fields.LARGEST_BY_UNIT["W"]
_ACTIVE_FRACTION = 0.01
# Memory traffic this brief may just be the input being loaded, so it does not count as work.
_UPLOAD_SECONDS = 120
_LEAST_CLOCKED_FRACTION = 0.9  # Of the time with tensor activity, that which needs a clock too.
_GAUGES = (
    fields.SM,
    fields.TENSOR,
    fields.DRAM,
    fields.FP64,
    fields.ENGINE,
    fields.MEMORY_USED,
    fields.MEMORY_TOTAL,
)


class GpuTotals:
    """Takes in one GPU's samples block by block, and gives its summary."""

    def __init__(
        self,
        device: DeviceDescription,
        span: Span,
        busy: TrendLine,
        power: TrendLine,
        weights: Weights,
    ) -> None:
        self._device, self._span, self._power_trend = device, span, power
        self._gauges = {field: Gauge(span) for field in _GAUGES}
        self._busy, self._sampled, self._power = Gauge(span, busy), Gauge(span), Gauge(span)
        self._classes = ClassShares(span, weights)
        self._health = HealthTotals(device.get("vendor"), device["model"], span)
        self._activity, self._memory_activity = GaugeActivity(span), GaugeActivity(span)
        self._memory_traffic = GaugeActivity(span)
        self._memory_stages = StagePeaks(span)
        self._stalls = StallFinder(span)
        self._tensor_megahertz = Gauge(span)
        self._lowest_limit_watts = math.inf
        self._idle_joules = self._idle_seconds = 0.0
        self._intervals, self._counter = Intervals(), SparseCounter()
        self._counted_seconds = 0.0
        self._integrated_seconds = 0.0
        self._shared: bool = device["shared"]
        self._counted, self._integrated = span.hours(), span.hours()
        self.metered_seconds = span.hours()

    @property
    def joules(self) -> Bins:
        """The energy by the hour: from the counter, or from power if the counter never moved."""
        return self._integrated if self._counter_is_stuck else self._counted

    @property
    def _counter_is_stuck(self) -> bool:
        return not self._counter.has_risen and self._integrated.measured

    def add(self, times: Array, columns: Mapping[str, Array]) -> None:
        for field, gauge in self._gauges.items():
            gauge.add(times, columns[field.name])
        busy, engine = columns[fields.BUSY.name], columns[fields.ENGINE.name]
        busy = np.where(np.isnan(busy), engine, busy)  # MIG has no busy time.
        self._busy.add(times, busy)
        self._activity.add_readings(times, busy, _ACTIVE_FRACTION)
        moving = np.fmax(columns[fields.DRAM.name], columns[fields.MEMORY_BUSY.name])
        self._memory_activity.add_readings(times, moving, _ACTIVE_FRACTION)
        self._memory_traffic.add_readings(times, moving, MEMORY_TRAFFIC_FRACTION)
        self._memory_stages.add(times, columns[fields.MEMORY_USED.name])
        self._stalls.add(times, busy)
        clocked = columns[fields.TENSOR.name] * columns[fields.SM_CLOCK.name]
        self._tensor_megahertz.add(times, clocked)
        limits = columns[fields.POWER_LIMIT.name]
        self._lowest_limit_watts = float(np.fmin.reduce(limits, initial=self._lowest_limit_watts))
        self._health.add(times, columns)
        blank = np.isnan([columns[field.name] for field in fields.FIELDS if field != fields.XIDS])
        sampled = np.where(blank.all(axis=0), np.nan, 1.0)
        self._sampled.add(times, sampled)
        self._classes.add(times, columns, sampled)
        self._shared |= bool((columns[SHARE] < 1).any())
        share = columns[SHARE] * self._device["board_share"]
        self._power.add(times, columns[fields.POWER.name] * share)
        self._add_energy(
            times, columns[fields.ENERGY.name], columns[fields.POWER.name], share, busy
        )

    def _add_energy(
        self, times: Array, counter: Array, watts: Array, share: Array, busy: Array
    ) -> None:
        metered = ~(np.isnan(counter) & np.isnan(watts))
        before, after = self._intervals(metered, times, counter, watts, share, busy)
        seconds = after[0] - before[0]
        integrated = seconds * (before[2] + after[2]) / 2
        integrated[self._span.gaps(before[0], after[0])] = np.nan
        doubt = seconds * np.abs(after[2] - before[2]) / 2
        counted = self._counter.joules(before[1], after[1], seconds, integrated, doubt)
        unwatched = crossing(self._span.outages, before[0], after[0])
        # A sampler knows a counter that fell and came back, but not if it fell under another.
        counted[(unwatched | np.isnan(after[1])) & (counted > _MOST_WATTS * seconds)] = np.nan
        # A counter that fell was reset with the driver; power then stands in for it.
        joules = np.where(counted >= 0, counted, integrated) * before[3]
        joules[unwatched & (before[3] != after[3])] = np.nan  # Nobody saw when the share changed.
        self._counted.add(before[0], after[0], joules)
        self._integrated.add(before[0], after[0], integrated * before[3])
        self.metered_seconds.add(before[0], after[0], np.where(np.isnan(joules), np.nan, seconds))
        self._power_trend.add(before[0], after[0], joules)
        self._counted_seconds += float(seconds[~np.isnan(joules)].sum())
        self._integrated_seconds += float(seconds[~np.isnan(integrated * before[3])].sum())
        idle = (np.maximum(before[4], after[4]) < _ACTIVE_FRACTION) & (joules > 0) & ~unwatched
        self._idle_joules += float(joules[idle].sum())
        self._idle_seconds += float(seconds[idle].sum())

    def summary(self) -> GpuSummary:
        device, gauges, joules = self._device, self._gauges, self.joules.total
        moved = self._memory_activity.summary()
        limit_watts = self._lowest_limit_watts
        split = self._shared or device["board_share"] < 1
        seconds = self._integrated_seconds if self._counter_is_stuck else self._counted_seconds
        return GpuSummary(
            index=device["index"],
            uuid=device["uuid"],
            model=device["model"],
            board_uuid=device["board_uuid"],
            mig_instance=device["mig_instance"],
            simulated=device["simulated"],
            shared=self._shared,
            sampled_seconds=self._sampled.seconds,
            busy_sampled_seconds=self._busy.seconds,
            metered_seconds=seconds,
            busy_fraction=self._busy.mean,
            sm_fraction=gauges[fields.SM].mean,
            tensor_fraction=gauges[fields.TENSOR].mean,
            dram_fraction=gauges[fields.DRAM].mean,
            fp64_fraction=gauges[fields.FP64].mean,
            engine_fraction=gauges[fields.ENGINE].mean,
            memory_peak_bytes=whole(gauges[fields.MEMORY_USED].peak, _MIB),
            memory_total_bytes=whole(gauges[fields.MEMORY_TOTAL].peak, _MIB),
            # Over a second or two, the counter's 100 ms steps make power the better witness.
            power_watts=joules / seconds
            if joules is not None and seconds > 2
            else self._power.mean,
            idle_watts=self._idle_joules / self._idle_seconds if self._idle_seconds else None,
            energy_joules=joules,
            energy_basis=None if joules is None else "apportioned" if split else "measured",
            workload_classes=self._classes.shares(),
            health=self._health.summary(),
            activity=self._activity.summary(),
            memory_quiet_seconds=moved["idle_tail_seconds"]
            if moved and moved["active_seconds"] > _UPLOAD_SECONDS
            else None,
            memory_light_seconds=self._memory_light_seconds(),
            memory_stage_peaks_bytes=[whole(peak, _MIB) for peak in self._memory_stages.peaks()],
            lowest_power_limit_watts=limit_watts if math.isfinite(limit_watts) else None,
            stalls=self._stalls.summary(),
            tensor_flops_fraction=self._tensor_flops_fraction(),
            rank=device.get("rank"),
        )

    def _memory_light_seconds(self) -> float | None:
        traffic = self._memory_traffic.summary()
        if not traffic or not traffic["active_seconds"]:
            return None
        return max(traffic["longest_pause_seconds"], traffic["idle_tail_seconds"])

    def _tensor_flops_fraction(self) -> float | None:
        """The mean of tensor activity times the SM clock, over the clock of the model's rating."""
        active_seconds = self._gauges[fields.TENSOR].seconds
        if self._tensor_megahertz.seconds < _LEAST_CLOCKED_FRACTION * active_seconds:
            return None
        return ratio(self._tensor_megahertz.mean, rated_tensor_megahertz(self._device["model"]))
