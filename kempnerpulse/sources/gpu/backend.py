"""The public readers' protocol and records. The sampler's own are in `vendor.py`."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .terms import BackendKind


@dataclass(frozen=True)
class RawRecord:
    """One entity's reading, in DCGM's names and units. A missing value is None or absent."""

    timestamp: float  # Monotonic seconds.
    wallclock: float  # Unix seconds.
    entity_id: str
    fields: Mapping[str, float | str | None]
    source: str
    source_version: str
    error: str | None = None


@dataclass(frozen=True)
class ReaderConfig:
    """What a reader is to read, and how often."""

    backend: BackendKind = BackendKind.DCGMI
    poll_seconds: float = 0.1
    source: str = "http://localhost:9400/metrics"  # The exporter's URL, or the log to replay.
    gpu_ids: tuple[str, ...] | None = None
    all_gpus: bool = False  # Overrules `gpu_ids`.
    timeout: float = 5.0  # Seconds.


class BackendCaps(NamedTuple):
    """A reader's kind, and the names of the fields that it has given so far."""

    kind: BackendKind
    fields: frozenset[str]


class Backend(Protocol):
    """A public reader: open it, read it tick by tick, and close it."""

    config: ReaderConfig

    @property
    def caps(self) -> BackendCaps:
        """What this reader is, and what it has given."""

    def open(self, config: ReaderConfig) -> None:
        """Get ready to read. It raises ReaderError if the source cannot be had."""

    def read(self) -> list[RawRecord]:
        """One tick: a record for each entity."""

    def close(self) -> None:
        """Let go of the source."""

    def stream(self) -> Iterator[RawRecord]:
        """Every record from now on, a tick each `poll_seconds`."""
        while True:
            began = time.monotonic()
            yield from self.read()
            time.sleep(max(0.0, began + self.config.poll_seconds - time.monotonic()))
