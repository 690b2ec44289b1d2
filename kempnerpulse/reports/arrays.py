"""Several runs under one id: an array, a heterogeneous job, or a job that was requeued."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from kempnerpulse.core.job import whole_id
from kempnerpulse.core.maths import most, ratio, total
from kempnerpulse.summary.model import Report

from .findings import saving, suggestion

Kind = Literal["array", "heterogeneous", "requeued", "single"]


def families(reports: Sequence[Report]) -> list[tuple[Kind, list[Report]]]:
    """In order. Jobs that only share a reused id stay apart."""
    groups: defaultdict[object, list[Report]] = defaultdict(list)
    for at, report in enumerate(reports):
        job = report["job"]
        if job["source"] not in ("hooks", "accounting"):
            groups[at].append(report)
            continue
        key = job["cluster"], job["user"], whole_id(job["id"])
        again = any(_run(other) == _run(report) for other in groups[key][-1:])
        resumed = again and groups[key][-1]["job"]["state"] in (
            "REQUEUED",
            "PREEMPTED",
            "NODE_FAIL",
            "RESIZING",
        )
        groups[at if again and not resumed else key].append(report)
    return [(_kind(group), group) for group in groups.values() if group]


def _run(report: Report) -> tuple[str, int]:
    return report["job"]["id"], report["job"]["restart_count"] or 0


def _kind(group: list[Report]) -> Kind:
    ids = {report["job"]["id"] for report in group}
    if len(ids) > 1:
        return "heterogeneous" if any("+" in one for one in ids) else "array"
    return "requeued" if len(group) > 1 else "single"


def figures(report: Report) -> Report:
    """A run's headline figures, flat."""
    job = report["job"]
    hours = ratio(job["elapsed_seconds"], 3600)
    return {
        "elapsed_seconds": job["elapsed_seconds"],
        "core_hours": None if None in (hours, job["cpus"]) else hours * job["cpus"],
        "gpu_hours": hours * job["gpus"] if hours is not None and job["gpus"] else None,
        "cpu_efficiency": report["cpu"]["efficiency"],
        "memory_efficiency": report["memory"]["efficiency"],
        "memory_peak_bytes": report["memory"]["peak_bytes"],
        "gpu_busy_fraction": report["gpu"]["busy_fraction"],
        "time_efficiency": report["time"]["efficiency"],
        "total_joules": report["energy"]["total_joules"],
        "co2_grams": report["carbon"]["grams"],
        "cost": report["cost"]["total"],
    }


def totals(reports: Sequence[Report]) -> Report:
    """Sums, and efficiencies weighted by the resource-hours behind them."""
    rows = [figures(report) for report in reports]
    jobs = [report["job"] for report in reports]

    def weighted(key: str, weights: list[float | None]) -> float | None:
        pairs = [
            (row[key], w)
            for row, w in zip(rows, weights, strict=True)
            if row[key] is not None and w
        ]
        return ratio(total(value * w for value, w in pairs), total(w for _, w in pairs))

    sums = ("elapsed_seconds", "core_hours", "gpu_hours", "total_joules", "co2_grams", "cost")
    return {key: total(row[key] for row in rows) for key in sums} | {
        "cpu_efficiency": weighted("cpu_efficiency", [row["core_hours"] for row in rows]),
        "gpu_busy_fraction": weighted("gpu_busy_fraction", [row["gpu_hours"] for row in rows]),
        "memory_efficiency": weighted(
            "memory_efficiency",
            [(j["memory_bytes"] or 0) * (j["elapsed_seconds"] or 0) for j in jobs],
        ),
        "time_efficiency": weighted("time_efficiency", [job["time_limit_seconds"] for job in jobs]),
        "memory_peak_bytes": most(row["memory_peak_bytes"] for row in rows),
    }


def common_findings(reports: Sequence[Report]) -> list[Report]:
    """Each finding once, with its waste summed and its worst case as the example."""
    raised = defaultdict(list)
    for report in reports:
        for finding in report["findings"]:
            raised[finding["id"]].append((report["job"]["id"], finding))
    merged = []
    for cases in raised.values():
        job_id, example = max(cases, key=lambda case: saving(case[1]["waste"]))
        waste = {
            key: total(finding["waste"][key] for _, finding in cases) for key in example["waste"]
        }
        where = (
            f"In {len(cases):,} of {len(reports):,}. Worst, {job_id}"
            if len(cases) > 1
            else f"In {job_id}"
        )
        merged.append(example | {"waste": waste, "evidence": f"{where}: {example['evidence']}"})
    return sorted(merged, key=lambda finding: saving(finding["waste"]), reverse=True)


def common_suggestion(reports: Sequence[Report]) -> Report | None:
    """Tasks share one script. Those that were killed speak first, since they ask for more."""
    ordered = sorted(reports, key=lambda report: report["job"]["state"] == "COMPLETED")
    suggestions = [report["suggestion"] for report in ordered if report["suggestion"]]
    lines = (line for one in suggestions for line in one["lines"])
    return suggestion(suggestions[0]["runs"], lines) if suggestions else None


def states(reports: Sequence[Report]) -> Counter[str]:
    return Counter(report["job"]["state"] or "unknown" for report in reports)
