"""Public: `kpulse calibrate` as a function. docs/calibration.md describes these names."""

from kempnerpulse.admin.calibration.controller import CalibrationError, CalibrationReport, calibrate
from kempnerpulse.admin.calibration.plan import (
    LEVELS,
    MAX_CANDIDATES,
    ORDER,
    SINGLE_CPU,
    Candidate,
    Level,
    LevelName,
    candidates,
    nested,
)
from kempnerpulse.sources.host.topology import AllocationClass, Topology

__all__ = [
    "LEVELS",
    "MAX_CANDIDATES",
    "ORDER",
    "SINGLE_CPU",
    "AllocationClass",
    "CalibrationError",
    "CalibrationReport",
    "Candidate",
    "Level",
    "LevelName",
    "Topology",
    "calibrate",
    "candidates",
    "nested",
]
