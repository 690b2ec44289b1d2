"""Public: the reader of a live `dcgmi dmon`."""

from kempnerpulse.sources.gpu.nvidia.dcgmi import DcgmiReader

__all__ = ["DcgmiReader"]
