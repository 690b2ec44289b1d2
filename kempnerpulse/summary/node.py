"""One node's samples, reduced to its summary and its energy by the hour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kempnerpulse.core.gpu_models import meters_host
from kempnerpulse.core.maths import total
from kempnerpulse.core.metrics import host
from kempnerpulse.core.metrics.catalogue import GPU_STREAM, HOST_STREAM
from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.metrics.processes import CORES_STREAM
from kempnerpulse.core.setting_kinds import WEIGHT_PRESETS, Weights
from kempnerpulse.sampler.cost import SamplerCost
from kempnerpulse.sampler.events import Annotation, DeviceDescription
from kempnerpulse.sampler.gaps import DIED

from .activity import ActivityTotals, PeakRate
from .cores import CoreTotals
from .gpu import GpuTotals
from .gpu_model import Basis, GpuSummary
from .health_rules import note_lost_gpus
from .metric_totals import MetricTotals
from .model import (
    Gap,
    Hourly,
    Metered,
    MeterReading,
    NodeMeter,
    NodeSummary,
    Part,
    Quantity,
    Stats,
    Stretch,
    Unseen,
)
from .node_meter import HostShares, NodeMeterTotals
from .phases import MOST_KEPT, Outline, longest
from .programs import kept_programs
from .progress import progress_of
from .rapl import RaplShare
from .series import Array, Bins, Block, Gauge, Intervals, Outages, Span, TrendLine, whole
from .unsampled import LEAST_SLACK_SECONDS

_SHORTEST_JUDGED_SECONDS = 0.4  # In a shorter tick, one command of a waiting shell is 5% of it.
_ACTIVE_CORES = 0.05  # Slurm's own steps, and a shell that waits, stay below this.


@dataclass
class NodeFacts:
    """What is known of a node's part of a run, apart from the samples."""

    name: str
    start_unix_seconds: float
    end_unix_seconds: float
    cpus: int | None = None
    gpus_allocated: int = 0
    reserved: bool = True  # False where no scheduler set CPUs aside.
    complete: bool = False
    cpuset: list[int] = field(default_factory=list)
    node_cpus: int | None = None
    memory_limit_bytes: int | None = None
    idle_cpu_watts: float | None = None
    idle_memory_watts: float | None = None
    devices: Sequence[DeviceDescription] = ()
    weights: Weights = WEIGHT_PRESETS["ai"]
    gaps: list[Gap] = field(default_factory=list)
    damaged_journal_bytes: int = 0
    gpu_executables: list[str] = field(default_factory=list)
    opted_out: bool = False
    sampler: SamplerCost | None = None

    @property
    def node_share(self) -> float | None:
        """The share of the node's CPUs that was set aside for the job, if that is known."""
        if not self.node_cpus or not self.reserved:
            return None
        # A cpuset of the whole node may only mean that the site does not constrain cores.
        cpus = len(self.cpuset) if 0 < len(self.cpuset) < self.node_cpus else self.cpus
        return min(1.0, cpus / self.node_cpus) if cpus else None


class NodeTotals:
    """Takes in a node's samples block by block, and gives its part of the job's summary."""

    def __init__(self, facts: NodeFacts, span: Span) -> None:
        self.facts, self._span = facts, span
        self._steps: Sequence[Outline] = ()
        self._measured_steps: Sequence[Outline] = ()
        self._phases: Sequence[Outline] = ()
        self._sampled_until = span.first
        self._activity, self._peak_cores = ActivityTotals(span), PeakRate()
        names = ("cpu_cores", "memory_bytes", "gpu_busy_fraction", "gpu_watts")
        self._trends = trends = {name: TrendLine(span) for name in names}
        self._gauges = {metric: Gauge(span) for metric in host.MEMORY_METRICS}
        self._gauges[host.MEMORY] = Gauge(span, trends["memory_bytes"])
        self._metrics: dict[str, MetricTotals] = {}
        self._cores = CoreTotals()
        self._programs: Sequence[Row] = ()
        self._annotations: Sequence[Annotation] = ()
        self._to_unix_seconds = 0.0
        self._sampled = Gauge(span)
        self._cpu_sampled = Gauge(span)
        self._cpu_intervals, self._cpu_seconds = Intervals(), span.hours()
        self._cpu_counted_until = facts.start_unix_seconds
        self._rapl = HostShares(
            RaplShare(span, facts.node_share, facts.node_cpus, facts.idle_cpu_watts),
            RaplShare(span, facts.node_share, facts.node_cpus, facts.idle_memory_watts),
        )
        self._package, self._dram = self._rapl  # Unless `part` finds that a node meter stands in.
        self._node_meter = NodeMeterTotals(span, facts.node_share)
        self._gpus_meter_host = any(meters_host(device["model"]) for device in facts.devices)
        self.gpus = [
            GpuTotals(device, span, trends["gpu_busy_fraction"], trends["gpu_watts"], facts.weights)
            for device in facts.devices
        ]

    def outline(self, steps: Sequence[Outline], phases: Sequence[Outline]) -> None:
        """Say when the steps and phases were. Call it before adding the samples that they cover."""
        self._steps, self._phases = steps, phases
        if len(steps) > MOST_KEPT:
            steps = sorted(steps, key=lambda step: step.pieces[0][0] - step.pieces[0][1])
        self._measured_steps = steps[:MOST_KEPT]
        outlines = (*self._measured_steps, *phases)
        self._span.mark(time for one in outlines for piece in one.pieces for time in piece)

    def note_tables(
        self, programs: Sequence[Row], annotations: Sequence[Annotation], to_unix_seconds: float
    ) -> None:
        """Give the node's programs and annotations so far."""
        self._programs = programs
        self._annotations = annotations
        self._to_unix_seconds = to_unix_seconds

    def note_outages(self, outages: Outages) -> None:
        """Say when there was no sampler. Call it before adding the samples that follow."""
        self._span.outages = outages

    def add(self, block: Block, to_unix_seconds: float) -> None:
        """Take in the next rows of any stream."""
        times = block.monotonic + to_unix_seconds
        self._sampled_until = max(self._sampled_until, float(times[-1]))
        if block.stream.number == HOST_STREAM.number:
            self._add_host(times, block)
        elif block.stream.number == GPU_STREAM.number:
            self._add_gpus(times, block)
        elif block.stream.number == CORES_STREAM.number:
            self._cores.add(times, block)
        for metric in block.stream.metrics:
            if metric.show:
                if metric.name not in self._metrics:
                    entities = block.entities or 1
                    self._metrics[metric.name] = MetricTotals(metric, self._span, entities)
                self._metrics[metric.name].add(times, block.column(metric.name))

    def _add_host(self, times: Array, block: Block) -> None:
        for metric, gauge in self._gauges.items():
            gauge.add(times, block.column(metric.name))
        cpu = block.column(host.CPU_SECONDS.name)
        counted = ~np.isnan(cpu)
        sampled = counted | ~np.isnan(block.column(host.MEMORY.name))
        self._sampled.add(times, np.where(sampled, 1, np.nan))
        self._cpu_sampled.add(times, cpu)
        if counted.any():
            if not self._cpu_seconds.measured:  # The counter began with the job, before we did.
                first = times[counted][:1]
                self._cpu_seconds.add(first - 0.001, first, cpu[counted][:1])
            (starts, before), (ends, after) = self._cpu_intervals(counted, times, cpu)
            self._cpu_seconds.add(starts, ends, np.maximum(after - before, 0))
            self._trends["cpu_cores"].add(starts, ends, np.maximum(after - before, 0))
            least_seconds = _ACTIVE_CORES * np.maximum(ends - starts, _SHORTEST_JUDGED_SECONDS)
            self._activity.add(starts, ends, after - before > least_seconds)
            self._peak_cores.add(times[counted], cpu[counted])
            self._cpu_counted_until = float(times[counted][-1])
        node_cpu = block.column(host.NODE_CPU_SECONDS.name)
        for share, meter in zip(self._rapl, (host.PACKAGE_JOULES, host.DRAM_JOULES), strict=True):
            # If the GPUs' energy includes these, a counter at rest keeps them from being modelled.
            joules = np.zeros_like(times) if self._gpus_meter_host else block.column(meter.name)
            share.add(times, joules, cpu, node_cpu)
        self._node_meter.add(times, block)

    def _add_gpus(self, times: Array, block: Block) -> None:
        columns = {metric.name: block.column(metric.name) for metric in GPU_STREAM.metrics}
        for at, gpu in enumerate(self.gpus):
            gpu.add(times, {name: column[:, at] for name, column in columns.items()})

    def part(self) -> Part:
        """The node's part of the summary, from the samples so far."""
        gpus = [gpu.summary() for gpu in self.gpus]
        node_meter, (self._package, self._dram) = self._node_meter.settle(self._rapl, gpus)
        steps = longest(map(self._stretch, self._measured_steps))
        every_phase = map(self._stretch, self._phases)
        phases = longest(phase for phase in every_phase if phase["seconds"] or phase["tokens"])
        node = self._summary(gpus, node_meter)
        note_lost_gpus(node, [one["uuid"] for one in self.facts.devices if one.get("lost")])
        return Part(
            node=node,
            hourly=self._hourly(),
            step_count=len(self._steps),
            steps=steps,
            phases=phases,
            unseen_of_steps=self._unseen(steps, self._measured_steps),
            unseen_of_phases=self._unseen(phases, self._phases),
        )

    def _summary(self, gpus: list[GpuSummary], node_meter: NodeMeter | None) -> NodeSummary:
        facts, gauges = self.facts, self._gauges
        held_seconds = facts.end_unix_seconds - facts.start_unix_seconds
        rapl_basis: Basis = "measured" if facts.node_share == 1 else "apportioned"
        trends = {name: line.points() for name, line in self._trends.items()}
        trends |= {name: totals.trend() for name, totals in self._metrics.items()}
        return NodeSummary(
            name=facts.name,
            complete=facts.complete and self._cpu_seconds.measured,
            opted_out=facts.opted_out,
            held_seconds=held_seconds,
            sampled_seconds=self._sampled_seconds(),
            cpus=facts.cpus,
            cpuset=facts.cpuset,
            node_share=facts.node_share,
            cpu_seconds=self._cpu_seconds.total,
            cpu_counted_seconds=self._cpu_counted_until - facts.start_unix_seconds,
            peak_cores=self._peak_cores.peak,
            activity=self._activity.summary(),
            memory_peak_bytes=whole(gauges[host.MEMORY].peak),
            memory_kernel_peak_bytes=whole(gauges[host.KERNEL_PEAK].peak),
            memory_cache_bytes=whole(gauges[host.CACHE].peak),
            memory_limit_bytes=facts.memory_limit_bytes,
            oom_kills=whole(gauges[host.OOM_KILLS].peak),
            rapl_basis=rapl_basis if self._package.joules.measured else None,
            memory_metered=self._dram.joules.measured,
            meters=self._meters(),
            gpus_allocated=max(facts.gpus_allocated, len(self.gpus)),
            gpus=gpus,
            gpu_executables=facts.gpu_executables,
            gaps=facts.gaps,
            damaged_journal_bytes=facts.damaged_journal_bytes,
            sampler=facts.sampler,
            trends={name: points for name, points in trends.items() if points},
            trends_from_seconds=self._span.first - facts.start_unix_seconds,
            trends_until_seconds=self._sampled_until - facts.start_unix_seconds,
            metrics=self._metric_stats(held_seconds),
            programs=kept_programs(self._programs),
            program_count=len(self._programs),
            cores=self._cores.summary(),
            progress=progress_of(self._annotations, self._to_unix_seconds, self._sampled_until),
            node_meter=node_meter,
        )

    def _meters(self) -> dict[Metered, MeterReading]:
        meters: dict[Metered, RaplShare] = {
            "cpu_joules": self._package,
            "memory_joules": self._dram,
        }
        return {
            name: MeterReading(watts=meter.joules.total / seconds, seconds=seconds)
            for name, meter in meters.items()
            if meter.joules.total is not None and (seconds := meter.metered_seconds.total)
        }

    def _sampled_seconds(self) -> float:
        """The time that the host's samples cover.

        CPU time and memory are read apart. If one failed for long, only its time counts, or advice
        would rest on a peak or a mean that saw little of the run.
        """
        either = self._sampled.seconds
        each = (self._cpu_sampled, self._gauges[host.MEMORY])
        least = min((gauge.seconds for gauge in each if gauge.last is not None), default=either)
        return least if either - least > self._span.longest_gap_seconds else either

    def _metric_stats(self, held_seconds: float) -> dict[str, Stats]:
        every = {name: totals.stats(held_seconds) for name, totals in self._metrics.items()}
        return {name: stats for name, stats in every.items() if stats}

    def _quantities(self) -> dict[Quantity, list[Bins]]:
        return {
            "gpu_joules": [gpu.joules for gpu in self.gpus],
            "cpu_joules": [self._package.joules],
            "memory_joules": [self._dram.joules],
            "unmetered_cpu_seconds": [] if self._package.joules.measured else [self._cpu_seconds],
        }

    def _hourly(self) -> Hourly:
        amounts = {
            quantity: np.sum(sums, axis=0).tolist()
            for quantity, series in self._quantities().items()
            if (sums := [bins.sums for bins in series if bins.measured])
        }
        return Hourly(first_hour_unix_seconds=self._span.first_hour, amounts=amounts)

    def _stretch(self, outline: Outline) -> Stretch:
        """What the job used on this node during a step or a phase."""
        pieces = outline.pieces
        cpu = self._trends["cpu_cores"]
        busy = self._trends["gpu_busy_fraction"]
        sampled = np.clip(pieces, self._span.first, self._sampled_until)
        seconds, counted = float(np.diff(sampled).sum()), cpu.seconds.within(pieces)
        amounts = {
            quantity: total(bins.within(pieces) for bins in series)
            for quantity, series in self._quantities().items()
        }
        return Stretch(
            name=outline.name,
            start_unix_seconds=float(sampled[0, 0]),
            seconds=seconds,
            nodes=1,
            node_seconds=seconds,
            core_seconds=counted * self.facts.cpus if counted and self.facts.cpus else None,
            cpu_seconds=cpu.amounts.within(pieces),
            gpu_seconds=busy.seconds.within(pieces),
            gpu_busy_seconds=busy.amounts.within(pieces),
            gpu_joules=amounts["gpu_joules"],
            cpu_joules=amounts["cpu_joules"],
            memory_joules=amounts["memory_joules"],
            unmetered_cpu_seconds=amounts["unmetered_cpu_seconds"],
            tokens=outline.tokens,
            steps=outline.steps,
        )

    def _unseen(self, kept: Sequence[Stretch], outlines: Sequence[Outline]) -> dict[str, Unseen]:
        """What the samples missed of each of the stretches that are kept."""
        pieces = {outline.name: outline.pieces for outline in outlines}
        return {
            one["name"]: Unseen(
                cut=self._is_cut(pieces[one["name"]]),
                unmetered_seconds=self._unmetered_seconds(pieces[one["name"]], one["seconds"]),
            )
            for one in kept
        }

    def _is_cut(self, pieces: Sequence[tuple[float, float]]) -> bool:
        """Whether a stretch began or ended in an outage, or went on after sampling had stopped."""
        if any(self._span.cuts(*piece) for piece in pieces):
            return True
        if any(pieces[0][0] < ended <= self._span.first for _, ended in self._span.outages):
            return True  # It began before the first sample, which came late.
        unseen_seconds = min(pieces[-1][1], self.facts.end_unix_seconds) - self._sampled_until
        died = any(gap["cause"] == DIED for gap in self.facts.gaps)
        return unseen_seconds > (0 if died else LEAST_SLACK_SECONDS)

    def _unmetered_seconds(
        self, pieces: Sequence[tuple[float, float]], seconds: float
    ) -> dict[Metered, float]:
        """How much of a stretch the worst meter of each kind missed, where it missed any."""
        meters: dict[Metered, list[Bins]] = {
            "gpu_joules": [gpu.metered_seconds for gpu in self.gpus],
            "cpu_joules": [self._package.metered_seconds],
            "memory_joules": [self._dram.metered_seconds],
        }
        missed: dict[Metered, float] = {}
        for name, series in meters.items():
            covered = [bins.within(pieces) or 0 for bins in series if bins.measured]
            if (missed_seconds := round(seconds - min(covered, default=seconds), 2)) > 0:
                missed[name] = missed_seconds
        return missed
