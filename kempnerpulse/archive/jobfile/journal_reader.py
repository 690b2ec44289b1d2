"""A journal read back: its events gathered, and its rows in blocks."""

from __future__ import annotations

import json
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from kempnerpulse.sampler.journal import EVENTS, GPU, HOST, Event, JournalReader
from kempnerpulse.summary.model import Gap
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.phases import phase_outlines, step_outlines
from kempnerpulse.summary.series import BLOCK_ROWS, Array

_TIMES = struct.Struct("<dd")
_MOST_NAMED = 8
_TILE_ROWS = 64


class JournalContents:
    def __init__(self, journal: BinaryIO) -> None:
        self.latest: dict[str, Event] = {}
        self.steps: list[Event] = []
        self.annotations: list[Event] = []
        self.gaps: list[Event] = []
        self.processes: dict[tuple[int, int, float], Event] = {}
        self.sources: dict[str, list[str]] = defaultdict(list)
        self.first_monotonic, self.last_monotonic = np.inf, -np.inf
        # Durations come from the monotonic clock, so a stepped wall clock changes no figure.
        self.to_unix_seconds = 0.0
        self._running_steps: dict[str, Event] = {}
        self.damaged_bytes = self._read_until = 0
        self.advance(journal)

    def advance(self, journal: BinaryIO) -> None:
        """Take in what was added since the last call. `rows` and `blocks` then give only that."""
        self._reader = JournalReader(journal, self._read_until)
        self._rows: dict[tuple[int, int], int] = defaultdict(int)
        rows, first, last = self._rows, self.first_monotonic, self.last_monotonic
        for stream, payload in self._reader:
            if stream == EVENTS:
                self._gather(json.loads(payload))
                continue
            monotonic, wallclock = _TIMES.unpack_from(payload)
            rows[stream, len(payload)] += 1
            if monotonic < first:
                if first == np.inf:
                    self.to_unix_seconds = wallclock - monotonic
                first = monotonic
            if monotonic > last:
                last = monotonic
        self.first_monotonic, self.last_monotonic = first, last
        self.damaged_bytes += self._reader.damaged_bytes
        self._read_until = self._reader.read_until

    def sampled_span(self, otherwise: float) -> tuple[float, float]:
        """The first and the last sample, in Unix seconds."""
        if self.first_monotonic > self.last_monotonic:
            return otherwise, otherwise
        return (
            self.first_monotonic + self.to_unix_seconds,
            self.last_monotonic + self.to_unix_seconds,
        )

    def facts(self, node: NodeFacts) -> NodeFacts:
        host, allocation = self.latest.get("host", {}), self.latest.get("allocation", {})
        lost_seconds: Counter[tuple[str, str]] = Counter()
        for gap in self.gaps:
            lost_seconds[gap["source"], gap["cause"]] += gap["end"] - gap["start"]
        worst = lost_seconds.most_common(_MOST_NAMED)
        executables = Counter(filter(None, (p["executable"] for p in self.processes.values())))
        cost: Any = {k: v for k, v in self.latest.get("sampler", {}).items() if k != "kind"}
        return replace(
            node,
            complete=self.latest.get("end", {}).get("complete", False),
            sampler=cost or None,
            opted_out=self.latest.get("run", {}).get("off", False),
            cpuset=allocation.get("cpuset", []),
            memory_limit_bytes=allocation.get("memory_limit_bytes"),
            node_cpus=host.get("node_cpus"),
            idle_cpu_watts=host.get("idle_cpu_watts"),
            idle_memory_watts=host.get("idle_memory_watts"),
            weights=host.get("weights", node.weights),
            devices=self.latest.get("gpu", {}).get("devices", ()),
            gpu_executables=[name for name, _ in executables.most_common(_MOST_NAMED)],
            gaps=[Gap(source=source, cause=cause, seconds=lost) for (source, cause), lost in worst],
            damaged_journal_bytes=self.damaged_bytes,
        )

    def outline(self, totals: NodeTotals) -> None:
        shift = self.to_unix_seconds
        totals.outline(step_outlines(self.steps, shift), phase_outlines(self.annotations, shift))

    def feed(self, totals: NodeTotals, stream: int, block: Array) -> dict[str, Array]:
        """Add one of `blocks` to the totals, and return its columns by name."""
        times, values = block[:, 0] + self.to_unix_seconds, block[:, 2:]
        if stream == HOST:
            columns = dict(zip(self.latest["host"]["columns"], values.T, strict=True))
            totals.add_host(times, columns)
        else:
            names = self.latest["gpu"]["columns"]
            # Each GPU's series in one piece of memory, since the summary goes series by series.
            cube = np.empty((values.shape[1], len(block)))
            for first in range(0, len(block), _TILE_ROWS):
                cube[:, first : first + _TILE_ROWS] = values[first : first + _TILE_ROWS].T
            columns = {name: cube[at :: len(names)].T for at, name in enumerate(names)}
            totals.add_gpus(times, columns)
        return columns

    def rows(self, stream: int) -> int:
        return self._rows[stream, self._row_bytes(stream)]

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """Each stream's rows in order: two times, then the values of each device in turn.

        A block's memory is used again for the next.
        """
        widths = {stream: self._row_bytes(stream) for stream in (HOST, GPU)}
        left = {stream: self.rows(stream) for stream in widths}  # A stuck sampler may add more.
        buffers = {s: memoryview(bytearray(widths[s] * min(BLOCK_ROWS, left[s]))) for s in widths}
        filled = dict.fromkeys(widths, 0)
        for stream, payload in self._reader:
            if (width := len(payload)) == widths.get(stream) and left[stream]:
                buffer, end = buffers[stream], filled[stream] + width
                buffer[end - width : end] = payload
                left[stream] -= 1
                filled[stream] = end % len(buffer)
                if end == len(buffer) or not left[stream]:
                    yield stream, np.frombuffer(buffer, "<f8", end // 8).reshape(-1, width // 8)

    def _row_bytes(self, stream: int) -> int:
        declared = self.latest.get("gpu" if stream == GPU else "host")
        if declared is None:
            return 0
        return _TIMES.size + 8 * len(declared["columns"]) * len(declared.get("devices", [None]))

    def _gather(self, event: Event) -> None:
        match event["kind"]:
            case "steps":
                for name in event["started"]:
                    self.steps.append({"step": name, "start": event["at"], "end": None})
                    self._running_steps[name] = self.steps[-1]
                for name in event["ended"]:
                    self._running_steps.pop(name, {})["end"] = event["at"]
            case "annotation":
                self.annotations.append(event)
            case "gap":
                self.gaps.append(event)
            case "process":
                self.processes[event["gpu"], event["pid"], event["start"]] = event
            case "supplied":
                for name in event["fields"]:
                    self.sources[name].append(event["source"])
            case kind:
                self.latest[kind] = event
