"""One source of GPU readings, as the sampler follows it."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from ..devices import Device
from ..reader.base import (
    FRESHNESS_KEY,
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    Backend,
    RawRecord,
    ReaderConfig,
)
from ..translate import make_translator
from .gaps import Gaps
from .journal import Journal

Rows = list[list[float] | None]  # Per device: the stored fields, window and freshness.


class Source(NamedTuple):
    name: str
    reader: Backend
    config: ReaderConfig


class Feed:
    """One source, and the last thing it said."""

    def __init__(self, source: Source, journal: Journal, devices: Sequence[Device]) -> None:
        self.source = source
        self.translator = make_translator(source.config.backend)
        self.gaps = Gaps(journal, source.name)
        self.requested = threading.Lock()  # Released to ask; an Event costs a tenth of a tick.
        self.requested.acquire()
        self.rows: Rows = [None] * len(devices)
        self.read_at = time.monotonic()
        self.supplied: set[int] = set()
        self.finished = False
        self.answered = threading.Event()
        self._keys = [(d.board_uuid, d.board and str(d.gpu_instance)) for d in devices]

    def accept(self, records: list[RawRecord]) -> None:
        found: dict[object, list[float]] = {}
        cause, default_window = None, self.translator.ctx.window_microseconds
        for record in records:
            get = record.fields.get
            if (key := (get(UUID_LABEL), get(INSTANCE_LABEL))) in self._keys:
                row = found[key] = self.translator.values(record)
                row += float(get(WINDOW_KEY, default_window) or 0), float(get(FRESHNESS_KEY) or 0)
                cause = cause or record.error
        rows = list(map(found.get, self._keys))
        self.rows, self.read_at = rows, time.monotonic()
        if cause or None in rows:
            self.gaps.failed(cause or "no reading of a GPU")
        else:
            self.gaps.succeeded()
