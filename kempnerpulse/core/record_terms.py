"""The schema's small parts, which the sampler needs without the record itself."""

from __future__ import annotations

from enum import Enum

SCHEMA_VERSION = 1
LONGEST_POINT_MICROSECONDS = 200_000


class AggregationMode(Enum):
    """Whether values are of one moment, or means over the record's window."""

    POINT = "point"
    WINDOW = "window"

    @classmethod
    def for_window(cls, microseconds: float) -> AggregationMode:
        return cls.WINDOW if microseconds > LONGEST_POINT_MICROSECONDS else cls.POINT


class Provenance(Enum):
    DCGMI = "dcgmi"
    PROMETHEUS = "prometheus"
    NVML_FALLBACK = "nvml_fallback"
    REPLAY = "replay"


class TranslateError(ValueError):
    """A record breaks a rule of the schema."""
