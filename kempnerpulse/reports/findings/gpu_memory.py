"""The rule about GPU memory that ran full.

A full GPU alone is no fault. JAX, TensorFlow and vLLM take most of it at once, and PyTorch keeps
what it has freed. So the rule looks at how the memory came to be full.
"""

from __future__ import annotations

from itertools import accumulate, pairwise

from kempnerpulse.core.gpu_models import named_memory_bytes
from kempnerpulse.core.maths import ratio
from kempnerpulse.core.units import size
from kempnerpulse.reports.model import GpuReport

from .case import Case, Finding

_SETTLING_FRACTION = 0.25  # Of the run. An allocator's cache fills in this time.
_LEAST_CLIMB_FRACTION = 0.1  # These two are shares of the GPU's memory.
_LEAST_STEADY_CLIMB_FRACTION = 0.02
_LEAST_STAGES = 4


def memory_size_bytes(gpu: GpuReport) -> float | None:
    """The size of a GPU's memory: as it was read, or else as the model's name gives it."""
    return gpu["memory_total_bytes"] or named_memory_bytes(gpu["model"])


def gpu_memory_full(case: Case) -> Finding | None:
    """Find GPUs whose memory kept growing until it was full, or filled up as the job failed."""
    full = [(gpu.report, how) for gpu in case.gpus if (how := _how_it_filled(case, gpu.report))]
    if not full:
        return None
    gpu, how = max(full, key=lambda one: one[0]["memory_peak_bytes"] or 0)
    evidence = (
        f"The memory of {case.gpu_names([gpu])} {how} {size(gpu['memory_peak_bytes'])} of "
        f"{size(memory_size_bytes(gpu))}."
    )
    if others := [other for other, _ in full if other is not gpu]:
        evidence += f" {case.gpu_names(others)} filled up too."
    if case.job["state"] == "FAILED":
        action = "Look for an out-of-memory error in the log; if so, hold less on the GPU at once."
    else:
        action = (
            "Look for what the program keeps on the GPU from step to step, such as losses that "
            "were not detached. An allocator's own cache is harmless."
        )
    return Finding("GPU memory ran full", evidence, action, case.waste())


def is_full(case: Case, gpu: GpuReport) -> bool:
    """True if the GPU's peak came close to the size of its memory."""
    used_fraction = ratio(gpu["memory_peak_bytes"], memory_size_bytes(gpu))
    return used_fraction is not None and used_fraction >= case.limits.full_gpu_memory_fraction


def settled_peaks_bytes(gpu: GpuReport) -> list[int]:
    """For each stage once the job had settled, the highest reading since then.

    The list is empty if too few stages are known, as in an older summary.
    """
    stages = gpu["memory_stage_peaks_bytes"]
    settled = stages[max(0, round(_SETTLING_FRACTION * len(stages)) - 1) :]
    peaks = list(accumulate((peak for peak in settled if peak is not None), max))
    return peaks if len(peaks) >= _LEAST_STAGES else []


def _how_it_filled(case: Case, gpu: GpuReport) -> str | None:
    """The words that lead up to the GPU's peak, or None if it was not full, or harmlessly so."""
    size_bytes = memory_size_bytes(gpu)
    if not size_bytes or not is_full(case, gpu):
        return None
    failed = case.job["state"] == "FAILED"
    peaks = settled_peaks_bytes(gpu)
    if not peaks:
        return "reached" if failed else None
    if peaks[-1] < case.limits.full_gpu_memory_fraction * size_bytes:
        return None  # It was full only while the job started.
    if _kept_climbing(peaks, size_bytes):
        return "kept climbing, up to"
    if failed and peaks[-1] - peaks[-3] >= _LEAST_STEADY_CLIMB_FRACTION * size_bytes:
        return "rose, shortly before the job failed, to"
    return None


def _kept_climbing(peaks: list[int], size_bytes: float) -> bool:
    """True if the peaks rose far in several steps, or a little in every stage."""
    rises = [after - before for before, after in pairwise(peaks)]
    climb = sum(rises)
    if climb >= _LEAST_CLIMB_FRACTION * size_bytes and max(rises) < climb / 2:
        return True
    is_steady = min(rises) >= climb / len(rises) / 2
    return is_steady and climb >= _LEAST_STEADY_CLIMB_FRACTION * size_bytes
