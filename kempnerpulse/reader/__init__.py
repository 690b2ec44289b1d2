"""Sources of GPU readings. Each gives `RawRecord`s in DCGM's vocabulary and units."""

from .base import (
    Backend,
    BackendCaps,
    BackendKind,
    DcgmStreamError,
    HostEngineUnavailableError,
    RawRecord,
    ReaderConfig,
    ReaderError,
)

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
