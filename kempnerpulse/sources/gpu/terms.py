"""The small parts of a raw record, which a sampler needs without loading the public classes."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from kempnerpulse.core.record_terms import Provenance

# Keys of RawRecord.fields that describe the reading rather than the GPU.
UUID_LABEL = "UUID"  # The board's, also for a MIG instance.
INSTANCE_LABEL = "GPU_I_ID"
WINDOW_KEY = "window_microseconds"
FRESHNESS_KEY = "freshness_microseconds"


class BackendKind(Enum):
    """Which of the public readers a record comes from."""

    DCGMI = "dcgmi"
    PROMETHEUS = "prometheus"
    REPLAY = "replay"
    NVML_DIRECT = "nvml_direct"


class Sample(NamedTuple):
    """A `RawRecord` that does not name its source, and needs no dataclass."""

    timestamp: float
    wallclock: float
    entity_id: str
    fields: Mapping[str, float | str | None]
    error: str | None


class BackendDefaults(NamedTuple):
    """What holds for a backend's records unless they say otherwise."""

    provenance: Provenance
    window_microseconds: int


DEFAULTS = {
    BackendKind.DCGMI: BackendDefaults(Provenance.DCGMI, 100_000),
    BackendKind.PROMETHEUS: BackendDefaults(Provenance.PROMETHEUS, 30_000_000),
    BackendKind.REPLAY: BackendDefaults(Provenance.REPLAY, 100_000),
    BackendKind.NVML_DIRECT: BackendDefaults(Provenance.NVML_FALLBACK, 100_000),
}
