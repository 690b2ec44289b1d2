"""One host of a GPU log, written as the journal that a sampler would have left."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from kempnerpulse.core.metrics.gpu import FRESHNESS, SHARE, WINDOW, Field
from kempnerpulse.sampler.gpu.impossible import ImpossibleReadings
from kempnerpulse.sampler.gpu.writer import declare_gpus
from kempnerpulse.sampler.journal import GPU, Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_FIELDS
from kempnerpulse.sources.gpu.terms import DEFAULTS, FRESHNESS_KEY, WINDOW_KEY, BackendKind
from kempnerpulse.sources.gpulog.blocks import Floats
from kempnerpulse.sources.gpulog.model import Entity
from kempnerpulse.sources.gpulog.rules import Mask, Rules, converted
from kempnerpulse.sources.gpulog.ticks import Ticks

_SLICE_FIELDS = {
    name for field, raw in RAW_FIELDS.items() if field.per_instance for name in raw.names
}


class LogJournal:
    """Writes a host's GPUs and their ticks."""

    def __init__(
        self, journal: Journal, entities: Sequence[Entity], source: str, backend: BackendKind
    ) -> None:
        self._journal = journal
        self._devices = _devices(entities)
        self._source = source
        self._defaults = DEFAULTS[backend]
        self._rules = Rules(len(self._devices))
        self._impossible = ImpossibleReadings(journal, source, len(self._devices))
        self._last_seconds: float | None = None

    def write(self, ticks: Ticks, first_seconds: float, shift_seconds: float) -> None:
        """Write the next ticks. The log began at `first_seconds`, plus the shift in Unix time."""
        shape = len(ticks.seconds), len(self._devices)
        raw = self._of_devices(ticks)
        values = converted(raw)
        self._count(ticks.seconds, self._rules.apply(ticks.seconds, values))

        def given(name: str, default: float) -> Floats:
            own = raw.get(name, np.full(shape, np.nan))
            return np.where(np.isnan(own), default, own)

        # Only the fields that the log has: the others would take most of the seal's time.
        columns = {field.name: own for field, own in values.items()}
        columns[WINDOW] = given(WINDOW_KEY, self._defaults.window_microseconds)
        columns[FRESHNESS] = given(FRESHNESS_KEY, 0)
        columns[SHARE] = np.minimum(1, given(SHARE, 1))
        if self._last_seconds is None:
            self._declare(list(columns))
        self._last_seconds = float(ticks.seconds[-1])
        readings = np.stack(list(columns.values()), axis=-1).reshape(shape[0], -1)
        times = ticks.seconds - first_seconds, ticks.seconds + shift_seconds
        rows = np.column_stack([*times, readings]).astype("<f8")
        self._journal.packed_rows(GPU, map(np.ndarray.tobytes, rows))

    def close(self) -> Counter[str]:
        """End the journal, and return how many values of each field were impossible."""
        self._impossible.flush()
        self._journal.close()
        totals = self._impossible.totals
        return Counter({field.name: total["count"] for field, total in totals.items()})

    def _declare(self, columns: list[str]) -> None:
        vendor = "amd" if any(entity.model.startswith("AMD") for entity in self._devices) else None
        devices, provenance = list(self._devices.values()), self._defaults.provenance.value
        declare_gpus(self._journal, devices, self._source, provenance, vendor, columns=columns)

    def _of_devices(self, ticks: Ticks) -> dict[str, Floats]:
        """Each device's fields. An instance gets its board's too: dmon has power only there."""
        places = {entity: place for place, entity in enumerate(ticks.entities)}
        own = [places[entity] for entity in self._devices]
        boards = [places.get(e._replace(instance=None), places[e]) for e in self._devices]
        fields = {}
        for name, values in ticks.fields.items():
            fields[name] = found = values[:, own]
            if name not in _SLICE_FIELDS:
                fields[name] = np.where(np.isnan(found), values[:, boards], found)
        return fields

    def _count(self, seconds: Floats, impossible: dict[Field, Mask]) -> None:
        counts = {field: mask.sum(axis=1) for field, mask in impossible.items()}
        before = seconds[0] if self._last_seconds is None else self._last_seconds
        tick_seconds = np.diff(seconds, prepend=before)
        for tick in np.flatnonzero(sum(counts.values())):
            dropped = [field for field, own in counts.items() for _ in range(own[tick])]
            self._impossible.count(dropped, float(tick_seconds[tick]))


def _devices(entities: Sequence[Entity]) -> dict[Entity, Device]:
    """The device for each entity that the job file shows.

    A board with MIG instances is shown only as those, and its energy is split among them.
    """
    boards: dict[tuple[int | None, str], list[Entity]] = defaultdict(list)
    for entity in entities:
        boards[entity.gpu, entity.uuid].append(entity)
    devices = {}
    for place, (index, uuid) in enumerate(sorted(boards, key=lambda b: (b[0] or 0, b[1]))):
        members = boards[index, uuid]
        instances = sorted(
            (e for e in members if e.instance is not None), key=lambda e: e.instance or 0
        )
        board = Device(place if index is None else index, uuid, "")
        slices = {entity: _slice_count(entity.model) for entity in instances}
        for entity in instances or members:
            devices[entity] = Device(
                board.index,
                uuid,
                entity.model,
                board=board if instances else None,
                gpu_instance=entity.instance,
                board_share=entity.board_share
                or (slices[entity] / sum(slices.values()) if instances else 1),
                simulated=entity.simulated,
            )
    return devices


def _slice_count(model: str) -> int:
    """The size of a MIG instance: 3 for "A100 MIG 3g.20gb", and 1 if its name does not say."""
    match = re.search(r"(\d)g\.", model)
    return int(match[1]) if match else 1
