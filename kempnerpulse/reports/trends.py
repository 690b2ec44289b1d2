"""A job's trends: how its main figures went over time."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.maths import mean, total
from kempnerpulse.summary.model import NodeSummary, Trend


def job_trends(nodes: Sequence[NodeSummary]) -> dict[str, Trend]:
    """Sums over the nodes, except for busy time. A part that a node did not sample is unknown."""
    trends = {}
    for name in ("gpu_busy_fraction", "gpu_watts", "cpu_cores", "memory_bytes"):
        series = [
            (n["trends"][name], len(n["gpus"]) if name == "gpu_watts" else 1)
            for n in nodes
            if name in n["trends"]
        ]
        scaled = [[None if p is None else p * factor for p in points] for points, factor in series]
        combine = mean if name.endswith("_fraction") else total
        if series:
            trends[name] = [
                None if None in part else combine(part) for part in zip(*scaled, strict=False)
            ]
    return trends
