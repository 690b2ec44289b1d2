"""A journal read back: its events gathered, and its rows in blocks."""

from __future__ import annotations

import json
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ..sampler.journal import EVENTS, GPU, HOST, Event, JournalReader
from ..summary.series import Array
from .hdf5 import BLOCK_ROWS

_TIMES = struct.Struct("<dd")


class Replay:
    def __init__(self, journal: BinaryIO) -> None:
        self._reader = JournalReader(journal)
        self.latest: dict[str, Event] = {}
        self.steps: list[Event] = []
        self.gaps: list[Event] = []
        self.processes: dict[tuple[int, int, float], Event] = {}
        self.sources: dict[str, list[str]] = defaultdict(list)
        self.first_monotonic, self.last_monotonic = np.inf, -np.inf
        # Durations come from the monotonic clock, so a stepped wall clock changes no figure.
        self.to_unix_seconds = 0.0
        self._running_steps: dict[str, Event] = {}
        self._rows: Counter[tuple[int, int]] = Counter()
        for stream, payload in self._reader:
            if stream == EVENTS:
                self._gather(json.loads(payload))
                continue
            monotonic, wallclock = _TIMES.unpack_from(payload)
            if not self._rows:
                self.to_unix_seconds = wallclock - monotonic
            self._rows[stream, len(payload)] += 1
            self.first_monotonic = min(self.first_monotonic, monotonic)
            self.last_monotonic = max(self.last_monotonic, monotonic)
        self.damaged_bytes = self._reader.damaged_bytes

    def rows(self, stream: int) -> int:
        return self._rows[stream, self._row_bytes(stream)]

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """Each stream's rows in order: two times, then the values of each device in turn."""
        widths = {stream: self._row_bytes(stream) for stream in (HOST, GPU)}
        pending = {stream: bytearray() for stream in widths}
        left = {stream: self.rows(stream) for stream in widths}  # A stuck sampler may add more.
        for stream, payload in self._reader:
            if len(payload) == widths.get(stream) and left[stream]:
                pending[stream] += payload
                left[stream] -= 1
                if len(pending[stream]) == BLOCK_ROWS * len(payload) or not left[stream]:
                    yield (
                        stream,
                        np.frombuffer(pending[stream], "<f8").reshape(-1, len(payload) // 8),
                    )
                    pending[stream] = bytearray()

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
            case "gap":
                self.gaps.append(event)
            case "process":
                self.processes[event["gpu"], event["pid"], event["start"]] = event
            case "supplied":
                for name in event["fields"]:
                    self.sources[name].append(event["source"])
            case kind:
                self.latest[kind] = event
