"""Rules about GPUs that were used, but not well, and about uneven work."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from kempnerpulse.core.maths import median
from kempnerpulse.core.units import duration, percent, size
from kempnerpulse.summary.model import Report

from .case import Case, Finding, Line, Waste, gpu_name
from .needs import GIB

_MIG_MODELS = r"\b(A100|A800|A30|H100|H200|H800|H20|GH200|B200|GB200|B300)\b"
_SLICES = 7
_LEAST_CONTRAST = 0.15
_LEAST_STARVED_FRACTION = 0.1  # Below this the work is on the CPU, and no loader is to blame.
_MANY_STALLS, _LONGEST_STALL_SECONDS = 20, 120
_BUSY_FRACTION, _WORKING_SM_FRACTION, _FP64_FRACTION = 0.6, 0.4, 0.02


def _unbusy_waste(case: Case, seconds: float) -> Waste:
    return case.idle_gpu_waste(
        [(g, max(0, seconds - g["busy_fraction"] * case.seconds)) for g in case.used_gpus]
    )


def data_starved(case: Case) -> Finding | None:
    busy, nodes = case.while_working(case.gpu_mean("busy_fraction")), case.used_nodes
    loads = [node["cpu_efficiency"] for node in nodes]
    if (
        not nodes
        or None in loads
        or not case.may_be_learning
        or not _LEAST_STARVED_FRACTION <= busy < case.limits.starved_gpu_fraction
    ):
        return None
    activities = [gpu["activity"] for gpu in case.used_gpus]
    stalls, lines = min(activity["pauses"] for activity in activities), []
    if (load := sum(loads) / len(loads)) >= case.limits.full_cpu_fraction:
        sign = f"while the CPUs were {percent(load)} busy"
        action = "Ask for more CPUs and give them to the data loader (num_workers)."
        if (tasks := case.job["tasks"]) and case.job["cpus"]:
            now = max(1, case.job["cpus"] // tasks)
            lines = [
                Line(f"--cpus-per-task={2 * now}", f"was {now}; if the nodes have them", False)
            ]
    elif stalls >= _MANY_STALLS and all(
        a["longest_pause_seconds"] <= _LONGEST_STALL_SECONDS for a in activities
    ):
        sign = f"and stalled {stalls:,} times with CPUs to spare"
        action = "Raise the loader's workers and prefetch, and read the data from local disk."
    else:
        return None
    return Finding(
        "data-starved",
        "The GPUs waited for data",
        f"The GPUs were busy {percent(busy)} of the time {sign}.",
        action,
        _unbusy_waste(case, case.working_seconds),
        lines,
        ("mostly-idle-gpu", "fits-mig", "low-sm-activity", "no-tensor-cores"),
    )


def fits_mig(case: Case) -> Finding | None:
    if len(case.report["gpus"]) != 1 or not case.used_gpus:
        return None
    (gpu,), needs, limits = case.used_gpus, case.needs, case.limits
    busy = max(case.while_working(gpu["busy_fraction"]), needs.gpu_busy_fraction or 0)
    # Bursts at full load would each take seven times as long on a slice.
    steady = gpu["activity"]["active_seconds"] >= case.working_seconds / 2
    whole = gpu["mig_instance"] is None and re.search(_MIG_MODELS, gpu["model"])
    small = (
        gpu["memory_peak_bytes"] and (needs.gpu_memory_bytes or 0) <= limits.mig_memory_gib * GIB
    )
    if not (whole and steady and small and busy < limits.mig_busy_fraction):
        return None
    return Finding(
        "fits-mig",
        "The job would fit a MIG slice",
        f"Its GPU was busy {percent(gpu['busy_fraction'])} of the time, and held at most "
        f"{size(gpu['memory_peak_bytes'])}.",
        "Ask for a slice instead of a whole GPU; `sinfo -o %G` lists the types.",
        case.waste(case.seconds * (_SLICES - 1) / _SLICES),
        hides=("mostly-idle-gpu", "low-sm-activity", "no-tensor-cores", "excess-time"),
    )


def mostly_idle(case: Case) -> Finding | None:
    busy = case.gpu_mean("busy_fraction")
    if busy is None or case.while_working(busy) >= case.limits.low_gpu_fraction:
        return None
    subject = "The GPU was" if len(case.used_gpus) == 1 else "The GPUs were"
    return Finding(
        "mostly-idle-gpu",
        f"{subject} mostly idle",
        f"Kernels ran for {percent(busy)} of {duration(case.seconds)}.",
        "Move the work that needs no GPU to a CPU job, and batch what is left.",
        _unbusy_waste(case, case.seconds),
        hides=("idle-start", "idle-tail"),
    )


def low_sm(case: Case) -> Finding | None:
    busy, sm = case.gpu_mean("busy_fraction"), case.gpu_mean("sm_fraction")
    if not busy or sm is None or case.while_working(busy) < _BUSY_FRACTION:
        return None
    if sm / busy >= case.limits.low_sm_fraction:
        return None
    return Finding(
        "low-sm-activity",
        "Busy, but with most of the GPU unused",
        f"Kernels ran {percent(busy)} of the time, yet kept only "
        f"{percent(sm / busy)} of the SMs active.",
        "Give each kernel more work: raise the batch or problem size, or use CUDA graphs.",
        case.waste((busy - sm) * case.seconds * len(case.used_gpus)),
    )


def no_tensor_cores(case: Case) -> Finding | None:
    sm, tensor = case.gpu_mean("sm_fraction"), case.gpu_mean("tensor_fraction")
    if tensor is None or tensor >= case.limits.low_tensor_fraction:
        return None
    # Simulations rightly do without them. What runs in Python, and not in FP64, is mostly learning.
    double = (case.gpu_mean("fp64_fraction") or 0) >= _FP64_FRACTION
    if case.while_working(sm) < _WORKING_SM_FRACTION or double or not case.may_be_learning:
        return None
    return Finding(
        "no-tensor-cores",
        "The tensor cores were not used",
        f"The SMs were active {percent(sm)} of the time, and the tensor cores {percent(tensor)}.",
        "If this is deep learning, turn on mixed precision (bf16) or TF32.",
        case.waste(),
    )


def _loads(case: Case) -> tuple[str, list[tuple[Report, float]]]:
    """A GPU that waits in a collective is busy too, so SM activity is the better witness."""
    key = "busy_fraction" if case.gpu_mean("sm_fraction") is None else "sm_fraction"
    kind = "SM activity" if key == "sm_fraction" else "busy time"
    return kind, [(gpu, gpu[key]) for gpu in case.used_gpus]


def _straggler(case: Case, kind: str, loads: Mapping[str, float]) -> tuple[str, str] | None:
    """Evidence and action, about the one that lies furthest from the rest."""
    most, least = max(loads.values(), default=0), min(loads.values(), default=0)
    if most - least < max(_LEAST_CONTRAST, case.limits.imbalance_fraction * most):
        return None
    middle = median(loads.values())
    name = max(loads, key=lambda name: (round(abs(loads[name] - middle), 6), loads[name]))
    rest = median(load for other, load in loads.items() if other != name)
    contrast = f"{kind} {percent(loads[name])}, against {percent(rest)} elsewhere"
    evidence = f"The straggler is {name}: {contrast}."
    if loads[name] > rest:
        return evidence, f"The others wait for {name}: split the work evenly."
    return evidence, f"Check the share of work, the input and the CPU binding of {name}."


def gpu_imbalance(case: Case) -> Finding | None:
    (kind, loads), many = _loads(case), len(case.job["nodes"]) > 1
    named = {f"GPU {gpu_name(gpu, many)}": load for gpu, load in loads}
    if not (found := _straggler(case, kind, named)):
        return None
    return Finding(
        "gpu-imbalance",
        "The GPUs had uneven work",
        *found,
        _shortfall(case),
        hides=_UNEVEN_SYMPTOMS,
    )


_UNEVEN_SYMPTOMS = "data-starved", "low-cpu", "low-sm-activity"


def _shortfall(case: Case) -> Waste:
    """Against all working as hard as the busiest."""
    if case.has_gpus:
        loads = [load for _, load in _loads(case)[1]]
        return case.waste((max(loads) * len(loads) - sum(loads)) * case.seconds)
    most = max(node["cpu_efficiency"] for node in case.used_nodes)
    cores = sum((most - n["cpu_efficiency"]) * (n["cpus"] or 0) for n in case.used_nodes)
    return case.waste(core_seconds=cores * case.seconds or None)


def node_imbalance(case: Case) -> Finding | None:
    kind, loads = _loads(case)
    by_node = defaultdict(list)
    for gpu, load in loads:
        by_node[gpu["node"]].append(load)
    means = {node: sum(values) / len(values) for node, values in by_node.items()}
    if not case.has_gpus:
        kind, means = "CPU use", {n["name"]: n["cpu_efficiency"] for n in case.used_nodes}
    if None in means.values() or not (found := _straggler(case, kind, means)):
        return None
    hides = "gpu-imbalance", *_UNEVEN_SYMPTOMS
    return Finding(
        "node-imbalance", "The nodes had uneven work", *found, _shortfall(case), hides=hides
    )
