"""How the GPUs that a job used fared over its run, read from the trends that every summary has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from kempnerpulse.reports.model import GpuReport
from kempnerpulse.summary.model import Trend

from .case import Case

GpuTrend = Literal["gpu_busy_fraction", "gpu_watts"]

# A GPU's mean over the run. It is None for one that has no part in its node's trend.
_MEANS: dict[GpuTrend, Callable[[GpuReport], float | None]] = {
    "gpu_busy_fraction": lambda gpu: gpu["busy_fraction"],
    "gpu_watts": lambda gpu: gpu["power_watts"],
}


def used_gpus_trend(case: Case, name: GpuTrend) -> Trend:
    """The mean of the used GPUs in each equal part of the run. It is empty if that is unknown.

    A node's trend is the mean of all its GPUs. Unused ones hardly vary, so they can be taken out.
    """
    mean_of = _MEANS[name]
    used = [gpu.report for gpu in case.used_gpus]
    if not used or any(mean_of(gpu) is None for gpu in used):
        return []
    used_nodes = {gpu["node"] for gpu in used}
    trusted = {id(gpu.report) for gpu in case.gpus}
    in_trend: dict[str, list[GpuReport]] = {node: [] for node in used_nodes}
    for gpu in case.report["gpus"]:
        if gpu["node"] in used_nodes and mean_of(gpu) is not None:
            if id(gpu) not in trusted:
                return []
            in_trend[gpu["node"]].append(gpu)
    of_all = sum(mean_of(gpu) or 0 for gpus in in_trend.values() for gpu in gpus)
    of_unused = of_all - sum(mean_of(gpu) or 0 for gpu in used)
    nodes = [node for node in case.report["nodes"] if node["name"] in used_nodes]
    counts = [len(in_trend[node["name"]]) for node in nodes]
    trend: Trend = []
    for points in zip(*(node["trends"].get(name, []) for node in nodes), strict=False):
        summed = sum((point or 0) * count for point, count in zip(points, counts, strict=True))
        trend.append(None if None in points else max(0.0, summed - of_unused) / len(used))
    return trend
