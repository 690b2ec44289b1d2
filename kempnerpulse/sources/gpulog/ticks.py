"""A host's readings as ticks: what its GPUs gave at about the same time."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kempnerpulse.sources.text.lines import TextFile

from .blocks import Floats
from .model import Entity
from .ordering import OrderedReadings, Rows

_MOST_READINGS = 16_384  # Ticks × GPUs at once. A log may have thousands of GPUs, each seldom.


class Ticks(NamedTuple):
    """Some ticks in a row."""

    seconds: Floats
    entities: list[Entity]
    fields: dict[str, Floats]  # Each is ticks × entities, and NaN where there is no reading.

    def checksum(self, so_far: int) -> int:
        """The CRC-32 of the ticks up to these, by which a log that was imported is recognised."""
        return zlib.crc32(np.column_stack([self.seconds, *self.fields.values()]).tobytes(), so_far)


def ticks_of(
    file: TextFile, log: OrderedReadings, host: str, step_seconds: float
) -> Iterator[Ticks]:
    """The host's ticks in order. Readings within half a step are one tick.

    That is because nvidia-smi gives each GPU's reading a time of its own.
    """
    entities = list(dict.fromkeys(entity for entity in log.entities if entity.host == host))
    places = {entity: place for place, entity in enumerate(entities)}
    columns = np.array([places.get(entity, 0) for entity in log.entities])
    most_ticks = max(1, _MOST_READINGS // len(entities))
    for rows, starts in _whole_ticks(file, log.in_order(host), step_seconds):
        for at in range(0, len(starts) - 1, most_ticks):
            edges = starts[at : at + most_ticks + 1]
            own = rows.only(slice(edges[0], edges[-1]))
            tick_numbers = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
            values = np.full((len(log.names), len(edges) - 1, len(entities)), np.nan)
            values[:, tick_numbers, columns[own.numbers]] = own.values.T
            fields = dict(zip(log.names, values, strict=True))
            yield Ticks(rows.seconds[edges[:-1]], entities, fields)


def _whole_ticks(
    file: TextFile, ordered: Iterator[Rows], step_seconds: float
) -> Iterator[tuple[Rows, list[int]]]:
    """Readings with the places at which their ticks start, and at which the last one ends."""
    last_tick: list[Rows] = []  # It may go on in the next readings.
    for more in ordered:
        rows = Rows.joined([*last_tick, _without_repeats(file, more)])
        starts = _tick_starts(rows, step_seconds / 2)
        last_tick = [rows.only(slice(starts[-1], None))]
        yield rows, starts
    for rows in last_tick:
        yield rows, [0, len(rows.lines)]


def _tick_starts(rows: Rows, longest_seconds: float) -> list[int]:
    starts = []
    began_seconds = -np.inf
    seen: set[int] = set()
    pairs = zip(rows.seconds.tolist(), rows.numbers.tolist(), strict=True)
    for at, (seconds, number) in enumerate(pairs):
        if number in seen or seconds - began_seconds > longest_seconds:
            starts.append(at)
            began_seconds = seconds
            seen.clear()
        seen.add(number)
    return starts


def _without_repeats(file: TextFile, rows: Rows) -> Rows:
    """One reading for each time and GPU. A further row adds its fields, unless they clash."""
    is_further = np.append(False, (np.diff(rows.seconds) == 0) & (np.diff(rows.numbers) == 0))
    cause = "an earlier one has the same time and GPU"
    first = 0
    for at in np.flatnonzero(is_further).tolist():
        if not is_further[at - 1]:
            first = at - 1
        known, more = rows.values[first], rows.values[at]
        if ((known < more) | (known > more)).any():
            file.skipped("clashing row", int(rows.lines[at]), cause)
        elif (is_new := np.isnan(known) & ~np.isnan(more)).any():
            known[is_new] = more[is_new]
        else:
            file.skipped("repeated row", int(rows.lines[at]), cause)
    return rows.only(~is_further)
