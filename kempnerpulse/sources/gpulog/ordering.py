"""A log's readings, put in order of time on disk, so that memory does not grow with the log."""

from __future__ import annotations

import marshal
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from kempnerpulse.sources.text.lines import TextFile

from .model import Entity, Reading

MOST_GPUS = 4096

Tick = tuple[float, dict[Entity, dict[str, float]]]


class Ordered:
    def __init__(self, path: Path, file: TextFile, readings: Iterable[Reading]) -> None:
        self._db, self._file = sqlite3.connect(path), file
        self._numbers: dict[Entity, int] = {}
        self._namesakes: dict[object, list[int]] = defaultdict(list)
        self.entities: list[Entity] = []
        self.first_line = self.rows = self.checksum = 0
        self._db.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;
            CREATE TABLE readings (host TEXT, seconds REAL, entity INT, line INT, fields BLOB)""")
        self._db.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", self._rows(readings))
        self._db.execute("CREATE INDEX by_time ON readings (host, seconds, entity, line)")
        self.hosts = sorted({entity.host for entity in self.entities})

    def close(self) -> None:
        self._db.close()

    def span(self) -> tuple[float, float]:
        first, last = self._db.execute("SELECT min(seconds), max(seconds) FROM readings").fetchone()
        return first, last

    def outermost_lines(self) -> tuple[int, int]:
        """Those of the earliest and the latest reading."""
        query = "SELECT line, {}(seconds) FROM readings"
        first, last = (self._db.execute(query.format(end)).fetchone()[0] for end in ("min", "max"))
        return first, last

    def sample(self, host: str) -> list[tuple[float, int, dict[str, float]]]:
        """Time, line and fields of the early readings of the host's first GPU."""
        entity = next(number for number, e in enumerate(self.entities) if e.host == host)
        query = "SELECT seconds, line, fields FROM readings WHERE host = ? AND entity = ?"
        rows = self._db.execute(f"{query} ORDER BY 1, 2 LIMIT 5000", (host, entity))
        return [(seconds, line, marshal.loads(fields)) for seconds, line, fields in rows]

    def steps(self, host: str) -> list[tuple[float, int]]:
        """For the sample: the time since the reading before, and the line."""
        return [(b[0] - a[0], b[1]) for a, b in pairwise(self.sample(host))]

    def ticks(self, host: str, step_seconds: float) -> Iterator[Tick]:
        """nvidia-smi stamps each GPU apart; readings within half a step are one tick."""
        began, tick = 0.0, dict[Entity, dict[str, float]]()
        previous: tuple[float, int] | None = None
        query = "SELECT seconds, entity, line, fields FROM readings WHERE host = ? ORDER BY 1, 2, 3"
        for seconds, number, line, fields in self._db.execute(query, [host]):
            entity = self.entities[number]
            if previous == (seconds, number):
                self._join(tick[entity], marshal.loads(fields), line)
                continue
            if tick and (entity in tick or seconds - began > step_seconds / 2):
                yield began, tick
                tick = {}
            began = began if tick else seconds
            tick[entity], previous = marshal.loads(fields), (seconds, number)
        if tick:
            yield began, tick

    def _join(self, held: dict[str, float], more: dict[str, float], line: int) -> None:
        """Rows of one time and GPU may each hold some of its fields."""
        cause = "an earlier one has the same time and GPU"
        if any(held.get(name, value) != value for name, value in more.items() if value == value):
            self._file.skipped("clashing row", line, cause)
        elif more.keys() <= held.keys():
            self._file.skipped("repeated row", line, cause)
        else:
            held.update(more)

    def _number(self, entity: Entity, line: int) -> int:
        """A row that lacks a GPU's model or UUID, as when the driver fails, is still that GPU's."""
        name = entity.uuid if entity.gpu is None else entity.gpu
        same_name = self._namesakes[entity.host, name, entity.instance]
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

    def _rows(self, readings: Iterable[Reading]) -> Iterator[tuple[object, ...]]:
        for line, seconds, entity, fields in readings:
            if entity not in self._numbers:
                self._numbers[entity] = self._number(entity, line)
            number, self.first_line = self._numbers[entity], self.first_line or line
            encoded = marshal.dumps(fields, 2)
            self.rows += 1
            self.checksum = zlib.crc32(encoded + repr(seconds).encode(), self.checksum)
            yield entity.host, seconds, number, line, encoded
