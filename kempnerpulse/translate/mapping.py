"""Public: from DCGM's names and units to the canonical ones."""

from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_NAMES, blank_from, normalise, typed

__all__ = ["RAW_NAMES", "blank_from", "normalise", "typed"]
