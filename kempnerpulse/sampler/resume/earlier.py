"""What a run's earlier samplers left in its journal."""

from __future__ import annotations

import json
import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

from kempnerpulse.sampler.gaps import SAMPLER, STOPPED
from kempnerpulse.sampler.journal import EVENTS, GPU, HOST, JournalReader

if TYPE_CHECKING:
    from kempnerpulse.core.metrics.model import Row
    from kempnerpulse.sampler import events

_TIME = struct.Struct("<d")
_VALUE_BYTES = 8


class Earlier:
    """The state in which the last sampler left a run. Of each kind of event, the latest holds."""

    def __init__(self, journal: BinaryIO, began_at: float) -> None:
        """`began_at` is when the first sampler did, on the monotonic clock."""
        self.last_seen_at = began_at  # The latest time of which the journal says anything.
        self.finished = False  # The sampler had stopped on purpose.
        self.saw_job = False
        self._saw_gpus = False
        self.outages_since_gpu_row = 0
        self.run: events.RunEvent | None = None
        self.host: events.HostEvent | None = None
        self.gpu: events.GpuEvent | None = None
        self.streams: dict[int, events.StreamEvent] = {}
        self.cost: events.SamplerEvent | None = None
        self.annotation: events.AnnotationEvent | None = None
        self.highest_step: int | None = None
        self.steps: set[str] = set()
        self.processes: dict[tuple[int, int], events.ProcessEvent] = {}  # By GPU and pid.
        self.impossible: dict[tuple[str, str], events.ImpossibleEvent] = {}
        self.supplied: defaultdict[str, set[str]] = defaultdict(set)  # By source.
        self.wrapping: dict[str, events.WrappingEvent] = {}  # By metric.
        self.energy_offsets: dict[int, float] = {}  # In joules, by GPU.
        self.wrapping_readings: dict[str, tuple[float, float]] = {}  # The last time and value.
        self._wrapping_positions: dict[str, int] = {}
        self._last_rows: dict[int, bytes] = {}  # By stream.
        self._table_keys: dict[str, Sequence[str]] = {}
        self._table_rows: defaultdict[str, dict[object, Row]] = defaultdict(dict)
        reader = JournalReader(journal)
        for stream, payload in reader:
            if stream == EVENTS:
                self._note_event(json.loads(payload))
            else:
                self._note_row(stream, payload)
        self.whole_bytes = reader.read_until  # What follows is a torn frame.

    @property
    def has_readings(self) -> bool:
        """Whether the host has been read, and the GPUs too if the job has any."""
        return self.saw_job and (self._saw_gpus or not (self.run and self.run["gpus"]))

    def layout(self, stream: int) -> Layout | None:
        """What the rows of a stream hold, or None if it was never declared."""
        declared = {HOST: self.host, GPU: self.gpu}.get(stream) or self.streams.get(stream)
        return layout_of(declared) if declared else None

    def last_values(self, stream: int) -> dict[str, float]:
        """What the last row of a stream with one entity measured, by metric."""
        names = [name for _, name in self.layout(stream) or ()]
        payload = self._last_rows.get(stream, b"")
        if len(payload) != (2 + len(names)) * _VALUE_BYTES:
            return {}
        values = struct.unpack_from(f"<{len(names)}d", payload, 2 * _VALUE_BYTES)
        return {name: v for name, v in zip(names, values, strict=True) if not math.isnan(v)}

    def rows(self, table: str) -> list[Row]:
        """The latest rows of a table that has a key."""
        return list(self._table_rows[table].values())

    def _note_row(self, stream: int, payload: bytes) -> None:
        self._last_rows[stream] = payload
        (at,) = _TIME.unpack_from(payload)
        self.last_seen_at = max(self.last_seen_at, at)
        if stream == GPU:
            self._saw_gpus = True
            self.outages_since_gpu_row = 0
        if stream != HOST:
            return
        self.saw_job = True
        for name, position in self._wrapping_positions.items():
            (value,) = _TIME.unpack_from(payload, (2 + position) * _VALUE_BYTES)
            if not math.isnan(value):
                self.wrapping_readings[name] = at, value

    def _note_event(self, event: events.Event) -> None:
        if event["kind"] == "steps":
            self.steps = (self.steps | set(event["started"])) - set(event["ended"])
            self.last_seen_at = max(self.last_seen_at, event["at"])
        elif event["kind"] == "annotation":
            self.annotation = event
            self.last_seen_at = max(self.last_seen_at, event["at"])
            if "highest_step" in event:
                self.highest_step = event["highest_step"]
            elif event["step"] is not None:
                self.highest_step = max(self.highest_step or 0, event["step"])
        elif event["kind"] == "process":
            self.processes[event["gpu"], event["pid"]] = event
            if event["end"] is not None:
                del self.processes[event["gpu"], event["pid"]]
        elif event["kind"] == "gap":
            self.finished |= event["source"] == STOPPED
            if event["source"] == SAMPLER:
                self.outages_since_gpu_row += 1
                self.last_seen_at = max(self.last_seen_at, event["end"])
        else:
            self._note_total(event)

    def _note_total(self, event: events.Event) -> None:
        if event["kind"] == "end":
            self.finished = True
        elif event["kind"] == "sampler":
            self.cost = event
        elif event["kind"] == "impossible":
            self.impossible[event["source"], event["field"]] = event
        elif event["kind"] == "supplied":
            self.supplied[event["source"]].update(event["fields"])
        elif event["kind"] == "energy_offset":
            self.energy_offsets[event["gpu"]] = event["joules"]
        elif event["kind"] == "rows":
            key = self._table_keys.get(event["table"], ())
            for row in event["rows"]:
                self._table_rows[event["table"]][tuple(row[name] for name in key)] = row
        else:
            self._note_declaration(event)

    def _note_declaration(self, event: events.Event) -> None:
        if event["kind"] == "run":
            self.run = event
            self.finished |= event.get("off", False)
        elif event["kind"] == "host":
            self.host = event
        elif event["kind"] == "gpu":
            self.gpu = event
        elif event["kind"] == "stream":
            self.streams[event["number"]] = event
        elif event["kind"] == "table":
            self._table_keys[event["name"]] = event["key"]
        elif event["kind"] == "wrapping":
            self.wrapping[event["metric"]] = event
        if self.host:
            columns = enumerate(self.host["columns"])
            self._wrapping_positions = {name: at for at, name in columns if name in self.wrapping}


Layout = list[tuple[str, str]]  # The entity and the metric of each value that follows the clocks.


def layout_of(declared: events.HostEvent | events.GpuEvent | events.StreamEvent) -> Layout:
    """What a declaration says that rows hold. The host has one entity, without a name."""
    if declared["kind"] == "host":
        return [("", name) for name in declared["columns"]]
    if declared["kind"] == "gpu":
        return [(one["uuid"], name) for one in declared["devices"] for name in declared["columns"]]
    return [(entity, one["name"]) for entity in declared["entities"] for one in declared["metrics"]]
