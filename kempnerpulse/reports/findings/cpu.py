"""Rules about CPUs that were held and little used."""

from __future__ import annotations

import math
from typing import NamedTuple

from kempnerpulse.core.units import count, figure, percent

from .case import Case, Finding, Line
from .needs import Needs

_LEAST_SERIAL_CORES = 0.85
_MOST_SERIAL_CORES = 1.05
_JITTER_CORES = 0.05
_MOST_CORES_PER_GPU = 16
_MOST_DELAY_FRACTION = 0.1  # Of the run, by which fewer CPUs may draw out its bursts.


class _Cores(NamedTuple):
    """The cores of the whole job."""

    used: float  # On average, while the job worked.
    held: int


def serial_code(case: Case) -> Finding | None:
    """Find a job that held several CPUs of one node, and ran a single thread."""
    cores = _cores(case)
    one_node = (len(case.used_nodes) or case.job["node_count"]) == 1
    if not cores or cores.held < 2 or not one_node or case.has_gpus:
        return None
    peak = max((node.report["peak_cores"] or 0 for node in case.used_nodes), default=cores.used)
    if not _LEAST_SERIAL_CORES <= cores.used <= _MOST_SERIAL_CORES or peak > 2:
        return None
    lines = _fewer_cpus(case, serial=True)
    action = "Tell the program to use $SLURM_CPUS_PER_TASK threads."
    if not case.is_slurm_job:
        action = "To finish sooner, tell the program to use more threads or processes."
    elif cores_needed(case.needs) == 1:
        action = "Ask for one CPU, or tell the program to use $SLURM_CPUS_PER_TASK threads."
    return Finding(
        f"Serial code on {cores.held} CPUs",
        f"The job kept {figure(cores.used)} cores busy, as one thread does."
        + _peak_sentence(case, lines, cores.used),
        action,
        case.waste(core_seconds=(cores.held - 1) * case.seconds),
        lines,
    )


def low_cpu(case: Case) -> Finding | None:
    """Find a job that kept only a small share of its CPUs busy."""
    cores = _cores(case)
    if not cores or cores.used / cores.held >= case.limits.low_cpu_fraction:
        return None
    lines = _fewer_cpus(case, serial=False)
    action = "Ask for fewer CPUs."
    if not lines:
        action = "Find what the processes wait for: files, the network or each other."
    return Finding(
        "Low CPU use",
        f"On average the job kept {figure(cores.used)} of {count(cores.held, 'CPU')} busy "
        f"({percent(cores.used / cores.held)}).{_peak_sentence(case, lines, cores.used)}",
        action,
        case.waste(core_seconds=(cores.held - cores.used) * case.working_seconds),
        lines,
    )


def _cores(case: Case) -> _Cores | None:
    """The cores used and held, or None where they are unknown or should not be judged."""
    if case.has_gpus and not _holds_far_more_than_gpus_need(case):
        return None
    if case.job["source"] == "run" and not case.report["cpu"]["complete"]:
        return None  # Its CPU time is only a floor.
    efficiency = case.report["cpu"]["efficiency"]
    if case.accounting_only and case.job["cpus"] and efficiency is not None:
        return _Cores(efficiency * case.job["cpus"], case.job["cpus"])
    used = 0.0
    held = 0
    for node in case.used_nodes or case.nodes:
        cpus = node.report["cpus"]
        if not cpus or node.report["cpu_efficiency"] is None:
            return None
        used += case.while_working(node.report["cpu_efficiency"]) * cpus
        held += cpus
    return _Cores(used, held) if held else None


def _holds_far_more_than_gpus_need(case: Case) -> bool:
    """True if a GPU job has a large surplus of CPUs that it never touched.

    Less than that does not count, since such a job's CPUs mostly wait for its GPUs.
    """
    held = sum(node.report["cpus"] or 0 for node in case.nodes)
    peak = sum(node.report["peak_cores"] or 0 for node in case.nodes)
    reasonable = max(_MOST_CORES_PER_GPU * len(case.report["gpus"]), 4 * peak)
    return bool(case.used_gpus) and held > reasonable


def _peak_sentence(case: Case, lines: list[Line], mean_cores: float) -> str:
    """A sentence with the figure that the lines rest on, if that is not the mean."""
    peak = figure(case.needs.cores)
    threads = _burst_threads(case.needs)
    bursts = f" In bursts, it had {threads} threads at once." if threads else ""
    if not lines or peak == figure(mean_cores):
        return bursts
    runs = f" in {case.needs.runs:,} runs" if case.needs.runs > 1 else ""
    return f" The most on one node{runs} was {peak} cores.{bursts}"


def _steady_cores(needs: Needs) -> int:
    return max(1, math.ceil((needs.cores or 0) - _JITTER_CORES))


def _burst_threads(needs: Needs) -> int | None:
    """The threads of bursts that a mean over ten seconds hides. One more may be just a helper."""
    threads = needs.threads
    return threads if threads and threads > _steady_cores(needs) + 1 else None


def cores_needed(needs: Needs) -> int:
    """The fewest CPUs of one node that would not have slowed any of the runs much."""
    threads = _burst_threads(needs)
    if not threads or not needs.cores:
        return _steady_cores(needs)
    # At worst the bursts hold all work. On n CPUs they then add cores/n - cores/threads of the run.
    for_bursts = 1 / (1 / threads + _MOST_DELAY_FRACTION / needs.cores)
    return max(_steady_cores(needs), math.ceil(for_bursts))


def _fewer_cpus(case: Case, serial: bool) -> list[Line]:
    """The lines that cut the request to what any run needed, where a cut is safe."""
    job = case.job
    peak = case.needs.cores
    if peak is None or not job["cpus"] or job["source"] == "run" or not case.completed:
        return []
    needed = cores_needed(case.needs)
    if case.has_gpus:
        needed *= 2  # A GPU must never wait for a core.
    certain = case.needs.cores_sampled
    seen = f"{'peak' if certain else 'mean'} {figure(peak)} cores"
    if threads := _burst_threads(case.needs):
        seen += f", and {threads} threads at once"
    if serial and needed == 1:
        reason = f"was {count(job['cpus'], 'CPU')} in all; {seen}"
        one_cpu = Line("--cpus-per-task=1", reason, certain)
        one_task = Line("--ntasks=1", "only if it runs one process", certain=False)
        return [one_cpu] if job["tasks"] == 1 else [one_task, one_cpu]
    if not job["tasks"]:
        return []
    tasks_per_node = max(1, job["tasks"] // len(job["nodes"]))
    # srun binds each task to CPUs of its own, so the busiest task decides for all.
    busiest_share = min(1.0, case.needs.task_imbalance / tasks_per_node)
    wanted = math.ceil(needed * busiest_share - _JITTER_CORES)
    wanted = max(wanted, math.ceil(needed / tasks_per_node))
    now = job["cpus"] // job["tasks"]
    request = job["request"]
    if request and not (request["exclusive"] or request["cpus_per_gpu"]):
        now = min(now, request["cpus_per_task"] or now)  # Slurm may round up to whole cores.
    if wanted >= now:
        return []
    return [Line(f"--cpus-per-task={wanted}", f"was {now}; {seen}", certain)]
