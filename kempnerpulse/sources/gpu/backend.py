"""The protocol that every reader follows."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .terms import BackendKind


@dataclass(frozen=True)
class RawRecord:
    """One entity's reading as its source gave it. A missing value is None or absent."""

    timestamp: float
    wallclock: float
    entity_id: str
    fields: Mapping[str, float | str | None]
    source: str
    source_version: str
    error: str | None = None


@dataclass(frozen=True)
class ReaderConfig:
    backend: BackendKind = BackendKind.DCGMI
    poll_seconds: float = 0.1
    source: str = "http://localhost:9400/metrics"
    gpu_ids: tuple[str, ...] | None = None
    all_gpus: bool = False
    timeout: float = 5.0


class BackendCaps(NamedTuple):
    kind: BackendKind
    fields: frozenset[str]


class Backend(Protocol):
    config: ReaderConfig

    @property
    def caps(self) -> BackendCaps: ...

    def open(self, config: ReaderConfig) -> None: ...

    def read(self) -> list[RawRecord]:
        """One tick: a record for each entity."""

    def close(self) -> None: ...

    def stream(self) -> Iterator[RawRecord]:
        while True:
            began = time.monotonic()
            yield from self.read()
            time.sleep(max(0.0, began + self.config.poll_seconds - time.monotonic()))
