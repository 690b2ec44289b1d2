"""A run's report, as `kpulse report --format json` prints it. Its keys are public."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..config import Settings, Weights
from .job import coverage, cpu_use, is_simulated, mean, memory_use, ratio, total
from .model import Basis, GpuSummary, NodeSummary, Summary
from .prices import JOULES_PER_KWH, Component, energy_terms, grid_intensity

Report = dict[str, Any]

_WEAKEST_FIRST: tuple[Basis, ...] = ("modelled", "apportioned", "measured")


def build_report(summary: Summary, settings: Settings) -> Report:
    job, nodes = summary["job"], summary["nodes"]
    cpu, memory = cpu_use(job, nodes), memory_use(job, nodes)
    weights = settings.gpu.weights
    gpus: list[Report] = [
        {"node": node["name"], **gpu, "real_utilization": real_utilization(gpu, weights)}
        for node in nodes
        for gpu in node["gpus"]
    ]
    host_coverage, gpu_coverage = coverage(job, nodes)
    energy, intensity = _energy(summary, settings), grid_intensity(settings.carbon)
    kwh = ratio(energy["total_joules"], JOULES_PER_KWH)
    reported = {node["name"] for node in nodes}
    return {
        "job": job,
        "simulated": is_simulated(nodes),
        "missing_nodes": [name for name in job["nodes"] if name not in reported],
        "coverage": {
            "fraction": min((c for c in (host_coverage, gpu_coverage) if c is not None), default=0),
            "host_fraction": host_coverage,
            "gpu_fraction": gpu_coverage,
            "gaps": [{"node": node["name"], **gap} for node in nodes for gap in node["gaps"]],
            "damaged_journal_bytes": sum(node["damaged_journal_bytes"] for node in nodes),
        },
        "cpu": {
            "seconds": cpu.used,
            "efficiency": cpu.efficiency,
            "complete": len(nodes) == len(job["nodes"]) and all(n["complete"] for n in nodes),
        },
        "memory": {
            "peak_bytes": memory.used,
            "limit_bytes": memory.available or job["memory_bytes"],
            "efficiency": memory.efficiency,
            "kernel_peak_bytes": total(node["memory_kernel_peak_bytes"] for node in nodes),
            "cache_bytes": total(node["memory_cache_bytes"] for node in nodes),
            "oom_kills": total(node["oom_kills"] for node in nodes),
        },
        "time": {"efficiency": ratio(job["elapsed_seconds"], job["time_limit_seconds"])},
        "gpu": _all_gpus([gpu for gpu in gpus if not gpu["shared"]], weights),
        "nodes": [_node(summary, node) for node in nodes],
        "gpus": gpus,
        "energy": energy,
        "carbon": {
            "grams": None if kwh is None else kwh * intensity.grams_per_kwh,
            "grams_per_kwh": intensity.grams_per_kwh,
            "source": intensity.source,
        },
        "findings": [],
    }


def real_utilization(gpu: GpuSummary, weights: Weights) -> float | None:
    """Unknown where an input is: scoring it as 0 would call a busy GPU idle."""
    engine = gpu["busy_fraction"] if gpu["engine_fraction"] is None else gpu["engine_fraction"]
    inputs = gpu["sm_fraction"], gpu["tensor_fraction"], gpu["dram_fraction"], engine
    if any(value is None and weight for value, weight in zip(inputs, weights, strict=True)):
        return None
    return min(
        1.0, sum((value or 0) * weight for value, weight in zip(inputs, weights, strict=True))
    )


def _all_gpus(gpus: list[Report], weights: Weights) -> Report:
    classes: defaultdict[str, float] = defaultdict(float)
    for gpu in gpus:
        for label, share in gpu["workload_classes"].items():
            classes[label] += share / len(gpus)
    means = ("busy_fraction", "sm_fraction", "tensor_fraction", "dram_fraction", "real_utilization")
    return {key: mean(gpu[key] for gpu in gpus) for key in means} | {
        "weights": dict(zip(("sm", "tensor", "dram", "engine"), weights, strict=True)),
        "workload_classes": dict(sorted(classes.items(), key=lambda item: -item[1])),
    }


def _node(summary: Summary, node: NodeSummary) -> Report:
    memory = memory_use(summary["job"], [node])
    return {
        "name": node["name"],
        "cpus": node["cpus"],
        "cpuset": node["cpuset"],
        "cpu_seconds": node["cpu_seconds"],
        "cpu_efficiency": cpu_use(summary["job"], [node]).efficiency,
        "memory_peak_bytes": memory.used,
        "memory_limit_bytes": memory.available,
        "memory_cache_bytes": node["memory_cache_bytes"],
        "coverage_fraction": min(1.0, ratio(node["sampled_seconds"], node["held_seconds"]) or 0.0),
    }


def _energy(summary: Summary, settings: Settings) -> Report:
    amounts, nodes = summary["hourly"]["amounts"], summary["nodes"]
    terms = {q: term for q, term in energy_terms(settings.energy).items() if q in amounts}
    rapl = [node["rapl_basis"] for node in nodes]
    meters: dict[Component, list[Basis | None]] = {
        "gpu": [gpu["energy_basis"] for node in nodes for gpu in node["gpus"]],
        "cpu": rapl,
        "memory": rapl,
        "base": [],
    }
    energy: Report = {}
    for component, metered_bases in meters.items():
        own = {q: term for q, term in terms.items() if term.component == component}
        bases = [b for t in own.values() for b in (metered_bases if t.metered else ["modelled"])]
        energy[component] = {
            "joules": total(sum(amounts[q]) * term.joules_per_unit for q, term in own.items()),
            "basis": next((basis for basis in _WEAKEST_FIRST if basis in bases), None),
        }
    joules = total(part["joules"] for part in energy.values())
    pue = settings.energy.pue
    return energy | {"pue": pue, "total_joules": None if joules is None else joules * pue}
