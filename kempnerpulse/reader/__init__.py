"""Sources of GPU readings. Each gives `RawRecord`s in DCGM's vocabulary and units."""

from typing import TYPE_CHECKING

from ..lazy import on_demand
from .terms import BackendKind, DcgmStreamError, HostEngineUnavailableError, ReaderError

if TYPE_CHECKING:
    from .base import Backend, BackendCaps, RawRecord, ReaderConfig
else:
    __getattr__ = on_demand(
        __name__, {".base": ["Backend", "BackendCaps", "RawRecord", "ReaderConfig"]}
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
