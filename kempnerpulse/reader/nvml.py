"""Public: the reader of NVML."""

from kempnerpulse.sources.gpu.nvidia.reader import NvmlReader

__all__ = ["NvmlReader"]
