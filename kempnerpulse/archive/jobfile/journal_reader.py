"""A journal read back: its events gathered, and its rows in blocks."""

from __future__ import annotations

import json
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from kempnerpulse.core import units
from kempnerpulse.core.metrics import catalogue
from kempnerpulse.core.metrics.model import Metric, Row, Stream, Table
from kempnerpulse.core.metrics.processes import PROGRAMS
from kempnerpulse.sampler import events
from kempnerpulse.sampler.cost import SamplerCost
from kempnerpulse.sampler.events import DeviceDescription
from kempnerpulse.sampler.gaps import DIED, SAMPLER, STOPPED
from kempnerpulse.sampler.journal import EVENTS, JournalReader
from kempnerpulse.summary.model import Gap
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.phases import StepRow, phase_outlines, step_outlines
from kempnerpulse.summary.series import BLOCK_ROWS, Array, Block, outages_in

_TIMES = struct.Struct("<dd")  # Each row begins with the monotonic and the wall clock.
_VALUE_BYTES = 8
_MOST_NAMED = 8
_TILE_ROWS = 64


class Layout(NamedTuple):
    """What the rows of one stream hold."""

    stream: Stream
    entities: Sequence[str] | None = None  # Their names. None: one value of each metric in a row.

    @property
    def row_bytes(self) -> int:
        repeats = 1 if self.entities is None else len(self.entities)
        return _TIMES.size + _VALUE_BYTES * len(self.stream.metrics) * repeats


class JournalContents:
    """All that a journal says. Events stay in memory; rows are read again by `blocks`."""

    def __init__(self, journal: BinaryIO) -> None:
        # Of each of these kinds, the latest event holds.
        self.run: events.RunEvent | None = None
        self.host: events.HostEvent | None = None
        self.gpu: events.GpuEvent | None = None
        self.allocation: events.AllocationEvent | None = None
        self._cost: events.SamplerEvent | None = None
        self._complete = False
        self._has_end = False
        self.layouts: dict[int, Layout] = {}  # By the stream's number.
        self.gpu_sources: dict[str, list[str]] = defaultdict(list)  # By field.
        self._steps: list[StepRow] = []
        self._running_steps: dict[str, StepRow] = {}
        self._annotations: list[events.AnnotationEvent] = []
        self._gaps: list[events.GapEvent] = []
        self._impossible: dict[tuple[str, str], events.ImpossibleEvent] = {}
        self._processes: dict[tuple[int, int, float], events.ProcessEvent] = {}
        self._tables: dict[str, Table] = {}
        self._table_rows: dict[str, dict[object, Row]] = defaultdict(dict)
        self._first_monotonic, self._last_monotonic = np.inf, -np.inf
        # Durations come from the monotonic clock, so a stepped wall clock changes no figure.
        self.to_unix_seconds = 0.0
        self._damaged_bytes = 0
        self._read_until = 0
        self.advance(journal)

    def advance(self, journal: BinaryIO) -> None:
        """Take in what was added since the last call. `rows` and `blocks` then give only that."""
        self._reader = JournalReader(journal, self._read_until)
        self._rows: dict[tuple[int, int], int] = defaultdict(int)  # By stream and length.
        rows, first, last = self._rows, self._first_monotonic, self._last_monotonic
        for number, payload in self._reader:
            if number == EVENTS:
                self._gather(json.loads(payload))
                continue
            monotonic, wallclock = _TIMES.unpack_from(payload)
            rows[number, len(payload)] += 1
            if monotonic < first:
                if first == np.inf:
                    self.to_unix_seconds = wallclock - monotonic
                first = monotonic
            if monotonic > last:
                last = monotonic
        self._first_monotonic, self._last_monotonic = first, last
        self._damaged_bytes += self._reader.damaged_bytes
        self._read_until = self._reader.read_until

    @property
    def longest_gap_seconds(self) -> float:
        return self.host["longest_gap_seconds"] if self.host else 0

    def sampled_span(self, otherwise: float) -> tuple[float, float]:
        """The times of the first and the last sample, in Unix seconds."""
        if self._first_monotonic > self._last_monotonic:
            return otherwise, otherwise
        return (
            self._first_monotonic + self.to_unix_seconds,
            self._last_monotonic + self.to_unix_seconds,
        )

    def _devices_with_ranks(self) -> list[DeviceDescription]:
        ranks: defaultdict[int, set[int | None]] = defaultdict(set)
        for process in self._processes.values():
            ranks[process["gpu"]].add(process["mpi_rank"])
        devices = [device.copy() for device in (self.gpu["devices"] if self.gpu else ())]
        for column, device in enumerate(devices):
            if len(ranks[column]) == 1 and (rank := ranks[column].pop()) is not None:
                device["rank"] = rank
        return devices

    def facts(self, node: NodeFacts) -> NodeFacts:
        """`node`, with what the journal adds to it."""
        executables = Counter(filter(None, (p["executable"] for p in self._processes.values())))
        facts = replace(
            node,
            complete=self._complete,
            opted_out=bool(self.run and self.run.get("off")),
            devices=self._devices_with_ranks(),
            gpu_executables=[name for name, _ in executables.most_common(_MOST_NAMED)],
            gaps=self._longest_gaps() + list(map(_as_gap, self._impossible.values())),
            damaged_journal_bytes=self._damaged_bytes + self._undescribed_bytes(),
        )
        if self._cost:
            cost = {key: value for key, value in self._cost.items() if key != "kind"}
            facts.sampler = cast(SamplerCost, cost)
        if self.allocation:
            facts.cpuset = self.allocation["cpuset"]
            facts.memory_limit_bytes = self.allocation["memory_limit_bytes"]
        if self.host:
            facts.node_cpus = self.host.get("node_cpus")
            facts.idle_cpu_watts = self.host.get("idle_cpu_watts")
            facts.idle_memory_watts = self.host.get("idle_memory_watts")
            facts.weights = self.host.get("weights", node.weights)
        return facts

    def last_outage(self, end_unix_seconds: float) -> Gap | None:
        """The time from the last sampler's death until an ended run's end, if it died."""
        stopped = any(gap["source"] == STOPPED for gap in self._gaps)
        if self.run is None or self.run.get("off") or self._has_end or stopped:
            return None
        _, last = self.sampled_span(self.run["job"]["start_unix_seconds"])
        return Gap(source=SAMPLER, cause=DIED, seconds=max(0.0, end_unix_seconds - last))

    def outline(self, totals: NodeTotals) -> None:
        """Tell the totals when the steps, the phases and the outages were, and what ran."""
        shift = self.to_unix_seconds
        totals.note_outages(outages_in(self._gaps, shift))
        totals.outline(step_outlines(self._steps, shift), phase_outlines(self._annotations, shift))
        programs = list(self._table_rows[PROGRAMS.name].values())
        totals.note_tables(programs, self._annotations, shift)

    def tables(self) -> Iterator[tuple[Table, Sequence[Row]]]:
        """Each table, built in or declared, with its rows."""
        yield catalogue.STEPS, self._steps
        yield catalogue.ANNOTATIONS, self._annotations
        yield catalogue.GAPS, self._gaps
        yield catalogue.GPU_PROCESSES, list(self._processes.values())
        for name, table in self._tables.items():
            yield table, list(self._table_rows[name].values())

    def rows(self, number: int) -> int:
        """How many rows a stream has."""
        return self._rows.get((number, self.layouts[number].row_bytes), 0)

    def blocks(self) -> Iterator[Block]:
        """Each stream's rows in order. A block's memory is used again for the next."""
        widths = {number: layout.row_bytes for number, layout in self.layouts.items()}
        left = {number: self.rows(number) for number in widths}  # A stuck sampler may add more.
        buffers = {n: memoryview(bytearray(widths[n] * min(BLOCK_ROWS, left[n]))) for n in widths}
        filled = dict.fromkeys(widths, 0)
        for number, payload in self._reader:
            if (width := len(payload)) == widths.get(number) and left[number]:
                buffer, end = buffers[number], filled[number] + width
                buffer[end - width : end] = payload
                left[number] -= 1
                filled[number] = end % len(buffer)
                if end == len(buffer) or not left[number]:
                    values = np.frombuffer(buffer, "<f8", end // _VALUE_BYTES)
                    yield _block(self.layouts[number], values.reshape(-1, width // _VALUE_BYTES))

    def _longest_gaps(self) -> list[Gap]:
        lost_seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        for gap in self._gaps:
            lost_seconds[gap["source"], gap["cause"]] += gap["end"] - gap["start"]
        gaps = [Gap(source=key[0], cause=key[1], seconds=s) for key, s in lost_seconds.items()]
        # Those of the sampler itself come first, however short, so that a report always has them.
        gaps.sort(key=lambda gap: (gap["source"] != SAMPLER, -gap["seconds"]))
        outages = Counter(gap["cause"] for gap in self._gaps if gap["source"] == SAMPLER)
        for lost in gaps:
            if outages[lost["cause"]] > 1:
                lost["cause"] += f", {outages[lost['cause']]} times"
        return gaps[:_MOST_NAMED]

    def _undescribed_bytes(self) -> int:
        """The size of the rows that no declaration fits. They are lost, and the report says so."""
        return sum(
            count * row_bytes
            for (number, row_bytes), count in self._rows.items()
            if number not in self.layouts or self.layouts[number].row_bytes != row_bytes
        )

    def _gather(self, event: events.Event) -> None:
        """Keep an event. One of a kind that only a later release knows is passed over."""
        if event["kind"] == "steps":
            self._note_steps(event)
        elif event["kind"] == "annotation":
            self._annotations.append(event)
        elif event["kind"] == "gap":
            self._gaps.append(event)
        elif event["kind"] == "impossible":
            self._impossible[event["source"], event["field"]] = event
        elif event["kind"] == "process":
            self._processes[event["gpu"], event["pid"], event["start"]] = event
        elif event["kind"] == "supplied":
            for name in event["fields"]:
                self.gpu_sources[name].append(event["source"])
        elif event["kind"] == "rows":
            self._note_rows(event)
        elif event["kind"] == "allocation":
            self.allocation = event
        elif event["kind"] == "sampler":
            self._cost = event
        elif event["kind"] == "end":
            self._complete = event["complete"]
            self._has_end = True
        else:
            self._note_declaration(event)

    def _note_declaration(self, event: events.Event) -> None:
        if event["kind"] == "run":
            self.run = event
        elif event["kind"] == "host":
            self.host = event
            described = {one["name"]: _metric(one) for one in event.get("metrics", ())}
            metrics = (described.get(n) or catalogue.undescribed(n) for n in event["columns"])
            self._lay_out(catalogue.HOST_STREAM._replace(metrics=tuple(metrics)), None)
        elif event["kind"] == "gpu":
            self.gpu = event
            fields = tuple(map(catalogue.undescribed, event["columns"]))
            uuids = [device["uuid"] for device in event["devices"]]
            self._lay_out(catalogue.GPU_STREAM._replace(metrics=fields), uuids)
        elif event["kind"] == "stream":
            stream = Stream(event["number"], event["name"], tuple(map(_metric, event["metrics"])))
            self._lay_out(stream, event["entities"])
        elif event["kind"] == "table":
            columns = {n: str if kind == "text" else float for n, kind in event["columns"].items()}
            table = Table(event["name"], columns, event["max_rows"], tuple(event["key"]))
            self._tables[table.name] = table

    def _lay_out(self, stream: Stream, entities: Sequence[str] | None) -> None:
        self.layouts[stream.number] = Layout(stream, entities)

    def _note_steps(self, event: events.StepsEvent) -> None:
        for name in event["started"]:
            self._running_steps[name] = StepRow(step=name, start=event["at"], end=None)
            self._steps.append(self._running_steps[name])
        for name in event["ended"]:
            if step := self._running_steps.pop(name, None):
                step["end"] = event["at"]

    def _note_rows(self, event: events.RowsEvent) -> None:
        rows, table = self._table_rows[event["table"]], self._tables.get(event["table"])
        for row in event["rows"]:
            key = tuple(row[name] for name in table.key) if table and table.key else len(rows)
            rows[key] = row


def _as_gap(event: events.ImpossibleEvent) -> Gap:
    """Impossible readings as a gap in their field, which is how a report states them."""
    readings = units.count(event["count"], "impossible reading")
    cause = f"skipped {readings} from {event['source']}"
    return Gap(source=event["field"], cause=cause, seconds=event["seconds"])


def _metric(described: events.MetricDescription) -> Metric:
    return Metric(
        described["name"],
        described["unit"],
        described["kind"],
        described["label"],
        described["scope"],
        tuple(described["show"]),
        described["slow"],
    )


def _block(layout: Layout, rows: Array) -> Block:
    names, values = [metric.name for metric in layout.stream.metrics], rows[:, 2:]
    if layout.entities is None:
        columns = dict(zip(names, values.T, strict=True))
        return Block(layout.stream, rows[:, 0], rows[:, 1], columns, None)
    # Each entity's series in one piece of memory, since the summary goes series by series.
    series = np.empty((values.shape[1], len(rows)))
    for first in range(0, len(rows), _TILE_ROWS):
        series[:, first : first + _TILE_ROWS] = values[first : first + _TILE_ROWS].T
    columns = {name: series[at :: len(names)].T for at, name in enumerate(names)}
    return Block(
        layout.stream, rows[:, 0], rows[:, 1], columns, len(layout.entities), layout.entities
    )
