"""A log's readings in the order of their times. They wait on disk, so that memory stays flat."""

from __future__ import annotations

import math
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kempnerpulse.sources.text.lines import TextFile

from .blocks import Block, Floats, Integers, distinct
from .entities import Entities

_EARLY_READINGS = 5000


class Rows(NamedTuple):
    """Some readings of one host."""

    lines: Integers
    seconds: Floats
    numbers: Integers  # Of their entities.
    values: Floats  # Readings × the log's `names`.

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        """Several as one."""
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def only(self, chosen: slice | Integers | NDArray[np.bool_]) -> Rows:
        """Those at some places, or under a mask."""
        return Rows._make(array[chosen] for array in self)

    def in_order(self) -> Rows:
        """The same by time, then by entity, and then by line."""
        return self.only(np.lexsort((self.lines, self.numbers, self.seconds)))


class Moment(NamedTuple):
    """The time of a reading, and its line."""

    seconds: float
    line: int


class OrderedReadings:
    """All the readings of a log, in a temporary database at `path`."""

    def __init__(self, path: Path, file: TextFile, blocks: Iterable[Block]) -> None:
        self.rows = 0
        self.first_line = 0
        self.earliest = Moment(math.inf, 0)
        self.latest = Moment(-math.inf, 0)
        self._names: set[str] = set()
        self._entities = Entities(file)
        self._db = sqlite3.connect(path)
        self._db.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;
            CREATE TABLE parts (host TEXT, first_seconds REAL, arrays BLOB);
            CREATE INDEX by_time ON parts (host, first_seconds)""")
        for block in blocks:
            self._add(block)
        self._final_numbers = self._entities.join_strays()
        self.entities = self._entities.by_number
        self.hosts = sorted({entity.host for entity in self.entities})
        self.names = sorted(self._names)  # Of the fields that any reading has.

    def close(self) -> None:
        """Close the database."""
        self._db.close()

    def span(self) -> tuple[float, float]:
        """The times of the earliest and the latest reading, in seconds."""
        return self.earliest.seconds, self.latest.seconds

    def early_readings(self, host: str) -> Rows:
        """The first few thousand readings of the host's first GPU, in order of time."""
        number = next(n for n, entity in enumerate(self.entities) if entity.host == host)
        found = []
        count = 0
        for rows in self.in_order(host):
            found.append(rows.only(rows.numbers == number))
            if (count := count + len(found[-1].lines)) >= _EARLY_READINGS:
                break
        return Rows.joined(found).only(slice(_EARLY_READINGS))

    def in_order(self, host: str) -> Iterator[Rows]:
        """The host's readings in order, some at a time. Those of one time come together.

        Only parts whose times overlap are held at once. In a shuffled log, that is all of them.
        """
        waiting: list[Rows] = []
        held = fresh = 0  # How many of those readings have been sorted before, and how many not.
        query = "SELECT first_seconds, arrays FROM parts WHERE host = ? ORDER BY first_seconds"
        for first_seconds, arrays in self._db.execute(query, [host]):
            if fresh > held:  # Or a shuffled log would be sorted again for each part.
                rows = Rows.joined(waiting).in_order()
                done = int(rows.seconds.searchsorted(first_seconds))
                if done:
                    yield rows.only(slice(done))
                waiting, held, fresh = [rows.only(slice(done, None))], len(rows.lines) - done, 0
            waiting.append(self._loaded(arrays))
            fresh += len(waiting[-1].lines)
        yield Rows.joined(waiting).in_order()

    def _add(self, block: Block) -> None:
        """Store a part for each host of a block."""
        lines, seconds = block.lines, block.seconds
        numbers = self._entities.numbers_of(block)
        self.rows += len(lines)
        self.first_line = self.first_line or int(lines[0])
        first, last = seconds.argmin(), seconds.argmax()
        self.earliest = min(self.earliest, Moment(float(seconds[first]), int(lines[first])))
        if seconds[last] > self.latest.seconds:
            self.latest = Moment(float(seconds[last]), int(lines[last]))
        names = [name for name, values in block.fields.items() if not np.isnan(values).all()]
        self._names.update(names)
        table = np.column_stack([lines, seconds, numbers, *(block.fields[n] for n in names)])
        hosts, of_entities = distinct([one.host for one in self._entities.by_number])
        of_rows = of_entities[numbers]
        for number, host in enumerate(hosts):
            if len(own := table[of_rows == number] if len(hosts) > 1 else table):
                part = host, own[:, 1].min(), pickle.dumps((names, own))
                self._db.execute("INSERT INTO parts VALUES (?, ?, ?)", part)

    def _loaded(self, arrays: bytes) -> Rows:
        names, table = pickle.loads(arrays)  # Only this process can write the file.
        values = np.full((len(table), len(self.names)), np.nan)
        values[:, [self.names.index(name) for name in names]] = table[:, 3:]
        numbers = self._final_numbers[table[:, 2].astype(np.int64)]
        return Rows(table[:, 0].astype(np.int64), table[:, 1], numbers, values)
