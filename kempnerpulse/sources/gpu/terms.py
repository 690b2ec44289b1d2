"""What all readers share, and the sampler needs without the public records."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

from kempnerpulse.core.record_terms import Provenance

# Keys of RawRecord.fields that describe the reading rather than the GPU.
UUID_LABEL = "UUID"  # The board's, also for a MIG instance.
INSTANCE_LABEL = "GPU_I_ID"
WINDOW_KEY = "window_microseconds"
FRESHNESS_KEY = "freshness_microseconds"


class BackendKind(Enum):
    DCGMI = "dcgmi"
    PROMETHEUS = "prometheus"
    REPLAY = "replay"
    NVML_DIRECT = "nvml_direct"


class Sample(NamedTuple):
    """A RawRecord without its source."""

    timestamp: float
    wallclock: float
    entity_id: str
    fields: dict[str, Any]
    error: str | None


class ReaderError(RuntimeError):
    def __init__(self, message: str, remediation: str = "") -> None:
        super().__init__(message)
        self.remediation = remediation


class HostEngineUnavailableError(ReaderError):
    """DCGM's host engine does not answer."""


class DcgmStreamError(ReaderError):
    """`dcgmi dmon` failed, ended or hangs."""


# The window is what to assume when a reading does not state its own.
DEFAULTS = {
    BackendKind.DCGMI: (Provenance.DCGMI, 100_000),
    BackendKind.PROMETHEUS: (Provenance.PROMETHEUS, 30_000_000),
    BackendKind.REPLAY: (Provenance.REPLAY, 100_000),
    BackendKind.NVML_DIRECT: (Provenance.NVML_FALLBACK, 100_000),
}
