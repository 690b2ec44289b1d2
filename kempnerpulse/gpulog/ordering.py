"""A log's readings, put in order of time on disk, so that memory does not grow with the log."""

from __future__ import annotations

import marshal
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from ..textfile.lines import TextFile
from .model import Entity, Reading

MOST_GPUS = 4096

Tick = tuple[float, dict[Entity, dict[str, float]]]


class Ordered:
    def __init__(self, path: Path, file: TextFile, readings: Iterable[Reading]) -> None:
        self._db, self._file = sqlite3.connect(path), file
        self._numbers: dict[Entity, int] = {}
        self.rows = self.checksum = 0
        self._db.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;
            CREATE TABLE readings (host TEXT, seconds REAL, entity INT, line INT, fields BLOB)""")
        self._db.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", self._rows(readings))
        self._db.execute("CREATE INDEX by_time ON readings (host, seconds, entity, line)")
        self.entities = list(self._numbers)

    def close(self) -> None:
        self._db.close()

    def span(self) -> tuple[float, float]:
        first, last = self._db.execute("SELECT min(seconds), max(seconds) FROM readings").fetchone()
        return first, last

    def steps(self, host: str) -> list[tuple[float, int]]:
        """For a sample of the host's first GPU: the time since its last reading, and the line."""
        entity = next(number for entity, number in self._numbers.items() if entity.host == host)
        query = (
            "SELECT seconds, line FROM readings WHERE host = ? AND entity = ? ORDER BY 1 LIMIT 5000"
        )
        rows = self._db.execute(query, (host, entity)).fetchall()
        return [(b[0] - a[0], b[1]) for a, b in pairwise(rows)]

    def ticks(self, host: str, step_seconds: float) -> Iterator[Tick]:
        """nvidia-smi stamps each GPU apart; readings within half a step are one tick."""
        began, tick = 0.0, dict[Entity, dict[str, float]]()
        previous: tuple[float, int, bytes] | None = None
        query = "SELECT seconds, entity, line, fields FROM readings WHERE host = ? ORDER BY 1, 2, 3"
        for seconds, number, line, fields in self._db.execute(query, [host]):
            entity = self.entities[number]
            if previous and previous[:2] == (seconds, number):
                same = marshal.loads(previous[2]) == marshal.loads(fields)
                what = "repeated row" if same else "clashing row"
                self._file.skipped(what, line, "an earlier one has the same time and GPU")
                continue
            if tick and (entity in tick or seconds - began > step_seconds / 2):
                yield began, tick
                tick = {}
            began = began if tick else seconds
            tick[entity], previous = marshal.loads(fields), (seconds, number, fields)
        if tick:
            yield began, tick

    def _rows(self, readings: Iterable[Reading]) -> Iterator[tuple[object, ...]]:
        for line, seconds, entity, fields in readings:
            number = self._numbers.setdefault(entity, len(self._numbers))
            if number >= MOST_GPUS:
                raise self._file.error(
                    line, f"the log names over {MOST_GPUS:,} GPUs; check its columns"
                )
            encoded = marshal.dumps(fields, 2)
            self.rows += 1
            self.checksum = zlib.crc32(encoded + repr(seconds).encode(), self.checksum)
            yield entity.host, seconds, number, line, encoded
