"""One source of GPU readings, as the sampler follows it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from kempnerpulse.sampler.gaps import Gaps
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.nvidia.dcgm_rows import RowTranslator
from kempnerpulse.sources.gpu.nvidia.nvml import NvmlProbes
from kempnerpulse.sources.gpu.terms import (
    DEFAULTS,
    FRESHNESS_KEY,
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    BackendKind,
    Sample,
)

if TYPE_CHECKING:  # Dataclasses would cost every sampler over a mebibyte.
    from kempnerpulse.sources.gpu.backend import Backend, RawRecord, ReaderConfig

Rows = list[list[float] | None]  # Per device: the stored fields, window and freshness.


class Source(NamedTuple):
    name: str
    kind: BackendKind
    poll_seconds: float
    open: Callable[[], AbstractContextManager[NvmlProbes | Backend]]

    @classmethod
    def of(cls, name: str, reader: Backend, config: ReaderConfig) -> Source:
        @contextmanager
        def opened() -> Iterator[Backend]:
            with closing(reader):
                reader.open(config)
                yield reader

        return cls(name, config.backend, config.poll_seconds, opened)


class Feed:
    """One source, and the last thing it said."""

    def __init__(self, source: Source, journal: Journal, devices: Sequence[Device]) -> None:
        self.source = source
        self.provenance, self._window_microseconds = DEFAULTS[source.kind]
        self._translator = RowTranslator()
        self.gaps = Gaps(journal, source.name)
        self.requested = threading.Lock()  # Released to ask; an Event costs a tenth of a tick.
        self.requested.acquire()
        self.rows: Rows = [None] * len(devices)
        self.read_at = time.monotonic()
        self.supplied: set[int] = set()
        self.finished = False
        self.answered = threading.Event()
        self._keys = [(d.board_uuid, d.board and str(d.gpu_instance)) for d in devices]

    def accept(self, records: Sequence[Sample | RawRecord]) -> None:
        found: dict[object, list[float]] = {}
        cause, default_window = None, self._window_microseconds
        for record in records:
            get = record.fields.get
            if (key := (get(UUID_LABEL), get(INSTANCE_LABEL))) in self._keys:
                row = found[key] = self._translator.values(record)
                row += float(get(WINDOW_KEY, default_window) or 0), float(get(FRESHNESS_KEY) or 0)
                cause = cause or record.error
        rows = list(map(found.get, self._keys))
        self.rows, self.read_at = rows, time.monotonic()
        if cause or None in rows:
            self.gaps.failed(cause or "no reading of a GPU")
        else:
            self.gaps.succeeded()
