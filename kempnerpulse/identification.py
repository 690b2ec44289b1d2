"""What never changes while a job runs: the host, its GPUs and their limits."""

from __future__ import annotations

from .devices import Device, NvmlUnavailable, enumerate_devices, nvml_session


def query_devices() -> list[Device]:
    """Every GPU and MIG instance that this process may open."""
    try:
        with nvml_session() as nvml:
            return list(enumerate_devices(nvml))
    except NvmlUnavailable:
        return []
