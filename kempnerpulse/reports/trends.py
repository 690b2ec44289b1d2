"""A job's trends: the means of its main figures over equal parts of the run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kempnerpulse.core.maths import mean, product, total
from kempnerpulse.summary.model import NodeSummary, Stats, Trend

from .model import Report

Combine = Callable[[Iterable[float | None]], float | None]


class BuiltInTrend(NamedTuple):
    """A trend that every summary may have. A declared metric describes its own."""

    label: str
    unit: str
    combine: Combine  # How the nodes' points become the job's.
    full_scale: Callable[[Report], float | None]  # The most that the job could have used.
    per_gpu: bool = False  # A node's points are the mean of its GPUs, and stand for all of them.


BUILT_IN_TRENDS = {
    "gpu_busy_fraction": BuiltInTrend("GPU", "fraction", mean, lambda report: 1),
    "gpu_watts": BuiltInTrend("Power", "W", total, lambda report: None, per_gpu=True),
    "cpu_cores": BuiltInTrend("CPU", "cores", total, lambda report: report["job"]["cpus"]),
    "memory_bytes": BuiltInTrend(
        "Memory", "bytes", total, lambda report: report["memory"]["limit_bytes"]
    ),
}


def job_trends(nodes: Sequence[NodeSummary], metrics: Mapping[str, Stats]) -> dict[str, Trend]:
    """The built-in trends, and then those of declared metrics, which are means over the nodes."""
    trends = {
        name: _over_nodes(nodes, name, trend.combine, trend.per_gpu)
        for name, trend in BUILT_IN_TRENDS.items()
    }
    for name, stats in metrics.items():
        if "trend" in stats["show"]:
            trends.setdefault(name, _over_nodes(nodes, name, mean))
    return {name: points for name, points in trends.items() if points}


def _over_nodes(
    nodes: Sequence[NodeSummary], name: str, combine: Combine, per_gpu: bool = False
) -> Trend:
    """One trend of the nodes that have it. A part that any of them did not sample is unknown."""
    by_node = [
        [product(point, len(node["gpus"]) if per_gpu else 1) for point in node["trends"][name]]
        for node in nodes
        if name in node["trends"]
    ]
    return [None if None in points else combine(points) for points in zip(*by_node, strict=False)]
