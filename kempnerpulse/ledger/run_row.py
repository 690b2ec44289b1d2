"""A run as the ledger holds it: flat facts and amounts, ready to be priced.

`profile_facts` is what the ledger keeps of a job file. `ledger/resolve.sql` joins that to
accounting; `run_row_of` gives the same columns for a profile alone, so that most reports need no
ledger.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kempnerpulse.core.config import Settings
from kempnerpulse.core.maths import ratio, total
from kempnerpulse.summary.job import (
    cpu_use,
    gpu_use,
    hours_of,
    is_simulated,
    memory_use,
    node_memory_bytes,
)
from kempnerpulse.summary.model import QUANTITIES, NodeSummary, Summary

from .pricing.carbon import grid_intensity
from .pricing.prices import STEADY, Bill, factors_for, price

RunRow = dict[str, Any]

_GIB = 2**30


def profile_facts(summary: Summary) -> dict[str, Any]:
    job, nodes, amounts = summary["job"], summary["nodes"], summary["hourly"]["amounts"]
    cpu, memory = cpu_use(job, nodes), memory_use(job, nodes)
    unmetered = (node for node in nodes if not node["memory_metered"])
    return {
        **job,
        "node_list": ",".join(job["nodes"]),
        "node_count": len(job["nodes"]),
        "nodes_reported": len(nodes),
        "complete": len(nodes) == len(job["nodes"]) and all(node["complete"] for node in nodes),
        "simulated": is_simulated(nodes),
        "cpu_seconds": cpu.used,
        "cpu_efficiency": cpu.efficiency,
        "memory_peak_bytes": memory.used,
        "memory_efficiency": memory.efficiency,
        "gpu_efficiency": gpu_use(nodes).efficiency,
        "metered_gpus": sum(g["energy_joules"] is not None for node in nodes for g in node["gpus"]),
        # What was asked for, else what was used.
        "unmetered_bytes": total(
            node_memory_bytes(job, n) or n["memory_peak_bytes"] for n in unmetered
        ),
        "node_share": total(node["node_share"] for node in nodes),
        **{name: sum(amounts[name]) if name in amounts else None for name in QUANTITIES},
        "hours": [
            {"begins": begins, "stops": stops} | {q: values[at] for q, values in amounts.items()}
            for at, (begins, stops) in enumerate(hours_of(job))
        ],
        "workload_classes": _class_shares(nodes),
        "gpu_health": [
            {"uuid": g["board_uuid"], "node": node["name"], "model": g["model"]}
            | {"status": g["health"]["status"]}
            for node in nodes
            for g in node["gpus"]
        ],
    }


def _class_shares(nodes: Sequence[NodeSummary]) -> list[dict[str, Any]]:
    """The mean over the job's GPUs. Activity on a shared device is not this job's."""
    own = [g["workload_classes"] for node in nodes for g in node["gpus"] if not g["shared"]]
    return [
        {"name": name, "fraction": sum(shares.get(name, 0) for shares in own) / len(own)}
        for name in sorted({name for shares in own for name in shares})
    ]


def run_row_of(summary: Summary) -> RunRow:
    run = profile_facts(summary)

    def held(level: float | None) -> float | None:
        return None if level is None else float(level * run["elapsed_seconds"])

    whole = run["memory_bytes"] if run["memory_joules"] is None else None
    unmetered_gpus = 0 if run["source"] == "import" else (run["gpus"] or 0) - run["metered_gpus"]
    return run | {
        "begins": run["start_unix_seconds"],
        "stops": run["end_unix_seconds"],
        "core_seconds": held(run["cpus"]),
        "gpu_seconds": held(run["gpus"]),
        "accounted_cpu_seconds": None,
        "unmetered_gib_seconds": held(ratio(whole or run["unmetered_bytes"], _GIB)),
        "unmetered_gpu_seconds": held(unmetered_gpus if unmetered_gpus > 0 else None),
        "node_seconds": held(run["node_share"]),
        "unsized_core_seconds": held(run["cpus"] if run["node_share"] is None else None),
        "cpu_from_accounting": False,
    }


def bill_for(run: RunRow, settings: Settings) -> Bill:
    grid, hours = grid_intensity(settings.carbon), run["hours"] or ()
    steady = grid.mean(run["begins"], run["stops"])
    weighted = {name: run[name] * steady for name in STEADY if run[name] is not None}
    means = [grid.mean(hour["begins"], hour["stops"]) for hour in hours]
    for name in QUANTITIES:
        if run[name] is not None:
            weighted[name] = sum(hour[name] * mean for hour, mean in zip(hours, means, strict=True))
    return price(run, weighted, factors_for(settings, run["partition"], run["gpu_model"]))
