"""What changed from one run to another, and whether a run meets a pipeline's floors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kempnerpulse.core.maths import ratio, total
from kempnerpulse.core.units import percent
from kempnerpulse.summary.model import Report

from .arrays import figures

FLOORS = {
    "gpu": "gpu_busy_fraction",
    "cpu": "cpu_efficiency",
    "memory": "memory_efficiency",
    "time": "time_efficiency",
}


def compare(a: Report, b: Report) -> Report:
    before, after = _compared(a), _compared(b)
    found_a, found_b = ([finding["id"] for finding in report["findings"]] for report in (a, b))
    return {
        "a": a,
        "b": b,
        "changes": {
            key: {"a": before[key], "b": after[key], "ratio": ratio(after[key], before[key])}
            for key in before
        },
        # A run that was not judged has resolved nothing.
        "findings_resolved": [one for one in found_a if one not in found_b and b["judged"]],
        "findings_new": [one for one in found_b if one not in found_a],
    }


def _compared(report: Report) -> Report:
    job, gpu = report["job"], report["gpu"]
    asked = {key: job[key] for key in ("cpus", "gpus", "memory_bytes", "time_limit_seconds")}
    per = {}
    for noun in ("token", "step"):
        counted = [phase for phase in report["phases"] if phase[f"{noun}s"]]
        per[f"joules_per_{noun}"] = ratio(
            total(phase["total_joules"] for phase in counted),
            total(phase[f"{noun}s"] for phase in counted),
        )
    activity = {key: gpu[key] for key in ("sm_fraction", "tensor_fraction")}
    return {"nodes": len(job["nodes"]) or None} | asked | figures(report) | activity | per


def shortfalls(report: Report, floors: Mapping[str, float]) -> Iterator[str]:
    """What was not measured has not met its floor. A job without GPUs has no GPU floor."""
    row, job = figures(report), report["job"]
    for name, floor in floors.items():
        if name == "gpu" and not (job["gpus"] or report["gpus"]):
            continue
        if (value := row[FLOORS[name]]) is None:
            yield f"Job {job['id']}: {name} efficiency was not measured."
        elif value < floor - 1e-6:  # Gauges are stored in single precision.
            yield f"Job {job['id']}: {name} efficiency is {value:.1%}, under {percent(floor)}."
