"""What the ledger keeps of a job file."""

from __future__ import annotations

from typing import Any

from ..summary.job import cpu_use, gpu_use, hours_of, is_simulated, memory_use
from ..summary.model import QUANTITIES, Summary

_AMOUNTS = ", ".join(f"{quantity} DOUBLE" for quantity in QUANTITIES)
_FACTS = {
    **dict.fromkeys(("cluster", "raw_id", "id", "source", "name", "user", "account"), "VARCHAR"),
    **dict.fromkeys(("partition", "qos", "state"), "VARCHAR"),
    **dict.fromkeys(("start_unix_seconds", "end_unix_seconds", "elapsed_seconds"), "DOUBLE"),
    **dict.fromkeys(("restart_count", "cpus", "gpus", "memory_bytes"), "BIGINT"),
}
COLUMNS = _FACTS | {
    "file": "VARCHAR",
    "nodes_reported": "BIGINT",
    "simulated": "BOOLEAN",
    **dict.fromkeys(("cpu_efficiency", "memory_efficiency", "gpu_efficiency"), "DOUBLE"),
    "hours": f"STRUCT(start DOUBLE, stop DOUBLE, {_AMOUNTS})[]",
}


def profile_row(summary: Summary, file: str) -> dict[str, Any]:
    job, nodes, amounts = summary["job"], summary["nodes"], summary["hourly"]["amounts"]
    return {name: job.get(name) for name in _FACTS} | {
        "file": file,
        "nodes_reported": len(nodes),
        "simulated": is_simulated(nodes),
        "cpu_efficiency": cpu_use(job, nodes).efficiency,
        "memory_efficiency": memory_use(job, nodes).efficiency,
        "gpu_efficiency": gpu_use(job, nodes).efficiency,
        "hours": [
            {"start": start, "stop": stop} | {q: values[at] for q, values in amounts.items()}
            for at, (start, stop) in enumerate(hours_of(job))
        ],
    }
