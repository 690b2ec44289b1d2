"""Public: sources of GPU readings. Each gives `RawRecord`s in DCGM's vocabulary and units."""

from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.errors import DcgmStreamError, HostEngineUnavailableError, ReaderError
from kempnerpulse.sources.gpu.terms import BackendKind

__all__ = [
    "Backend",
    "BackendCaps",
    "BackendKind",
    "DcgmStreamError",
    "HostEngineUnavailableError",
    "RawRecord",
    "ReaderConfig",
    "ReaderError",
]
