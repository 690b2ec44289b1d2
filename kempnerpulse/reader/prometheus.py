"""Public: the reader of dcgm-exporter."""

from kempnerpulse.sources.gpu.nvidia.exporter import PrometheusReader

__all__ = ["PrometheusReader"]
