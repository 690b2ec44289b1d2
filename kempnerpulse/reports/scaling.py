"""Any number of runs or arrays side by side and, for one task at several sizes, how it scales."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict

from kempnerpulse.core.job import whole_id
from kempnerpulse.core.maths import most, product, ratio, total
from kempnerpulse.ledger.pricing.energy_total import Hardware

from . import arrays
from .findings.needs import why_it_may_need_more
from .model import Report

Counted = Literal["tokens", "steps"]
WorkUnit = Literal["token", "step", "run"]
_COUNTED: dict[WorkUnit, Counted] = {"token": "tokens", "step": "steps"}


class ComparedRun(TypedDict):
    """One run, or an array's tasks together. Its keys are public."""

    id: str
    name: str | None
    task: str | None
    state: str | None  # None if an array's tasks differ.
    runs: int
    nodes: float | None  # These three are of the largest task.
    cpus: float | None
    gpus: float | None
    elapsed_seconds: float | None  # Summed over an array.
    core_hours: float | None
    gpu_hours: float | None
    cpu_efficiency: float | None
    memory_peak_bytes: float | None
    gpu_busy_fraction: float | None
    total_joules: float | None
    energy_leaves_out: list[Hardware]
    co2_grams: float | None
    cost: float | None
    tokens_per_second: float | None
    seconds_per_step: float | None
    simulated: bool
    # The rest is None unless all are of one kind of task.
    work_unit: WorkUnit | None
    work_per_second: float | None
    joules_per_work: float | None
    cost_per_work: float | None
    speed_up: float | None  # Against the smallest, if their sizes differ.
    scaling_efficiency: float | None  # Speed-up over the growth in GPUs, or else in CPUs.


def work_and_seconds(runs: Sequence[Report], work: Counted) -> tuple[float | None, float | None]:
    """The tokens or steps that some runs counted, and the time of the phases that counted any."""
    phases = [phase for run in runs for phase in run["phases"] if phase[work]]
    seconds = (phase["seconds"] - (phase["suspended_seconds"] or 0) for phase in phases)
    return total(phase[work] for phase in phases), total(seconds)


def compared_runs(groups: Sequence[Sequence[Report]]) -> list[ComparedRun]:
    """A row for each group, which is one run or an array's tasks."""
    rows = list(map(_row, groups))
    tasks = {run["job"]["task"] for group in groups for run in group}
    if len(tasks) > 1 or None in tasks:
        return rows
    units = (u for u, n in _COUNTED.items() if all(work_and_seconds(g, n)[0] for g in groups))
    unit: WorkUnit = next(units, "run")
    for row, group in zip(rows, groups, strict=True):
        _add_work(row, group, unit)
    models = {run["job"]["gpu_model"] for group in groups for run in group} - {None}
    boards = {gpu["model"] for group in groups for run in group for gpu in run["gpus"]}
    on_alike_gpus = len(boards or models) < 2
    _add_scaling([row for row in rows if row["work_per_second"]], on_alike_gpus)
    return rows


def _row(runs: Sequence[Report]) -> ComparedRun:
    jobs = [run["job"] for run in runs]
    figures = arrays.totals(runs) if runs[1:] else arrays.figures(runs[0])
    states = {job["state"] for job in jobs}
    return ComparedRun(
        id=whole_id(jobs[0]["id"]) if jobs[1:] else jobs[0]["id"],
        name=jobs[0]["name"],
        task=jobs[0]["task"],
        state=states.pop() if len(states) == 1 else None,
        runs=len(runs),
        nodes=most(job["node_count"] for job in jobs),
        cpus=most(job["cpus"] for job in jobs),
        gpus=most(job["gpus"] for job in jobs),
        elapsed_seconds=figures.elapsed_seconds,
        core_hours=figures.core_hours,
        gpu_hours=figures.gpu_hours,
        cpu_efficiency=figures.cpu_efficiency,
        memory_peak_bytes=figures.memory_peak_bytes,
        gpu_busy_fraction=figures.gpu_busy_fraction,
        total_joules=figures.energy.joules,
        energy_leaves_out=list(figures.energy.leaves_out),
        co2_grams=figures.co2_grams,
        cost=figures.cost,
        tokens_per_second=ratio(*work_and_seconds(runs, "tokens")),
        seconds_per_step=ratio(*reversed(work_and_seconds(runs, "steps"))),
        simulated=any(run["simulated"] for run in runs),
        work_unit=None,
        work_per_second=None,
        joules_per_work=None,
        cost_per_work=None,
        speed_up=None,
        scaling_efficiency=None,
    )


def _add_work(row: ComparedRun, runs: Sequence[Report], unit: WorkUnit) -> None:
    row["work_unit"] = unit
    if counted := _COUNTED.get(unit):
        work, seconds = work_and_seconds(runs, counted)
        phases = [phase for run in runs for phase in run["phases"] if phase[counted]]
        joules = total(phase["total_joules"] for phase in phases)
    elif all(map(_did_all_its_work, runs)):
        work, seconds, joules = len(runs), row["elapsed_seconds"], row["total_joules"]
    else:
        return  # It did an unknown part of its work.
    row["work_per_second"] = ratio(work, seconds)
    row["joules_per_work"] = ratio(joules, work)
    share = ratio(seconds, row["elapsed_seconds"])
    row["cost_per_work"] = ratio(product(row["cost"], min(1.0, share or 1.0)), work)


def _did_all_its_work(report: Report) -> bool:
    job = report["job"]
    is_whole = job["state"] == "COMPLETED" and not job["restart_count"]
    return is_whole and not why_it_may_need_more(report)


def _add_scaling(rows: Sequence[ComparedRun], on_alike_gpus: bool) -> None:
    key: Literal["gpus", "cpus"] = "gpus" if len({row["gpus"] or 0 for row in rows}) > 1 else "cpus"
    if len({row[key] or 0 for row in rows}) < 2:
        return
    smallest = min(rows, key=lambda row: row[key] or 0)
    for row in rows:
        row["speed_up"] = ratio(row["work_per_second"], smallest["work_per_second"])
        if on_alike_gpus:
            row["scaling_efficiency"] = ratio(row["speed_up"], ratio(row[key], smallest[key]))
