"""Rules about GPUs that were used, but not well."""

from __future__ import annotations

import re

from kempnerpulse.core.units import duration, percent, size
from kempnerpulse.reports.finding_model import Waste

from .case import GIB, Case, Finding

_MIG_MODELS = r"\b(A100|A800|A30|H100|H200|H800|H20|GH200|B200|GB200|B300)\b"
_MIG_SLICES = 7
_BUSY_FRACTION = 0.6
_WORKING_SM_FRACTION = 0.4
_FP64_FRACTION = 0.02


def fits_mig(case: Case) -> Finding | None:
    """Find a job whose one GPU did so little, and held so little, that a MIG slice would do."""
    if len(case.report["gpus"]) != 1 or not case.used_gpus:
        return None
    (gpu,) = case.used_gpus
    peak_bytes = gpu.report["memory_peak_bytes"]
    busy = max(case.while_working(gpu.busy_fraction), case.needs.gpu_busy_fraction or 0)
    # Bursts at full load would each take seven times as long on a slice.
    steady = gpu.activity["active_seconds"] >= case.working_seconds / 2
    divisible = gpu.report["mig_instance"] is None and re.search(_MIG_MODELS, gpu.report["model"])
    small = peak_bytes and (case.needs.gpu_memory_bytes or 0) <= case.limits.mig_memory_gib * GIB
    if not (divisible and steady and small and busy < case.limits.mig_busy_fraction):
        return None
    action = "Ask for a slice instead of a whole GPU; `sinfo -o %G` lists the types."
    if not case.is_slurm_job:
        action = "Run it on a slice, or run several such programs on the GPU at once."
    return Finding(
        "The job would fit a MIG slice",
        f"Its GPU was busy {percent(gpu.busy_fraction)} of the time, and held at most "
        f"{size(peak_bytes)}.",
        action,
        case.waste(gpu_seconds=case.seconds * (_MIG_SLICES - 1) / _MIG_SLICES),
    )


def mostly_idle(case: Case) -> Finding | None:
    """Find GPUs that ran kernels for only a small part of the time."""
    busy = case.gpu_mean("busy_fraction")
    if busy is None or case.while_working(busy) >= case.limits.low_gpu_fraction:
        return None
    subject = "The GPU was" if len(case.used_gpus) == 1 else "The GPUs were"
    action = "Move the work that needs no GPU to a CPU job, and batch what is left."
    if not case.is_slurm_job:
        action = "Speed up the work between the kernels, or do it while they run."
    return Finding(
        f"{subject} mostly idle",
        f"Kernels ran for {percent(busy)} of {duration(case.seconds)}.",
        action,
        waste_while_not_busy(case, case.seconds),
    )


def low_gpu(case: Case) -> Finding | None:
    """Find GPUs that waited for much of the time from their first work to their last."""
    busy = case.gpu_mean("busy_fraction")
    if busy is None or not case.main_activities:
        return None
    # Even a short start-up is left out here, since in a short run it would halve the mean.
    idle_seconds = (
        min(one["idle_start_seconds"] for one in case.main_activities)
        + min(one["idle_tail_seconds"] for one in case.main_activities)
        + case.common_pause_seconds
    )
    seconds = case.seconds - idle_seconds
    if not case.is_long(seconds, case.limits.idle_seconds / 2):
        return None
    busy *= case.seconds / seconds
    if round(busy, 2) >= case.limits.underused_gpu_fraction:
        return None
    action = "Profile a few steps to see what the GPU waits for: input, Python or synchronisation."
    if not case.may_be_machine_learning:
        action = "Profile a few steps to see what the GPU waits for: the CPUs, copies or files."
    return Finding(
        "Low GPU use",
        f"Kernels ran for {percent(busy)} of the {duration(seconds)} in which the job worked.",
        action,
        waste_while_not_busy(case, seconds),
    )


def low_sm(case: Case) -> Finding | None:
    """Find busy GPUs whose kernels were too small to fill them."""
    busy = case.gpu_mean("busy_fraction")
    sm = case.gpu_mean("sm_fraction")
    if not busy or sm is None or case.while_working(busy) < _BUSY_FRACTION:
        return None
    if sm / busy >= case.limits.low_sm_fraction:
        return None
    return Finding(
        "Busy, but with most of the GPU unused",
        f"Kernels ran {percent(busy)} of the time, yet kept only "
        f"{percent(sm / busy)} of the SMs active.",
        "Give each kernel more work: raise the batch or problem size, or use CUDA graphs.",
        case.waste(gpu_seconds=(busy - sm) * case.seconds * len(case.used_gpus)),
    )


def no_tensor_cores(case: Case) -> Finding | None:
    """Find what looks like deep learning, and left the tensor cores unused.

    Simulations rightly do without them, so work in FP64 or outside Python is left alone.
    """
    sm = case.gpu_mean("sm_fraction")
    tensor = case.gpu_mean("tensor_fraction")
    if tensor is None or tensor >= case.limits.low_tensor_fraction:
        return None
    uses_fp64 = (case.gpu_mean("fp64_fraction") or 0) >= _FP64_FRACTION
    works_hard = case.while_working(sm) >= _WORKING_SM_FRACTION
    if uses_fp64 or not works_hard or not case.may_be_machine_learning:
        return None
    return Finding(
        "The tensor cores were not used",
        f"The SMs were active {percent(sm)} of the time, and the tensor cores {percent(tensor)}.",
        "If this is deep learning, turn on mixed precision (bf16) or TF32.",
        case.waste(),
    )


def waste_while_not_busy(case: Case, seconds: float) -> Waste:
    """The part of `seconds` in which each used GPU ran no kernel."""
    return case.idle_gpu_waste(
        [(gpu, max(0, seconds - gpu.busy_fraction * case.seconds)) for gpu in case.used_gpus]
    )
