"""The figures by which one task of an array may need more than the others.

The ledger keeps them, so that a large array's report reads only the job files that have the
highest of each. reports/findings/needs.py works out what is needed: a new need belongs in both.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kempnerpulse.core.maths import most
from kempnerpulse.core.metrics.processes import RUNNABLE

from .gpu_model import GpuSummary
from .model import NodeSummary, Stats, Summary

LEAST_WORKING_CORES = 0.5  # Over ten seconds. Starting a task takes less.
UNUSED_CORES = 0.01  # Over the whole run.


def demands_of(summary: Summary) -> dict[str, float]:
    """The run's figures, by name. Each is of its most demanding node or GPU."""
    job, nodes = summary["job"], summary["nodes"]
    gpus = [gpu for node in nodes for gpu in node["gpus"]]
    steps = job.get("step_totals")
    sampled = [node for node in nodes if node["memory_peak_bytes"] is not None]
    figures: dict[str, Iterable[float | None]] = {
        "memory_bytes": (node["memory_peak_bytes"] for node in nodes),
        "memory_with_files_bytes": (
            (node["memory_peak_bytes"] or 0)
            + file_bytes(node["metrics"], node["memory_cache_bytes"])
            for node in sampled
        ),
        "kernel_peak_bytes": (node["memory_kernel_peak_bytes"] for node in nodes),
        "lacks_kernel_peak": (node["memory_kernel_peak_bytes"] is None for node in sampled),
        "lacks_its_end": (not node["complete"] for node in nodes),
        "oom_kills": (node["oom_kills"] for node in nodes),
        "cores": (node["peak_cores"] for node in nodes),
        "threads": (stats["peak"] for n in nodes if (stats := n["metrics"].get(RUNNABLE.name))),
        "gpu_memory_bytes": (gpu["memory_peak_bytes"] for gpu in gpus),
        "gpu_busy_fraction": (gpu["busy_fraction"] for gpu in gpus),
        "gpus": (at for n in nodes for at, gpu in enumerate(n["gpus"], 1) if _may_have_run(gpu)),
        "unsampled_gpus": [(job["gpus"] or 0) - len(gpus)],
        "nodes": [len(job["nodes"]) - sum(_was_quiet(n, job["elapsed_seconds"]) for n in nodes)],
        "least_cpu_seconds_of_a_node": [min((n["cpu_seconds"] or 0 for n in nodes), default=0)],
        "task_imbalance": [steps and steps["task_imbalance"]],
        "failed_steps": [steps["failed_count"] if steps else job.get("highest_step_exit_code")],
    }
    highest = {name: most(values) for name, values in figures.items()}
    return {name: float(value) for name, value in highest.items() if value}


def file_bytes(metrics: Mapping[str, Stats], cache_bytes: int | None) -> float:
    """The pages of files that a node's processes kept using.

    The three figures overlap, so the largest counts. Where they were not measured, all of the page
    cache does.
    """
    mapped = metrics.get("memory_mapped_bytes")
    if not mapped:
        return cache_bytes or 0
    active = metrics.get("memory_active_file_bytes")
    evicted = metrics.get("memory_refault_bytes")
    sizes = (
        mapped["peak"],
        active["peak"] if active else None,
        evicted["total"] if evicted else None,
    )
    return most(sizes) or 0


def _may_have_run(gpu: GpuSummary) -> bool:
    return not gpu["activity"] or gpu["busy_fraction"] != 0


def _was_quiet(node: NodeSummary, elapsed_seconds: float) -> bool:
    if not node["activity"] or node["cpu_seconds"] is None:
        return False
    worked_briefly = (node["peak_cores"] or 0) >= LEAST_WORKING_CORES
    worked_lightly = node["cpu_seconds"] >= UNUSED_CORES * elapsed_seconds
    return not (worked_briefly or worked_lightly or any(map(_may_have_run, node["gpus"])))
