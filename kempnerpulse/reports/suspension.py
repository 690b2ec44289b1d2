"""A GPU's figures without the time in which its job was suspended."""

from __future__ import annotations

from typing import Final

from kempnerpulse.summary.gpu_model import GpuSummary

_ACTIVITIES: Final = (
    "busy_fraction",
    "sm_fraction",
    "tensor_fraction",
    "dram_fraction",
    "fp64_fraction",
    "engine_fraction",
    "tensor_flops_fraction",
)


def while_running(gpu: GpuSummary, factor: float) -> GpuSummary:
    """The GPU with its activities as shares of the time that the job ran.

    `factor` is the run's `suspension_factor`. A suspended job's GPUs are taken to have been idle,
    which does not hold for one that other jobs share.
    """
    if factor == 1 or gpu["shared"]:
        return gpu
    running = gpu.copy()
    for name in _ACTIVITIES:
        fraction = gpu[name]
        running[name] = fraction and min(1.0, fraction * factor)
    running["workload_classes"] = _classes(gpu["workload_classes"], 1 - 1 / factor)
    return running


def _classes(shares: dict[str, float], suspended_fraction: float) -> dict[str, float]:
    """The classes' shares, largest first, once the suspension is taken out of the idle time."""
    kept = shares | {"idle": max(0.0, shares.get("idle", 0) - suspended_fraction)}
    whole = sum(kept.values())
    largest_first = sorted(kept.items(), key=lambda item: -item[1])
    return {label: share / whole for label, share in largest_first if share > 1e-9}
