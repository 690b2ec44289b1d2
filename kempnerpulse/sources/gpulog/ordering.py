"""A log's readings, put in order of time on disk, so that memory does not grow with the log."""

from __future__ import annotations

import marshal
import math
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.sources.text.lines import TextFile

from .model import Entity, Reading

MOST_GPUS = 4096


class Tick(NamedTuple):
    """The readings that a host's GPUs gave at about the same time."""

    seconds: float
    fields: dict[Entity, dict[str, float]]


class OrderedReadings:
    """All the readings of a log, in a temporary database at `path`."""

    def __init__(self, path: Path, file: TextFile, readings: Iterable[Reading]) -> None:
        self.entities: list[Entity] = []  # The database refers to each by its place here.
        self.rows = 0
        self.first_line = 0
        self.checksum = 0  # Of the times and the fields, to recognise a log that was imported.
        self._file = file
        self._numbers: dict[Entity, int] = {}
        self._numbers_by_name: dict[object, list[int]] = defaultdict(list)
        self._db = sqlite3.connect(path)
        self._db.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;
            CREATE TABLE readings (host TEXT, seconds REAL, entity INT, line INT, fields BLOB)""")
        self._db.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", self._rows(readings))
        self._join_strays()
        self._db.execute("CREATE INDEX by_time ON readings (host, seconds, entity, line)")
        self.hosts = sorted({entity.host for entity in self.entities})

    def close(self) -> None:
        """Close the database."""
        self._db.close()

    def span(self) -> tuple[float, float]:
        """The times of the earliest and the latest reading, in seconds."""
        first, last = self._db.execute("SELECT min(seconds), max(seconds) FROM readings").fetchone()
        return first, last

    def outermost_lines(self) -> tuple[int, int]:
        """The lines of the earliest and the latest reading."""
        earliest, _ = self._db.execute("SELECT line, min(seconds) FROM readings").fetchone()
        latest, _ = self._db.execute("SELECT line, max(seconds) FROM readings").fetchone()
        return earliest, latest

    def early_readings(self, host: str) -> list[Reading]:
        """The first few thousand readings of the host's first GPU, in order of time."""
        number, entity = next((n, e) for n, e in enumerate(self.entities) if e.host == host)
        query = "SELECT seconds, line, fields FROM readings WHERE host = ? AND entity = ?"
        rows = self._db.execute(f"{query} ORDER BY 1, 2 LIMIT 5000", (host, number))
        return [Reading(line, seconds, entity, marshal.loads(raw)) for seconds, line, raw in rows]

    def ticks(self, host: str, step_seconds: float) -> Iterator[Tick]:
        """The host's ticks in order. Readings within half a step are one tick.

        That is because nvidia-smi gives each GPU's reading a time of its own.
        """
        tick: Tick | None = None
        previous: tuple[float, int] | None = None
        query = "SELECT seconds, entity, line, fields FROM readings WHERE host = ? ORDER BY 1, 2, 3"
        for seconds, number, line, raw in self._db.execute(query, [host]):
            entity = self.entities[number]
            if tick and previous == (seconds, number):
                self._join(tick.fields[entity], marshal.loads(raw), line)
                continue
            if tick and (entity in tick.fields or seconds - tick.seconds > step_seconds / 2):
                yield tick
                tick = None
            tick = tick or Tick(seconds, {})
            tick.fields[entity] = marshal.loads(raw)
            previous = seconds, number
        if tick:
            yield tick

    def _join(self, fields: dict[str, float], more: dict[str, float], line: int) -> None:
        """Add the fields of a further row of the same time and GPU, unless they clash or repeat."""
        cause = "an earlier one has the same time and GPU"
        known = {name: value for name, value in more.items() if not math.isnan(value)}
        if any(fields.get(name, value) != value for name, value in known.items()):
            self._file.skipped("clashing row", line, cause)
        elif more.keys() <= fields.keys():
            self._file.skipped("repeated row", line, cause)
        else:
            fields.update(more)

    def _number(self, entity: Entity, line: int) -> int:
        """The entity's place in `entities`, to which it is added if it is new.

        A row that lacks a GPU's model or UUID, as when the driver fails, is still that GPU's.
        """
        name = entity.uuid if entity.gpu is None else entity.gpu
        same_name = self._numbers_by_name[entity.host, name, entity.instance]
        for number in same_name:
            if both := self.entities[number].joined(entity):
                self.entities[number] = both
                return number
        if len(self.entities) >= MOST_GPUS:
            cause = f"the log names over {MOST_GPUS:,} GPUs; check its columns"
            raise self._file.error(line, cause)
        same_name.append(len(self.entities))
        self.entities.append(entity)
        return same_name[-1]

    def _join_strays(self) -> None:
        """Give a row whose model no other row has to the GPU that the rest of its name means."""
        if not (rivals := [numbers for numbers in self._numbers_by_name.values() if numbers[1:]]):
            return
        rows = dict(self._db.execute("SELECT entity, count(*) FROM readings GROUP BY 1"))
        for numbers in rivals:
            main = max(numbers, key=rows.__getitem__)
            for stray in (number for number in numbers if rows[number] == 1 and rows[main] > 2):
                if self.entities[main].joined(self.entities[stray]._replace(model="")):
                    query = "UPDATE readings SET entity = ?1 WHERE entity IN (?2, ?3)"
                    first = min(main, stray)  # `early_readings` goes by the first place.
                    self._db.execute(query, (first, main, stray))
                    self.entities[stray] = self.entities[main]
                    rows[first], main = rows[main], first

    def _rows(self, readings: Iterable[Reading]) -> Iterator[tuple[str, float, int, int, bytes]]:
        """The readings as rows of the database. It also keeps their count and checksum."""
        for line, seconds, entity, fields in readings:
            if entity not in self._numbers:
                self._numbers[entity] = self._number(entity, line)
            raw = marshal.dumps(fields, 2)
            self.rows += 1
            self.first_line = self.first_line or line
            self.checksum = zlib.crc32(raw + repr(seconds).encode(), self.checksum)
            yield entity.host, seconds, self._numbers[entity], line, raw
