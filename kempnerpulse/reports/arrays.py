"""Several runs under one id: an array, a heterogeneous job, or a job that was requeued."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from kempnerpulse.core.maths import most, product, ratio, total
from kempnerpulse.ledger.pricing.energy_total import HARDWARE, EnergyTotal, Hardware, summed
from kempnerpulse.ledger.run_row import FAILED_STATES

from .finding_model import FindingId, FindingJson, Waste
from .findings import waste_rank
from .findings.block import merge_suggestions
from .footprint import energy_total
from .model import Report
from .same_id import is_slurm_job, split_into_jobs
from .suggestion_model import Suggestion

GroupKind = Literal["array", "heterogeneous", "requeued", "single"]


class Figures(NamedTuple):
    """The headline figures of one run, or of several together."""

    elapsed_seconds: float | None
    core_hours: float | None
    gpu_hours: float | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    memory_peak_bytes: float | None
    gpu_busy_fraction: float | None
    time_efficiency: float | None
    energy: EnergyTotal
    co2_grams: float | None
    cost: float | None
    cost_leaves_out: set[Hardware]
    gpu_from_accounting: bool  # Then `gpu_busy_fraction` is an upper estimate.


def group_runs(reports: Sequence[Report]) -> list[tuple[GroupKind, list[Report]]]:
    """The reports grouped by job, in their order. Jobs that only share an id stay apart."""
    groups = []
    for runs in split_into_jobs(reports, lambda report: report["job"]):
        # What `kpulse run` recorded inside a job is part of that job's figures already.
        groups += [[run] for run in runs if not is_slurm_job(run["job"])]
        if of_slurm := [run for run in runs if is_slurm_job(run["job"])]:
            groups.append(of_slurm)
    places = {id(report): place for place, report in enumerate(reports)}
    groups.sort(key=lambda group: places[id(group[0])])
    return [(_kind(group), group) for group in groups]


def _kind(group: list[Report]) -> GroupKind:
    ids = {report["job"]["id"] for report in group}
    if len(ids) > 1:
        return "heterogeneous" if any("+" in one for one in ids) else "array"
    return "requeued" if len(group) > 1 else "single"


def figures(report: Report) -> Figures:
    """One run's headline figures."""
    job = report["job"]
    hours = ratio(job["elapsed_seconds"], 3600)
    return Figures(
        elapsed_seconds=job["elapsed_seconds"],
        core_hours=product(hours, job["cpus"]),
        gpu_hours=product(hours, job["gpus"] or None),
        cpu_efficiency=_cpu_efficiency(report),
        memory_efficiency=report["memory"]["efficiency"],
        memory_peak_bytes=report["memory"]["peak_bytes"],
        gpu_busy_fraction=report["gpu"]["busy_fraction"],
        time_efficiency=report["time"]["efficiency"],
        energy=energy_total(report["energy"]),
        co2_grams=report["carbon"]["grams"],
        cost=report["cost"]["total"],
        cost_leaves_out=set(report["cost"]["leaves_out"]),
        gpu_from_accounting=report["gpu"]["from_accounting"],
    )


def _cpu_efficiency(report: Report) -> float | None:
    return None if report["cpu"]["implausible"] else report["cpu"]["efficiency"]


def totals(reports: Sequence[Report]) -> Figures:
    """The runs together: sums, and efficiencies weighted by the resource-hours behind them."""
    runs = [figures(report) for report in reports]
    jobs = [report["job"] for report in reports]
    # As in a statement, accounting's estimate only stands in where nothing was measured.
    measured_gpu = _weighted_mean(
        (run.gpu_busy_fraction for run in runs),
        (report["gpu"]["sampled_seconds"] for report in reports),
    )
    accounted_gpu = _weighted_mean(
        (run.gpu_busy_fraction if run.gpu_from_accounting else None for run in runs),
        (run.gpu_hours for run in runs),
    )
    return Figures(
        elapsed_seconds=total(run.elapsed_seconds for run in runs),
        core_hours=total(run.core_hours for run in runs),
        gpu_hours=total(run.gpu_hours for run in runs),
        cpu_efficiency=_weighted_mean(
            (run.cpu_efficiency for run in runs), (run.core_hours for run in runs)
        ),
        memory_efficiency=_weighted_mean(
            (run.memory_efficiency for run in runs),
            (product(job["memory_bytes"], job["elapsed_seconds"]) for job in jobs),
        ),
        memory_peak_bytes=most(run.memory_peak_bytes for run in runs),
        gpu_busy_fraction=accounted_gpu if measured_gpu is None else measured_gpu,
        time_efficiency=_weighted_mean(
            (run.time_efficiency for run in runs), (job["time_limit_seconds"] for job in jobs)
        ),
        energy=summed(run.energy for run in runs),
        co2_grams=total(run.co2_grams for run in runs),
        cost=total(run.cost for run in runs),
        cost_leaves_out={name for run in runs for name in run.cost_leaves_out},
        gpu_from_accounting=measured_gpu is None and accounted_gpu is not None,
    )


def _weighted_mean(values: Iterable[float | None], weights: Iterable[float | None]) -> float | None:
    known = [
        (value, weight)
        for value, weight in zip(values, weights, strict=True)
        if value is not None and weight
    ]
    return ratio(sum(value * weight for value, weight in known), sum(weight for _, weight in known))


def common_findings(reports: Sequence[Report]) -> list[FindingJson]:
    """Each finding once, with its waste summed and its worst case as the example."""
    raised: defaultdict[FindingId, list[tuple[str, FindingJson]]] = defaultdict(list)
    for report in reports:
        for finding in report["findings"]:
            raised[finding["id"]].append((report["job"]["id"], finding))
    read = sum("unread_file" not in report for report in reports)
    of_all = f"{read:,}" if read == len(reports) else f"the {read:,} read in full"
    merged = []
    for cases in raised.values():
        job_id, worst = max(cases, key=lambda case: waste_rank(case[1]["waste"]))
        where = f"In {job_id}"
        if len(cases) > 1:
            where = f"In {len(cases):,} of {of_all}. Worst, {job_id}"
        example = worst.copy()
        example["evidence"] = f"{where}: {worst['evidence']}"
        example["waste"] = total_waste([finding["waste"] for _, finding in cases])
        merged.append(example)
    return sorted(merged, key=lambda finding: waste_rank(finding["waste"]), reverse=True)


def total_waste(wastes: list[Waste]) -> Waste:
    """The sum of several findings' waste."""
    not_in_energy = {name for waste in wastes for name in waste["energy_leaves_out"]}
    not_in_cost = {name for waste in wastes for name in waste["cost_leaves_out"]}
    return {
        "gpu_hours": total(waste["gpu_hours"] for waste in wastes),
        "core_hours": total(waste["core_hours"] for waste in wastes),
        "memory_gib_hours": total(waste["memory_gib_hours"] for waste in wastes),
        "energy_kwh": total(waste["energy_kwh"] for waste in wastes),
        "co2_grams": total(waste["co2_grams"] for waste in wastes),
        "cost": total(waste["cost"] for waste in wastes),
        "unsampled_kwh": total(waste["unsampled_kwh"] for waste in wastes),
        "energy_leaves_out": [name for name in HARDWARE if name in not_in_energy],
        "cost_leaves_out": [name for name in HARDWARE if name in not_in_cost],
    }


def common_suggestion(reports: Sequence[Report]) -> Suggestion | None:
    """One suggestion for the script that an array's tasks share.

    The lines of tasks that did not complete take precedence, since they ask for more.
    """
    ordered = sorted(reports, key=lambda report: report["job"]["state"] == "COMPLETED")
    suggestions = [report["suggestion"] for report in ordered if report["suggestion"]]
    return merge_suggestions(suggestions) if suggestions else None


def states(reports: Sequence[Report]) -> Counter[str]:
    """How many runs are in each state."""
    return Counter(report["job"]["state"] or "unknown" for report in reports)


def failed_runs(reports: Sequence[Report]) -> list[Report]:
    """The runs that failed, ran out of time or memory, or lost a node."""
    return [report for report in reports if report["job"]["state"] in FAILED_STATES]


def worst_first(reports: Sequence[Report]) -> list[Report]:
    """The runs that failed or were stopped, then those that wasted most, then the least efficient.

    Cancelling is the owner's own doing, so it does not make a run worse.
    """

    def badness(report: Report) -> tuple[bool, bool, tuple[float, float], float]:
        job = report["job"]
        had_gpus = job["gpus"] and job["elapsed_seconds"]
        efficiency = report["gpu"]["busy_fraction"] if had_gpus else _cpu_efficiency(report)
        state = job["state"]
        was_stopped = state in ("PREEMPTED", "REQUEUED") or bool(report["cancelled_by_policy"])
        wastes = [waste_rank(finding["waste"]) for finding in report["findings"]]
        inefficiency = -1 if efficiency is None else -efficiency
        return state in FAILED_STATES, was_stopped, max(wastes, default=(0, 0)), inefficiency

    return sorted(reports, key=badness, reverse=True)
