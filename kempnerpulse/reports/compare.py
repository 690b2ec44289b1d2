"""What changed from one run to another, as `kpulse compare --format json` prints it."""

from __future__ import annotations

from typing import Literal, TypedDict

from kempnerpulse.core.maths import ratio, total

from .arrays import figures
from .finding_model import FindingId
from .model import Report
from .scaling import ComparedRun, compared_runs, work_and_seconds

Compared = Literal[
    "nodes",
    "cpus",
    "gpus",
    "memory_bytes",
    "time_limit_seconds",
    "elapsed_seconds",
    "core_hours",
    "gpu_hours",
    "cpu_efficiency",
    "memory_efficiency",
    "memory_peak_bytes",
    "gpu_busy_fraction",
    "time_efficiency",
    "total_joules",
    "co2_grams",
    "cost",
    "sm_fraction",
    "tensor_fraction",
    "joules_per_token",
    "joules_per_step",
    "tokens_per_second",
    "seconds_per_step",
]


class Change(TypedDict):
    """One figure in both runs."""

    a: float | None
    b: float | None
    ratio: float | None  # b / a


class Comparison(TypedDict):
    """Two runs, and how the second differs from the first."""

    a: Report
    b: Report
    changes: dict[Compared, Change]
    findings_resolved: list[FindingId]
    findings_new: list[FindingId]
    runs: list[ComparedRun]


def compare(a: Report, b: Report) -> Comparison:
    """How run `b` differs from run `a`."""
    before, after = _compared_figures(a), _compared_figures(b)
    found_in_a = [finding["id"] for finding in a["findings"]]
    found_in_b = [finding["id"] for finding in b["findings"]]
    gone = [finding for finding in found_in_a if finding not in found_in_b]
    return {
        "a": a,
        "b": b,
        "changes": {
            key: {"a": before[key], "b": after[key], "ratio": ratio(after[key], before[key])}
            for key in before
        },
        "findings_resolved": gone if b["judged"] else [],  # Unjudged, it may still have them.
        "findings_new": [finding for finding in found_in_b if finding not in found_in_a],
        "runs": compared_runs([[a], [b]]),
    }


def _compared_figures(report: Report) -> dict[Compared, float | None]:
    job = report["job"]
    run = figures(report)
    return {
        "nodes": len(job["nodes"]) or None,
        "cpus": job["cpus"],
        "gpus": job["gpus"],
        "memory_bytes": job["memory_bytes"],
        "time_limit_seconds": job["time_limit_seconds"],
        "elapsed_seconds": run.elapsed_seconds,
        "core_hours": run.core_hours,
        "gpu_hours": run.gpu_hours,
        "cpu_efficiency": run.cpu_efficiency,
        "memory_efficiency": run.memory_efficiency,
        "memory_peak_bytes": run.memory_peak_bytes,
        "gpu_busy_fraction": run.gpu_busy_fraction,
        "time_efficiency": run.time_efficiency,
        "total_joules": run.energy.joules,
        "co2_grams": run.co2_grams,
        "cost": run.cost,
        "sm_fraction": report["gpu"]["sm_fraction"],
        "tensor_fraction": report["gpu"]["tensor_fraction"],
        "joules_per_token": _joules_per(report, "tokens"),
        "joules_per_step": _joules_per(report, "steps"),
        "tokens_per_second": ratio(*work_and_seconds([report], "tokens")),
        "seconds_per_step": ratio(*reversed(work_and_seconds([report], "steps"))),
    }


def _joules_per(report: Report, work: Literal["tokens", "steps"]) -> float | None:
    """The energy of one unit of work, over the phases that counted any."""
    phases = [phase for phase in report["phases"] if phase[work]]
    joules = total(phase["total_joules"] for phase in phases)
    return ratio(joules, total(phase[work] for phase in phases))
