"""A journal that a new sampler goes on with, so that it reads as the work of one."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kempnerpulse.core.log import Log
from kempnerpulse.core.metrics.gpu import ENERGY
from kempnerpulse.sampler.gaps import RESPAWNED, RESPAWNED_EARLY, SAMPLER, UNKNOWN_PHASE
from kempnerpulse.sampler.journal import GPU, HOST, Journal

from .earlier import Earlier, Layout, layout_of
from .wrapping import WrappingCounter

if TYPE_CHECKING:
    from kempnerpulse.sampler import events

_CLOCKS = 2  # Each row begins with them.


class ResumedJournal(Journal):
    """Translates what a new sampler writes into the terms of the earlier ones.

    A journal has one layout for each stream, and its totals run from the first sampler's start.
    The new sampler may be of another release, may find fewer GPUs, and counts from zero.
    """

    def __init__(self, path: str, log: Log, earlier: Earlier) -> None:
        os.truncate(path, earlier.whole_bytes)
        super().__init__(path, log, new=False)
        self._earlier = earlier
        self._positions: dict[int, list[int | None]] = {}  # By stream: where each value now lies.
        self._wrapping: dict[int, WrappingCounter] = {}  # By position in the host's rows.
        self._wrapping_events: list[events.WrappingEvent] = []
        self._energy_offsets: dict[int, float] = {}  # By position in the GPUs' rows.
        self._gpu_columns: dict[int, int] = {}  # The journal's, by the new sampler's.

    def note_outage(self, steps: frozenset[str]) -> None:
        """Write the time without a sampler, and end what may have ended in it.

        `steps` are those that run now. Nothing is stretched into the outage: what was not seen
        after it ends where it begins, and what was not seen before it starts where it ends.
        """
        earlier, write = self._earlier, super().event
        start, end = earlier.last_seen_at, time.monotonic()
        cause = RESPAWNED if earlier.has_readings else RESPAWNED_EARLY
        write({"kind": "gap", "source": SAMPLER, "cause": cause, "start": start, "end": end})
        if ended := sorted(earlier.steps - steps):
            write({"kind": "steps", "at": start, "started": [], "ended": ended})
        if started := sorted(steps - earlier.steps):
            write({"kind": "steps", "at": end, "started": started, "ended": []})
        for process in earlier.processes.values():  # One that is seen again is written again.
            process["end"] = max(start, process["start"])
            write(process)
        if said := earlier.annotation:  # Whatever the job said meanwhile was refused.
            said["at"] = start
            said["request_id"] = None
            if said["phase"]:
                said["phase"] = UNKNOWN_PHASE
            write(said)

    def declare(self, event: events.Event) -> None:
        earlier = self._earlier
        if event["kind"] == "run":
            event = earlier.run or event
        elif event["kind"] == "host":
            self._lay_out(HOST, layout_of(event))
            event = self._host(event)
        elif event["kind"] == "gpu":
            self._lay_out(GPU, layout_of(event))
            event = self._gpus(event)
        elif event["kind"] == "stream":
            self._lay_out(event["number"], layout_of(event))
            event = earlier.streams.get(event["number"], event)
        super().declare(event)

    def event(self, event: events.Event) -> None:
        if translated := self._translated(event):
            super().event(translated)

    def row(self, stream: int, values: Sequence[float]) -> None:
        row = list(values)
        if positions := self._positions.get(stream):
            row[_CLOCKS:] = (math.nan if at is None else values[_CLOCKS + at] for at in positions)
        if stream == HOST:
            for at, counter in self._wrapping.items():
                row[_CLOCKS + at] = counter.carry_on(row[0], row[_CLOCKS + at])
        elif stream == GPU:
            for at, joules in self._energy_offsets.items():
                row[_CLOCKS + at] += joules
        super().row(stream, row)

    def _lay_out(self, stream: int, now: Layout) -> None:
        before = self._earlier.layout(stream)
        if before and before != now:
            position = {value: at for at, value in enumerate(now)}
            self._positions[stream] = [position.get(value) for value in before]

    def _host(self, now: events.HostEvent) -> events.HostEvent:
        """The earlier declaration, since the latest holds for the whole run."""
        host = (self._earlier.host or now).copy()
        host["longest_gap_seconds"] = max(host["longest_gap_seconds"], now["longest_gap_seconds"])
        if host.get("idle_cpu_watts") is None:  # The calibration may not have been found yet.
            host["idle_cpu_watts"] = now.get("idle_cpu_watts")
        if host.get("idle_memory_watts") is None:
            host["idle_memory_watts"] = now.get("idle_memory_watts")
        while self._wrapping_events:  # The collectors are opened before the host is declared.
            event = self._wrapping_events.pop()
            if event["metric"] in host["columns"]:
                counter = WrappingCounter(event, self._earlier, super().event)
                self._wrapping[host["columns"].index(event["metric"])] = counter
        return host

    def _gpus(self, now: events.GpuEvent) -> events.GpuEvent:
        """The earlier declaration, with the GPUs that have been lost since."""
        gpus = self._earlier.gpu or now
        columns = {device["uuid"]: column for column, device in enumerate(gpus["devices"])}
        for column, device in enumerate(now["devices"]):
            if device["uuid"] in columns:
                self._gpu_columns[column] = columns[device["uuid"]]
                if device.get("lost"):
                    gpus["devices"][columns[device["uuid"]]]["lost"] = True
        width, energy_at = len(gpus["columns"]), gpus["columns"].index(ENERGY.name)
        self._energy_offsets = {
            column * width + energy_at: joules
            for column, joules in self._earlier.energy_offsets.items()
        }
        return gpus

    def _translated(self, event: events.Event) -> events.Event | None:
        """An event as it continues the earlier ones, or None if it is not to be written."""
        earlier = self._earlier
        if event["kind"] == "wrapping":
            self._wrapping_events.append(event)
            return None
        if event["kind"] == "sampler" and earlier.cost:
            return _added_cost(event, earlier.cost)
        if event["kind"] == "process":
            return self._process(event)
        if event["kind"] == "energy_offset":
            if (column := self._gpu_columns.get(event["gpu"])) is None:
                return None
            joules = event["joules"] + earlier.energy_offsets.get(column, 0)
            return {"kind": "energy_offset", "gpu": column, "joules": joules}
        if event["kind"] == "supplied":
            new = [one for one in event["fields"] if one not in earlier.supplied[event["source"]]]
            return {"kind": "supplied", "source": event["source"], "fields": new} if new else None
        if event["kind"] == "impossible" and (
            before := earlier.impossible.get((event["source"], event["field"]))
        ):
            event = event.copy()
            event["count"] += before["count"]
            event["seconds"] += before["seconds"]
        return event

    def _process(self, now: events.ProcessEvent) -> events.ProcessEvent | None:
        if (column := self._gpu_columns.get(now["gpu"])) is None:
            return None
        process, key = now.copy(), (column, now["pid"])
        process["gpu"] = column
        before = self._earlier.processes.get(key)
        if before and (before["executable"], before["step"]) == (now["executable"], now["step"]):
            process["start"] = before["start"]
            peak_mebibytes = max(before["peak_mebibytes"] or 0, now["peak_mebibytes"] or 0)
            process["peak_mebibytes"] = peak_mebibytes or None
            if now["end"] is not None:
                del self._earlier.processes[key]
        return process


def _added_cost(now: events.SamplerEvent, before: events.SamplerEvent) -> events.SamplerEvent:
    cost = now.copy()
    cost["cpu_seconds"] += before["cpu_seconds"]
    cost["ticks"] += before["ticks"]
    cost["missed_ticks"] += before["missed_ticks"]
    cost["slowed"] |= before["slowed"]
    cost["collector_seconds"] = {
        name: seconds + before.get("collector_seconds", {}).get(name, 0)
        for name, seconds in now.get("collector_seconds", {}).items()
    }
    return cost
