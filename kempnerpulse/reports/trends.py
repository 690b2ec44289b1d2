"""A job's trends: the means of its main figures over equal parts of the run."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import mean, product, total
from kempnerpulse.summary.model import NodeSummary, Stats, Trend
from kempnerpulse.summary.unsampled import slack_seconds, wall_seconds

from .model import Report

Combine = Callable[[Iterable[float | None]], float | None]

_LEAST_OVERLAP = 0.01  # Of a point. Less is only the rounding of two edges that meet.


class BuiltInTrend(NamedTuple):
    """A trend that every summary may have. A declared metric describes its own."""

    label: str
    unit: str
    combine: Combine  # How the nodes' points become the job's.
    full_scale: Callable[[Report], float | None]  # The most that the job could have used.
    per_gpu: bool = False  # A node's points are the mean of those of its GPUs that have a meter.


BUILT_IN_TRENDS = {
    "gpu_busy_fraction": BuiltInTrend("GPU", "fraction", mean, lambda report: 1),
    "gpu_watts": BuiltInTrend("Power", "W", total, lambda report: None, per_gpu=True),
    "cpu_cores": BuiltInTrend("CPU", "cores", total, lambda report: report["job"]["cpus"]),
    "memory_bytes": BuiltInTrend(
        "Memory", "bytes", total, lambda report: report["memory"]["limit_bytes"]
    ),
}


def on_run_time(nodes: Sequence[NodeSummary], job: Job) -> list[NodeSummary]:
    """The nodes, with trends that all cut the whole run into the same parts.

    A node cuts up only the time that it sampled, which is shorter if its sampler died.
    """
    run_seconds = wall_seconds(job)
    count = max((len(points) for node in nodes for points in node["trends"].values()), default=1)

    def placed(points: Trend, node: NodeSummary) -> Trend:
        first, last = node["trends_from_seconds"], node["trends_until_seconds"]
        # A node that saw the job's end may have sampled for longer, from its prolog to its epilog.
        early_seconds = run_seconds - last if node["complete"] else abs(run_seconds - last)
        if len(points) == count and max(first, early_seconds) <= slack_seconds(job):
            return points
        edges = [run_seconds * at / count for at in range(count + 1)]
        return [_mean_between(points, first, last, *part) for part in pairwise(edges)]

    return [
        node | {"trends": {name: placed(points, node) for name, points in node["trends"].items()}}
        for node in nodes
    ]


def _mean_between(
    points: Trend, first: float, last: float, begins: float, stops: float
) -> float | None:
    """The mean from `begins` to `stops` of points that cut the time from `first` to `last` evenly.

    It is None if no known point lies there.
    """
    if last <= first:
        return mean(points) if begins <= first < stops else None
    points_per_second = len(points) / (last - first)
    low = (begins - first) * points_per_second
    high = (stops - first) * points_per_second
    weighted = [
        (point, min(high, at + 1) - max(low, at))
        for at in range(max(0, math.floor(low)), min(len(points), math.ceil(high)))
        if (point := points[at]) is not None
    ]
    weights = sum(weight for _, weight in weighted)
    if weights < _LEAST_OVERLAP:
        return None
    return float(f"{sum(point * weight for point, weight in weighted) / weights:.3g}")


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


def _metered_gpus(node: NodeSummary) -> int:
    return sum(gpu["energy_joules"] is not None for gpu in node["gpus"])


def _over_nodes(
    nodes: Sequence[NodeSummary], name: str, combine: Combine, per_gpu: bool = False
) -> Trend:
    """One trend of the nodes that have it. A part that any of them did not sample is unknown."""
    by_node = [
        [product(point, _metered_gpus(node) if per_gpu else 1) for point in node["trends"][name]]
        for node in nodes
        if name in node["trends"]
    ]
    return [None if None in points else combine(points) for points in zip(*by_node, strict=False)]
