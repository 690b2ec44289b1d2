"""A run's report, as `kpulse report --format json` prints it. Its keys are public."""

from __future__ import annotations

from collections import defaultdict
from os import PathLike, fspath
from typing import Any, cast

from kempnerpulse.core.config import Factors, Settings, Weights
from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import mean, ratio, total
from kempnerpulse.core.slurm_syntax import expand_hostlist
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.prices import (
    JOULES_PER_KWH,
    Bill,
    Component,
    energy_terms,
    factors_for,
)
from kempnerpulse.ledger.run_row import RunRow, bill_for, run_row_of
from kempnerpulse.summary.job import coverage, covered, cpu_use, memory_use
from kempnerpulse.summary.model import Basis, GpuSummary, NodeSummary, Report, Summary

from .findings import judge
from .trends import job_trends, priced, priced_phase

__all__ = ["Report", "build_report", "real_utilization"]

_WEAKEST_FIRST: tuple[Basis, ...] = ("modelled", "apportioned", "measured")


def build_report(
    summary: Summary | None,
    settings: Settings,
    run: RunRow | None = None,
    file: PathLike[str] | None = None,
    live_age_seconds: float | None = None,
) -> Report:
    """From a profile, from the ledger's row for a run that has none, or from both."""
    if run is None:
        assert summary is not None
        run = run_row_of(summary)
    job = _job(summary, run)
    nodes, weights = summary["nodes"] if summary else [], settings.gpu.weights
    gpus: list[Report] = [
        {"node": node["name"], **gpu, "real_utilization": real_utilization(gpu, weights)}
        for node in nodes
        for gpu in node["gpus"]
    ]
    host_coverage, gpu_coverage = coverage(job, nodes) if summary else (None, None)
    bill, grid = bill_for(run, settings), grid_intensity(settings.carbon)
    factors = factors_for(settings, run["partition"], run["gpu_model"])
    kwh, reported = ratio(bill.total_joules, JOULES_PER_KWH), {node["name"] for node in nodes}
    steps, phases = (summary["steps"], summary["phases"]) if summary else ([], [])
    # An imported log has no host samples, and a running job's phases may lack some nodes.
    node_seconds = sum(p["node_seconds"] for p in phases), sum(n["sampled_seconds"] for n in nodes)
    pricing = run, factors, max(node_seconds)
    report = {
        "job": job | {"node_count": len(job["nodes"]) or run["node_count"]},
        "file": file and fspath(file),
        "live": None if live_age_seconds is None else {"age_seconds": live_age_seconds},
        "opted_out": any(node["opted_out"] for node in nodes),
        "profiled": summary is not None,
        "simulated": run["simulated"],
        "missing_nodes": [name for name in job["nodes"] if summary and name not in reported],
        "coverage": {
            "fraction": min((c for c in (host_coverage, gpu_coverage) if c is not None), default=0),
            "host_fraction": host_coverage,
            "gpu_fraction": gpu_coverage,
            "gaps": [{"node": node["name"], **gap} for node in nodes for gap in node["gaps"]],
            "damaged_journal_bytes": sum(node["damaged_journal_bytes"] for node in nodes),
        },
        "cpu": {
            "seconds": run["cpu_seconds"],
            "efficiency": run["cpu_efficiency"],
            "complete": bool(run["complete"] or run["cpu_from_accounting"]),
        },
        "memory": {
            "peak_bytes": run["memory_peak_bytes"],
            "estimated": run["memory_peak_bytes"] is not None
            and memory_use(job, nodes).used is None,
            "limit_bytes": memory_use(job, nodes).available or job["memory_bytes"],
            "efficiency": run["memory_efficiency"],
            "kernel_peak_bytes": total(node["memory_kernel_peak_bytes"] for node in nodes),
            "cache_bytes": total(node["memory_cache_bytes"] for node in nodes),
            "oom_kills": total(node["oom_kills"] for node in nodes),
        },
        "time": {
            "efficiency": ratio(job["elapsed_seconds"], job["time_limit_seconds"])
            if _started(job)
            else None
        },
        "gpu": _all_gpus([gpu for gpu in gpus if not gpu["shared"]], weights),
        "nodes": [_node(job, node) for node in nodes],
        "gpus": gpus,
        "energy": _energy(bill, factors, nodes),
        "carbon": {
            "grams": bill.grams,
            "grams_per_kwh": ratio(bill.grams, kwh)
            if kwh and grid.times
            else grid.mean(run["begins"], run["stops"]),
            "source": grid.source(run["begins"], run["stops"]),
            "embodied_grams": bill.embodied_grams,
        },
        "cost": {"total": bill.cost, "currency": settings.cost.currency},
        "factors": factors._asdict(),
        "trends": job_trends(nodes),
        "step_count": summary["step_count"] if summary else None,
        "steps": [priced(step, *pricing) for step in steps],
        "phases": [priced_phase(phase, *pricing) for phase in phases],
        "sampler": _sampler(job, nodes),
    }
    return report | judge(report, settings)


def _sampler(job: Job, nodes: list[NodeSummary]) -> Report | None:
    """What profiling cost."""
    if not (costs := [node["sampler"] for node in nodes if node["sampler"]]):
        return None
    cpu_seconds = sum(cost["cpu_seconds"] for cost in costs)
    return {
        "cpu_seconds": cpu_seconds,
        "cpu_fraction": ratio(cpu_seconds, (job["cpus"] or 0) * job["elapsed_seconds"]),
        "ticks": sum(cost["ticks"] for cost in costs),
        "missed_ticks": sum(cost["missed_ticks"] for cost in costs),
        "slowed": any(cost["slowed"] for cost in costs),
    }


def _started(job: Job) -> bool:
    return job["start_unix_seconds"] is not None or bool(job["elapsed_seconds"])


def _job(summary: Summary | None, run: RunRow) -> Job:
    job: Any = dict(summary["job"]) if summary else dict.fromkeys(Job.__annotations__)
    if summary is None:
        job |= {"source": "accounting", "nodes": expand_hostlist(run["node_list"] or "")}
    job |= {name: run[name] for name in job if name in run}
    array, _, task = job["id"].partition("_")
    if array.isdecimal() and task.isdecimal() and job["source"] in ("hooks", "accounting"):
        job["array_job_id"], job["array_task_id"] = array, task
    return cast(Job, job)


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


def _node(job: Job, node: NodeSummary) -> Report:
    memory = memory_use(job, [node])
    return {
        "name": node["name"],
        "cpus": node["cpus"],
        "cpuset": node["cpuset"],
        "cpu_seconds": node["cpu_seconds"],
        "cpu_efficiency": cpu_use(job, [node]).efficiency,
        "memory_peak_bytes": memory.used,
        "memory_limit_bytes": memory.available,
        "memory_cache_bytes": node["memory_cache_bytes"],
        "memory_kernel_peak_bytes": node["memory_kernel_peak_bytes"],
        "peak_cores": node["peak_cores"],
        "activity": node["activity"],
        "gpu_executables": node["gpu_executables"],
        "trends": node["trends"],
        "sampler": node["sampler"],
        "coverage_fraction": covered(node["sampled_seconds"], node),
    }


def _energy(bill: Bill, factors: Factors, nodes: list[NodeSummary]) -> Report:
    terms, rapl = energy_terms(factors), [node["rapl_basis"] for node in nodes]
    meters: dict[Component, list[Basis | None]] = {
        "gpu": [gpu["energy_basis"] for node in nodes for gpu in node["gpus"]],
        "cpu": rapl,
        "memory": rapl,
        "base": [],
    }
    energy: Report = {}
    for component, metered_bases in meters.items():
        own = [name for name in bill.joules if terms[name].component == component]
        bases = [
            b for name in own for b in (metered_bases if terms[name].metered else ["modelled"])
        ]
        energy[component] = {
            "joules": total(bill.joules[name] for name in own),
            "basis": next((basis for basis in _WEAKEST_FIRST if basis in bases), None),
        }
    return energy | {"pue": factors.pue, "total_joules": bill.total_joules}
