"""A report's parts that run in time: trends, steps and phases."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.config import Factors
from kempnerpulse.core.maths import mean, ratio, total
from kempnerpulse.ledger.pricing.prices import STEADY, price
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.summary.model import NodeSummary, Report, Stretch, Trend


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


def priced(stretch: Stretch, run: RunRow, factors: Factors, node_seconds: float) -> Report:
    """What is spread evenly over the run is shared by time, so that phases add up to the job."""
    share = ratio(stretch["node_seconds"], node_seconds) or 0.0
    steady = {name: run[name] * share for name in STEADY if run[name] is not None}
    amounts: RunRow = dict(stretch) | dict.fromkeys(STEADY) | steady
    joules = price(amounts, {}, factors).total_joules
    return {
        "name": stretch["name"],
        "start_unix_seconds": stretch["start_unix_seconds"],
        "seconds": stretch["seconds"],
        "nodes": stretch["nodes"],
        "cpu_efficiency": ratio(stretch["cpu_seconds"], stretch["core_seconds"]),
        "gpu_busy_fraction": ratio(stretch["gpu_busy_seconds"], stretch["gpu_seconds"]),
        "gpu_joules": stretch["gpu_joules"],
        "total_joules": joules,
    }


def priced_phase(phase: Stretch, run: RunRow, factors: Factors, node_seconds: float) -> Report:
    row = priced(phase, run, factors, node_seconds)
    for noun, amount in (("token", phase["tokens"]), ("step", phase["steps"])):
        row[f"{noun}s"] = amount and round(amount)
        row[f"joules_per_{noun}"] = ratio(row["total_joules"], amount)
    return row
