"""The statistics of declared metrics, combined over a job's nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import mean, most, ratio, total

from .model import NodeSummary, Stats


def job_metrics(job: Job, nodes: Sequence[NodeSummary]) -> dict[str, Stats]:
    """Each metric that any node measured. A node that lacks one lowers its coverage."""
    by_name: defaultdict[str, list[Stats]] = defaultdict(list)
    for node in nodes:
        for name, stats in node["metrics"].items():
            by_name[name].append(stats)
    metrics = {name: combine(parts, len(job["nodes"])) for name, parts in by_name.items()}
    for stats in metrics.values():
        if stats["scope"] == "node":  # Other jobs had a part in it.
            stats["total"] = None
    return metrics


def combine(parts: Sequence[Stats], expected: int) -> Stats:
    """One metric's statistics over several nodes or entities, of which `expected` should report.

    The total is the sum. The mean and the peak remain those of one node or entity.
    """
    weighted = [(p["mean"], p["covered_seconds"]) for p in parts if p["mean"] is not None]
    over_time = ratio(sum(m * s for m, s in weighted), sum(s for _, s in weighted))
    states = {part["last"] for part in parts}
    combined = parts[0].copy()
    combined["total"] = total(part["total"] for part in parts)
    combined["mean"] = mean(m for m, _ in weighted) if over_time is None else over_time
    combined["peak"] = most(part["peak"] for part in parts)
    combined["last"] = states.pop() if len(states) == 1 else None
    combined["covered_seconds"] = sum(part["covered_seconds"] for part in parts)
    combined["coverage_fraction"] = sum(p["coverage_fraction"] for p in parts) / expected
    return combined
