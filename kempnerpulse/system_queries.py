"""What changes from tick to tick on the host. Nothing here raises."""

from __future__ import annotations

from typing import Any

from .devices import ask


def running_processes(nvml: Any, handle: Any) -> dict[int, float | None] | None:
    """MiB in use by each compute process of an open NVML device, or None if it will not say."""
    for _ in range(2):  # The list can grow between NVML's two calls.
        found = ask(nvml, nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        if found is not None:
            return {
                p.pid: None if p.usedGpuMemory is None else p.usedGpuMemory / 2**20 for p in found
            }
    return None
