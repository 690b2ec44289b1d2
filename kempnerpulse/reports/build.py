"""Building a run's report from its summary, its row in the ledger, or both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from os import PathLike, fspath
from typing import cast

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store, store_at
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import ratio, total
from kempnerpulse.core.setting_kinds import Weights
from kempnerpulse.ledger.node_gpus import NodeGpus
from kempnerpulse.ledger.pricing.tariff import Tariff, tariff_of
from kempnerpulse.ledger.run_bill import bill_for, factors_of
from kempnerpulse.ledger.run_row import RunRow, run_row_of
from kempnerpulse.summary.gpu_model import GpuSummary
from kempnerpulse.summary.job import coverage, covered, cpu_use, gpu_mean, memory_use
from kempnerpulse.summary.metrics import job_metrics
from kempnerpulse.summary.model import NodeSummary, Summary

from .cancellation import cancellation_of
from .finding_model import no_advice
from .findings import add_findings
from .footprint import carbon_of, cost_of, energy_of
from .host import cpu_waiting, io_of, latest_progress, memory_waiting, processes_of
from .host_model import Waiting
from .job_facts import JobFacts, job_facts
from .model import (
    AppliedFactors,
    Coverage,
    Cpu,
    GpuMeans,
    GpuReport,
    Memory,
    NodeReport,
    Overhead,
    Report,
)
from .stretches import Stretches
from .suspension import while_running
from .trends import job_trends, on_run_time


def build_report(
    summary: Summary | None,
    settings: Settings,
    run: RunRow | None = None,
    file: PathLike[str] | None = None,
    live_age_seconds: float | None = None,
    judged: bool = True,
    tariff: Tariff | None = None,
) -> Report:
    """The report of one run. Either `summary` or `run` must be given.

    Its findings rest on this run alone. `earlier_runs` checks them against the job's other runs.
    One that is not `judged` has none, which takes half the time. A caller that builds thousands
    gives today's `tariff`, since to find that is to look into the store.
    """
    if run is None:
        assert summary is not None
        run = run_row_of(summary, node_gpus=_node_gpus(summary, settings))
    facts = job_facts(summary, run, settings.tasks.patterns)
    # This is only used together with nodes, and a run that has those has all the facts of a Job.
    job = cast(Job, facts)
    nodes = on_run_time(summary["nodes"], job) if summary else []
    reported = {node["name"] for node in nodes}
    weights = settings.gpu.weights
    gpus: list[GpuReport] = [
        {"node": node["name"], **gpu, "real_utilization": real_utilization(gpu, weights)}
        for node in nodes
        for gpu in (while_running(one, run["suspension_factor"]) for one in node["gpus"])
    ]
    metrics = job_metrics(job, nodes)
    tariff = tariff or tariff_of(settings)
    bill = bill_for(run, settings, tariff)
    factors = factors_of(run, tariff, bill)
    energy = energy_of(bill, factors, nodes, run["slurm_energy_joules"])
    stretches = Stretches(summary, run, factors, energy) if summary else None
    report: Report = {
        "job": facts,
        "several_clusters": False,
        "file": fspath(file) if file else None,
        "live": None if live_age_seconds is None else {"age_seconds": live_age_seconds},
        "opted_out": any(node["opted_out"] for node in nodes),
        "profiled": summary is not None,
        "simulated": run["simulated"],
        "missing_nodes": [name for name in facts["nodes"] if summary and name not in reported],
        "coverage": _coverage(job, nodes),
        "cpu": _cpu(run, cpu_waiting(metrics)),
        "memory": _memory(job, nodes, run, memory_waiting(metrics)),
        "time": {"efficiency": _time_efficiency(facts)},
        "gpu": _gpu_means(summary["job"] if summary else job, gpus, run, weights),
        "nodes": [_node(job, node) for node in nodes],
        "gpus": gpus,
        "energy": energy,
        "carbon": carbon_of(bill, run, settings),
        "cost": cost_of(bill, tariff, settings),
        "factors": cast(AppliedFactors, factors._asdict()),
        "metrics": metrics,
        "trends": job_trends(nodes, metrics),
        "step_count": summary["step_count"] if summary else None,
        "steps": stretches.steps() if stretches else [],
        "phases": stretches.phases() if stretches else [],
        "sampler": _overhead(job, nodes),
        "io": io_of(metrics),
        "processes": processes_of(nodes),
        "progress": latest_progress(nodes),
        "stacks": None,
        "job_file_missing": summary is None and run["file"] is not None,
        "cancelled_by_policy": cancellation_of(facts, store_at(settings.store_path)),
        **no_advice(),  # type: ignore[typeddict-item]
    }
    if judged:
        add_findings(report, settings)
    return report


def report_of_row(run: RunRow, store: Store, settings: Settings, judged: bool = True) -> Report:
    """The report of a ledger's row, with its job file if that can be read."""
    if run["file"]:
        with suppress(KpulseError):
            path = (store.jobs / run["file"]).resolve()
            return build_report(read_summary(path), settings, run, path, judged=judged)
    return build_report(None, settings, run, judged=judged)


def _node_gpus(summary: Summary, settings: Settings) -> NodeGpus | None:
    """The GPU models of the site's nodes as of the last sync, if the job had any GPU."""
    if summary["job"]["gpus"] or summary["job"]["gpu_model"]:
        return NodeGpus.read(store_at(settings.store_path).node_gpus)
    return None


def _coverage(job: Job, nodes: list[NodeSummary]) -> Coverage:
    host_fraction, gpu_fraction = coverage(job, nodes) if nodes else (None, None)
    known = [fraction for fraction in (host_fraction, gpu_fraction) if fraction is not None]
    return {
        "fraction": min(known, default=0),
        "host_fraction": host_fraction,
        "gpu_fraction": gpu_fraction,
        "gaps": [{"node": node["name"], **gap} for node in nodes for gap in node["gaps"]],
        "damaged_journal_bytes": sum(node["damaged_journal_bytes"] for node in nodes),
    }


def _cpu(run: RunRow, waiting: Waiting) -> Cpu:
    if (seconds := run["implausible_cpu_seconds"]) is not None:
        efficiency = ratio(seconds, run["core_seconds"])
        return {
            "seconds": seconds,
            "efficiency": efficiency,
            "complete": True,
            "implausible": True,
            **waiting,
        }
    return {
        "seconds": run["cpu_seconds"],
        "efficiency": run["cpu_efficiency"],
        "complete": bool(run["complete"] or run["cpu_from_accounting"]),
        "implausible": False,
        **waiting,
    }


def _memory(job: Job, nodes: list[NodeSummary], run: RunRow, waiting: Waiting) -> Memory:
    sampled = memory_use(job, nodes)
    return {
        "peak_bytes": run["memory_peak_bytes"],
        "estimated": run["memory_peak_bytes"] is not None and sampled.used is None,
        "limit_bytes": sampled.available or run["memory_bytes"],
        "efficiency": run["memory_efficiency"],
        "kernel_peak_bytes": total(node["memory_kernel_peak_bytes"] for node in nodes),
        "cache_bytes": total(node["memory_cache_bytes"] for node in nodes),
        "oom_kills": total(node["oom_kills"] for node in nodes),
        **waiting,
    }


def _time_efficiency(job: JobFacts) -> float | None:
    started = job["start_unix_seconds"] is not None or job["elapsed_seconds"]
    return ratio(job["elapsed_seconds"], job["time_limit_seconds"]) if started else None


def real_utilization(gpu: GpuSummary, weights: Weights) -> float | None:
    """The weighted sum of a GPU's activities, or None if one that counts was not measured.

    To score a missing activity as 0 would call a busy GPU idle.
    """
    engine = gpu["busy_fraction"] if gpu["engine_fraction"] is None else gpu["engine_fraction"]
    activities = gpu["sm_fraction"], gpu["tensor_fraction"], gpu["dram_fraction"], engine
    weighted = list(zip(activities, weights, strict=True))
    if any(activity is None and weight for activity, weight in weighted):
        return None
    return min(1.0, sum((activity or 0) * weight for activity, weight in weighted))


def _gpu_means(job: Job, all_gpus: list[GpuReport], run: RunRow, weights: Weights) -> GpuMeans:
    gpus = [gpu for gpu in all_gpus if not gpu["shared"]]
    classes: defaultdict[str, float] = defaultdict(float)
    for gpu in gpus:
        for label, share in gpu["workload_classes"].items():
            classes[label] += share / len(gpus)
    sm, tensor, dram, engine = weights
    # Without samples, the row has what a deleted job file or Jobstats measured.
    measured = (
        gpu_mean(job, gpus, lambda gpu: gpu["busy_fraction"]) if all_gpus else run["gpu_efficiency"]
    )
    accounted = run["accounted_gpu_fraction"]

    def mean(figure: Callable[[GpuSummary], float | None]) -> float | None:
        return gpu_mean(job, gpus, figure) if gpus else None

    return {
        "sampled_seconds": run["sampled_gpu_seconds"],
        "busy_fraction": measured if accounted is None else accounted,
        "from_accounting": accounted is not None,
        "accounted_memory_bytes": run["accounted_gpu_memory_bytes"],
        "sm_fraction": mean(lambda gpu: gpu["sm_fraction"]),
        "tensor_fraction": mean(lambda gpu: gpu["tensor_fraction"]),
        "dram_fraction": mean(lambda gpu: gpu["dram_fraction"]),
        "real_utilization": mean(lambda gpu: real_utilization(gpu, weights)),
        "weights": {"sm": sm, "tensor": tensor, "dram": dram, "engine": engine},
        "workload_classes": dict(sorted(classes.items(), key=lambda item: -item[1])),
    }


def _node(job: Job, node: NodeSummary) -> NodeReport:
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
        "metrics": node["metrics"],
        "cores": node["cores"],
        "process_count": node["program_count"],
        "complete": node["complete"],
    }


def _overhead(job: Job, nodes: list[NodeSummary]) -> Overhead | None:
    costs = [node["sampler"] for node in nodes if node["sampler"]]
    if not costs:
        return None
    cpu_seconds = sum(cost["cpu_seconds"] for cost in costs)
    return {
        "cpu_seconds": cpu_seconds,
        "cpu_fraction": ratio(cpu_seconds, (job["cpus"] or 0) * job["elapsed_seconds"]),
        "ticks": sum(cost["ticks"] for cost in costs),
        "missed_ticks": sum(cost["missed_ticks"] for cost in costs),
        "slowed": any(cost["slowed"] for cost in costs),
    }
