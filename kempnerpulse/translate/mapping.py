"""Public: from DCGM's names and units to the canonical ones."""

from kempnerpulse.core.metrics.gpu import typed
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_NAMES, normalise
from kempnerpulse.sources.gpu.nvidia.readings import blank_from

__all__ = ["RAW_NAMES", "blank_from", "normalise", "typed"]
