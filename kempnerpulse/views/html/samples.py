"""A job file, reduced to what its page draws. Times are seconds since the job's start."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import h5py
import numpy as np

from kempnerpulse.archive.jobfile import hdf5, read
from kempnerpulse.archive.jobfile.header import damaged
from kempnerpulse.archive.jobfile.resummarise import phases_to_lend
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics import host
from kempnerpulse.core.metrics.catalogue import GPU_STREAM, HOST_STREAM
from kempnerpulse.core.metrics.model import Metric, Stream
from kempnerpulse.core.metrics.processes import CORES_STREAM
from kempnerpulse.reports.model import Report
from kempnerpulse.summary.model import NO_PHASE
from kempnerpulse.summary.phases import Outline, step_outlines
from kempnerpulse.summary.series import Array, Block, Outages

from .downsample import Envelope, Series, bin_edges

_MOST_HEAT_ROWS, _MOST_HEAT_COLUMNS = 128, 720
_GPU_GAUGES = {
    "busy": fields.BUSY.name,
    "sm": fields.SM.name,
    "tensor": fields.TENSOR.name,
    "gpu_watts": fields.POWER.name,
    "gpu_mebibytes": fields.MEMORY_USED.name,
}
_GPU_COLUMNS = (*_GPU_GAUGES.values(), fields.ENGINE.name, fields.ENERGY.name)


class Stretch(NamedTuple):
    """A step or one piece of a phase, in seconds since the job's start."""

    name: str
    start: float
    end: float


class _Clock(NamedTuple):
    """One node's clock, in seconds since the job's start."""

    shift_seconds: float  # From its monotonic time to the page's.
    first: float
    last: float
    longest_gap_seconds: float
    outages: Outages


class Samples:
    """All that a page draws of a job file, read a node and a block at a time to fit in memory."""

    def __init__(self, report: Report) -> None:
        self.series: dict[str, Envelope] = defaultdict(lambda: Envelope(self.edges))
        self.metrics: dict[Metric, Envelope] = {}  # The declared metrics that ask for a plot.
        self.phases: list[Stretch] = []
        self.gpus_per_row = max(1, math.ceil(len(report["gpus"]) / _MOST_HEAT_ROWS))
        self.heat: list[Array] = []  # For each row, the busy fraction of its least busy GPU.
        cores = sum(len(node["cores"]["cpus"]) for node in report["nodes"] if node["cores"])
        self.cores_per_row = max(1, math.ceil(cores / _MOST_HEAT_ROWS))
        self.core_names: list[tuple[str, str]] = []  # The node and the number of each core.
        self.core_heat: list[Array] = []  # For each row, the busy fraction of its busiest core.
        self._steps: dict[str, Stretch] = {}
        self._gpus_read = 0
        assert report["file"], "only a profiled run that has ended has samples"
        try:
            with hdf5.read(report["file"]) as file:
                self._read(report, file["nodes"])
        except (OSError, KeyError, RuntimeError) as error:
            raise damaged(report["file"], error) from error

    @property
    def steps(self) -> list[Stretch]:
        """Each from its first node's start to its last node's end."""
        return list(self._steps.values())

    @property
    def bin_seconds(self) -> float:
        return float(self.edges[1] - self.edges[0])

    @property
    def bins_per_column(self) -> int:
        return math.ceil((len(self.edges) - 1) / _MOST_HEAT_COLUMNS)

    def _read(self, report: Report, nodes: h5py.Group) -> None:
        start, end = report["job"]["start_unix_seconds"], report["job"]["end_unix_seconds"]
        assert start is not None, "a run with a job file has started"
        names = [node["name"] for node in report["nodes"]]
        clocks = {name: _clock(nodes[name], start) for name in names}
        self.edges = bin_edges(
            min([0, *(round(clock.first) for clock in clocks.values())]),
            max([(end or start) - start, *(clock.last for clock in clocks.values())]),
        )
        gpus = Counter(gpu["node"] for gpu in report["gpus"])
        for name, clock in clocks.items():
            node = nodes[name]
            self._add_host(node, clock)
            self._add_gpus(node, clock, gpus[name])
            self._add_metrics(node, clock)
            self._add_cores(name, node, clock)
            steps = step_outlines(read.step_rows(node), clock.shift_seconds + start)
            self._add_steps(_stretches(steps, start, clock))
            if not self.phases:  # As in the report, the first node that names any speaks for all.
                named = [phase for phase in phases_to_lend([node]) if phase.name != NO_PHASE]
                self.phases = _stretches(named, start, clock)

    def _add_host(self, node: h5py.Group, clock: _Clock) -> None:
        cores, memory = (
            Series(self.edges, clock.longest_gap_seconds, clock.outages) for _ in range(2)
        )
        for block in _blocks(node, HOST_STREAM.name, (host.CPU_SECONDS.name, host.MEMORY.name)):
            times = block.monotonic + clock.shift_seconds
            cores.add_counter(times, block.column(host.CPU_SECONDS.name))
            memory.add_gauge(times, block.column(host.MEMORY.name))
        self.series["cores"].include(cores)
        self.series["memory_bytes"].include(memory)

    def _add_gpus(self, node: h5py.Group, clock: _Clock, count: int) -> None:
        keys = (*_GPU_GAUGES, "counted_watts")
        gpus = [
            {key: Series(self.edges, clock.longest_gap_seconds, clock.outages) for key in keys}
            for _ in range(count)
        ]
        for block in _blocks(node, GPU_STREAM.name, _GPU_COLUMNS):
            times = block.monotonic + clock.shift_seconds
            columns = {name: block.column(name) for name in _GPU_COLUMNS}
            busy = columns[fields.BUSY.name]
            # MIG has no busy time.
            columns[fields.BUSY.name] = np.where(np.isnan(busy), columns[fields.ENGINE.name], busy)
            for at, gpu in enumerate(gpus):
                for key, name in _GPU_GAUGES.items():
                    gpu[key].add_gauge(times, columns[name][:, at])
                gpu["counted_watts"].add_counter(times, columns[fields.ENERGY.name][:, at])
        for gpu in gpus:
            counted = gpu.pop("counted_watts")
            gpu["gpu_watts"] = gpu["gpu_watts"] if gpu["gpu_watts"].measured else counted
            for key, series in gpu.items():
                self.series[key].include(series)
            row = gpu["busy"].mean(self.bins_per_column)
            if self._gpus_read % self.gpus_per_row:
                row = np.fmin(self.heat.pop(), row)
            self.heat.append(row)
            self._gpus_read += 1

    def _add_metrics(self, node: h5py.Group, clock: _Clock) -> None:
        for stream in read.streams(node).values():
            for metric in stream.metrics:
                if "plot" in metric.show:
                    envelope = self.metrics.setdefault(metric, Envelope(self.edges))
                    for series in self._each_entity(node, stream, metric, clock):
                        envelope.include(series)

    def _add_cores(self, name: str, node: h5py.Group, clock: _Clock) -> None:
        stream = read.streams(node).get(CORES_STREAM.name)
        if stream is None or not stream.metrics:
            return
        cores = self._each_entity(node, stream, stream.metrics[0], clock)
        for cpu, series in zip(read.entity_names(node, stream), cores, strict=False):
            row = series.mean(self.bins_per_column)
            if len(self.core_names) % self.cores_per_row:
                row = np.fmax(self.core_heat.pop(), row)
            self.core_heat.append(row)
            self.core_names.append((name, cpu))

    def _each_entity(
        self, node: h5py.Group, stream: Stream, metric: Metric, clock: _Clock
    ) -> list[Series]:
        gap_seconds = metric.longest_gap_seconds(clock.longest_gap_seconds)
        add = Series.add_counter if metric.kind == "counter" else Series.add_gauge
        entities: defaultdict[int, Series] = defaultdict(
            lambda: Series(self.edges, gap_seconds, clock.outages)
        )
        for block in read.blocks(node, stream, [metric.name]):
            times = block.monotonic + clock.shift_seconds
            for at, values in enumerate(block.column(metric.name).reshape(len(times), -1).T):
                add(entities[at], times, values)
        return list(entities.values())

    def _add_steps(self, steps: list[Stretch]) -> None:
        for step in steps:
            _, start, end = self._steps.get(step.name, step)
            self._steps[step.name] = Stretch(step.name, min(start, step.start), max(end, step.end))


def _clock(node: h5py.Group, start_unix_seconds: float) -> _Clock:
    *times, longest_gap_seconds = read.clock(node)
    shift, first, last = (time - start_unix_seconds for time in times)
    return _Clock(shift, first, last, longest_gap_seconds, read.outages(node, shift))


def _blocks(node: h5py.Group, stream_name: str, names: Collection[str]) -> Iterator[Block]:
    if stream := read.streams(node).get(stream_name):
        yield from read.blocks(node, stream, names)


def _stretches(outlines: list[Outline], start_unix_seconds: float, clock: _Clock) -> list[Stretch]:
    """In time order. One that never ended stops at the last sample."""
    pieces = (
        Stretch(one.name, start - start_unix_seconds, min(end - start_unix_seconds, clock.last))
        for one in outlines
        for start, end in one.pieces
    )
    return sorted((p for p in pieces if p.end > p.start), key=lambda piece: piece.start)
