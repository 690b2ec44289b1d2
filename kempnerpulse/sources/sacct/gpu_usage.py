"""What accounting's `gres/gpuutil` and `gres/gpumem` say of a run's GPUs.

Slurm polls each task's processes, adds their figures up over the GPUs, and keeps the task's highest
reading. A step's total is the sum of its tasks' highest readings. So both are upper estimates, and
two busy GPUs give a `gpuutil` of 200.
"""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.gpu_models import board_share

from .usage import RowUsage


def gpu_memory_peak_bytes(steps: Sequence[RowUsage]) -> int | None:
    """The GPU memory of the step that held most. Slurm prints 0 where it gathers none."""
    return max((step.gpu_memory_bytes or 0 for step in steps), default=0) or None


def gpu_peak_fraction(
    steps: Sequence[RowUsage], gpus: int, gpu_model: str | None, elapsed_seconds: float | None
) -> float | None:
    """How busy a finished run's GPUs were at most: each step's peak, for as long as it lasted.

    Steps that overlap add up, and a step of unknown length is taken to have lasted the whole run.
    """
    peaks = [(s.gpu_percent, s.elapsed_seconds) for s in steps if s.gpu_percent is not None]
    was_gathered = any(step.gpu_percent or step.gpu_memory_bytes for step in steps)
    is_mig = board_share(gpu_model) < 1  # NVML gives no utilization for a slice.
    if not peaks or not was_gathered or is_mig or any(step.is_silent for step in steps):
        return None
    fraction = 0.0
    for percent, step_seconds in peaks:
        share = 1.0
        if step_seconds is not None and elapsed_seconds:
            share = min(1.0, step_seconds / elapsed_seconds)
        fraction += min(1.0, percent / 100 / gpus) * share
    return min(1.0, fraction)
