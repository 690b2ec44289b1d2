"""The canonical record's version, enums and error, which a sampler needs without the record."""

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
        """The mode of a reading that covers this long."""
        return cls.WINDOW if microseconds > LONGEST_POINT_MICROSECONDS else cls.POINT


class Provenance(Enum):
    """Which kind of source led a recording."""

    DCGMI = "dcgmi"
    PROMETHEUS = "prometheus"
    NVML_FALLBACK = "nvml_fallback"  # Everything that NVML led.
    AMDGPU = "amdgpu"  # AMD's driver, through sysfs.
    REPLAY = "replay"  # An imported table or dmon log, or a simulation.


class TranslateError(ValueError):
    """A record breaks a rule of the schema."""
