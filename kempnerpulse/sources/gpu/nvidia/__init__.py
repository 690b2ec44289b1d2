"""NVIDIA GPUs, read through NVML, `dcgmi` or dcgm-exporter."""
