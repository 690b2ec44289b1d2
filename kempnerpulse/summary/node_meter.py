"""A job's part of a meter of the whole node: of what remains without the metered parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kempnerpulse.core.metrics import node_meter as metrics

from .gpu_model import GpuSummary
from .model import MeterReading, NodeMeter
from .rapl import RaplShare
from .series import Array, Block, Gauge, Intervals, Span
from .unsampled import LEAST_SLACK_SECONDS, SLACK_FRACTION

_OUTER = metrics.WHOLE_WATTS, metrics.MODULES_WATTS
_PARTS = metrics.CPU_WATTS, metrics.MEMORY_WATTS


class HostShares(NamedTuple):
    """The job's parts of the energy of the node's CPUs and of its memory."""

    cpu: RaplShare
    memory: RaplShare


class NodeMeterTotals:
    """Takes in a node meter's samples. All that comes from it is shared by the CPUs reserved."""

    def __init__(self, span: Span, node_share: float | None) -> None:
        self._span = span
        self._node_share = node_share
        self._longest_gap_seconds = metrics.WHOLE_WATTS.longest_gap_seconds(
            span.longest_gap_seconds
        )
        self._gauges = {
            metric: Gauge(span, None, self._longest_gap_seconds) for metric in metrics.METRICS
        }
        # For a node without RAPL: the parts that the meter tells apart, and nothing for the others.
        self._told, self._nothing = (
            HostShares(*(RaplShare(span, node_share, None, None) for _ in _PARTS)) for _ in range(2)
        )
        self._intervals = [Intervals() for _ in range(2 * len(_PARTS))]

    def add(self, times: Array, block: Block) -> None:
        """Take in the next rows of the host's stream."""
        if not any(metric.name in block.columns for metric in _OUTER):
            return
        for metric, gauge in self._gauges.items():
            gauge.add(times, block.column(metric.name))
        zeros = 0 * np.fmax(*(block.column(metric.name) for metric in _OUTER))
        columns = [*(block.column(metric.name) for metric in _PARTS), zeros, zeros]
        shares = *self._told, *self._nothing
        for share, intervals, watts in zip(shares, self._intervals, columns, strict=True):
            (starts, _), (ends, means) = intervals(~np.isnan(watts), times, watts)
            gaps = self._span.gaps(starts, ends, self._longest_gap_seconds)
            share.add_joules(starts[~gaps], ends[~gaps], (means * (ends - starts))[~gaps])

    def settle(
        self, rapl: HostShares, gpus: Sequence[GpuSummary]
    ) -> tuple[NodeMeter | None, HostShares]:
        """What the meter adds to the summary, and where the CPUs' and memory's energy come from."""
        whole, modules = (self._gauges[metric] for metric in _OUTER)
        outer = whole if whole.seconds else modules
        if not outer.seconds or outer.mean is None or self._node_share is None:
            return None, rapl
        host = _first_measured(rapl, self._told)
        parts = [reading for share in host if (reading := share.of_node)]
        of_gpus = self._of_gpus(gpus)
        parts += of_gpus or ()
        parts_watts = sum(part["watts"] for part in parts)
        slack_seconds = max(LEAST_SLACK_SECONDS, SLACK_FRACTION * outer.seconds)
        meter = NodeMeter(
            watts=outer.mean,
            parts_watts=parts_watts,
            seconds=outer.seconds,
            whole_node=outer is whole,
            rest_watts=None,
            unused_because=None,
        )
        # Means over different times cannot be subtracted.
        if any(abs(part["seconds"] - outer.seconds) > slack_seconds for part in parts):
            meter["unused_because"] = "gaps"
        elif parts_watts > outer.mean * (1 + 1e-6):  # The job file has single precision.
            meter["unused_because"] = "below_parts"
            return meter, rapl
        elif of_gpus is None:
            meter["unused_because"] = "other_gpus"
        else:
            meter["rest_watts"] = max(0.0, outer.mean - parts_watts) * self._node_share
            # A part without a meter of its own lies in the rest, and must not be modelled too.
            host = _first_measured(host, self._nothing)
        return meter, host

    def _of_gpus(self, gpus: Sequence[GpuSummary]) -> list[MeterReading] | None:
        """The power of all the node's GPUs, or None if some of it is unknown."""
        own = [
            MeterReading(watts=gpu["power_watts"], seconds=gpu["metered_seconds"])
            for gpu in gpus
            if gpu["power_watts"] is not None
        ]
        whole_gpus = sum(gpu["mig_instance"] is None and not gpu["shared"] for gpu in gpus)
        in_node = self._gauges[metrics.GPU_COUNT].last
        told = self._gauges[metrics.GPU_WATTS]
        if own and len(own) == len(gpus) == whole_gpus and in_node and whole_gpus >= in_node:
            return own  # These are what the job is charged, so its total is the meter's.
        if told.seconds and told.mean is not None:
            watts = max(told.mean, sum(one["watts"] for one in own))
            return [MeterReading(watts=watts, seconds=told.seconds)]
        return None if gpus or in_node != 0 else []


def _first_measured(preferred: HostShares, other: HostShares) -> HostShares:
    pairs = zip(preferred, other, strict=True)
    return HostShares(*(one if one.joules.measured else two for one, two in pairs))
