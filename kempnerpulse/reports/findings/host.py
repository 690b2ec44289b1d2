"""Rules about CPUs, memory and the time limit."""

from __future__ import annotations

import math
from itertools import pairwise

from kempnerpulse.core.units import count, duration, figure, percent, size
from kempnerpulse.summary.model import Report

from .case import Case, Finding, Line
from .needs import (
    GIB,
    memory_option,
    rounded_bytes,
    rounded_seconds,
    time_option,
    was_killed_for_memory,
)

_SERIAL_CORES = 0.85, 1.05
_JITTER_CORES = 0.05
_MOST_CORES_PER_GPU = 16
_LEAK_STAGES = 6
_LOADING_SECONDS = 3600  # A running job may still be reading its input.


def _hoards_cores(case: Case) -> bool:
    """A GPU job's CPUs are there to wait, so only a large and untouched surplus counts."""
    held = sum(node["cpus"] or 0 for node in case.nodes)
    peak = sum(node["peak_cores"] or 0 for node in case.nodes)
    return bool(case.used_gpus) and held > max(
        _MOST_CORES_PER_GPU * len(case.report["gpus"]), 4 * peak
    )


def _cpu_use(case: Case) -> tuple[float, int] | None:
    """Cores used while the job worked, and cores held."""
    if case.has_gpus and not _hoards_cores(case):
        return None
    if case.accounted and case.job["cpus"]:
        return case.report["cpu"]["efficiency"] * case.job["cpus"], case.job["cpus"]
    nodes = case.used_nodes or case.nodes
    if not nodes or not all(node["cpus"] and node["cpu_efficiency"] is not None for node in nodes):
        return None
    used = sum(case.while_working(node["cpu_efficiency"]) * node["cpus"] for node in nodes)
    return used, sum(node["cpus"] for node in nodes)


def _cores_needed(case: Case) -> int:
    cores = max(1, math.ceil((case.needs.cores or 0) - _JITTER_CORES))
    return 2 * cores if case.has_gpus else cores  # A GPU must never wait for a core.


def _fewer_cpus(case: Case, serial: bool) -> list[Line]:
    job, peak, certain = case.job, case.needs.cores, case.needs.cores_sampled
    if peak is None or job["source"] == "run" or not case.completed:
        return []
    seen = f"{'peak' if certain else 'mean'} {figure(peak)} cores"
    if serial and _cores_needed(case) == 1:
        was = f"was {count(job['cpus'], 'CPU')} in all; {seen}"
        tasks = Line("--ntasks=1", "only if it runs one process", certain=False)
        return [tasks] * (job["tasks"] != 1) + [Line("--cpus-per-task=1", was, certain)]
    if not job["tasks"] or not job["cpus"]:
        return []
    wanted = math.ceil(_cores_needed(case) / max(1, job["tasks"] // len(job["nodes"])))
    now = job["cpus"] // job["tasks"]
    return [Line(f"--cpus-per-task={wanted}", f"was {now}; {seen}", certain)] * (wanted < now)


def serial_code(case: Case) -> Finding | None:
    used, held = _cpu_use(case) or (0, 0)
    peak = max((node["peak_cores"] or 0 for node in case.used_nodes), default=used)
    alone = (len(case.used_nodes) or case.job["node_count"]) == 1 and not case.has_gpus
    if not alone or held < 2 or not _SERIAL_CORES[0] <= used <= _SERIAL_CORES[1] or peak > 2:
        return None
    return Finding(
        "serial-code",
        f"Serial code on {held} CPUs",
        f"The job kept {figure(used)} cores busy, as one thread does.",
        "Ask for one CPU, or tell the program to use $SLURM_CPUS_PER_TASK threads.",
        case.waste(core_seconds=(held - 1) * case.seconds),
        _fewer_cpus(case, serial=True),
        ("low-cpu",),
    )


def low_cpu(case: Case) -> Finding | None:
    used, held = _cpu_use(case) or (0, 0)
    if not held or used / held >= case.limits.low_cpu_fraction:
        return None
    lines = _fewer_cpus(case, serial=False)
    return Finding(
        "low-cpu",
        "Low CPU use",
        f"On average the job kept {figure(used)} of {count(held, 'CPU')} busy "
        f"({percent(used / held)}).",
        "Ask for fewer CPUs."
        if lines
        else "Find what the processes wait for: files, the network or each other.",
        case.waste(core_seconds=(held - used) * case.working_seconds),
        lines,
    )


def _fullest(case: Case) -> Report | None:
    known = [n for n in case.nodes if n["memory_peak_bytes"] and n["memory_limit_bytes"]]
    return max(known, key=lambda n: n["memory_peak_bytes"] / n["memory_limit_bytes"], default=None)


def _where(case: Case, node: Report) -> str:
    return f" on {node['name']}" * (len(case.job["nodes"]) > 1)


def _growth_bytes(case: Case, node: Report) -> float:
    """What memory gained, if it rose in every stage after the first and was not levelling off."""
    trend = [point for point in node["trends"].get("memory_bytes", ()) if point is not None]
    if len(trend) < 2 * _LEAK_STAGES or (case.report["live"] and case.seconds < _LOADING_SECONDS):
        return 0.0
    edges = [len(trend) * stage // _LEAK_STAGES for stage in range(1, _LEAK_STAGES + 1)]
    floors = [
        min(trend[first:end]) for first, end in pairwise(edges)
    ]  # A sawtooth has flat floors.
    rises = [after - before for before, after in pairwise(floors)]
    growth = trend[-1] - floors[0]
    steady = min(rises) > 0 and min(rises) >= sum(rises) / len(rises) / 2
    large = growth >= case.limits.leak_fraction * node["memory_limit_bytes"]
    return float(growth) if steady and large and trend[-1] >= floors[-1] else 0.0


def out_of_memory(case: Case) -> Finding | None:
    if not was_killed_for_memory(case.report):
        return None
    limit, node, lines = case.memory_limit_bytes, _fullest(case), []
    bounds = [n["memory_kernel_peak_bytes"] for n in case.nodes]
    evidence, action = "The kernel killed a process of the job.", "Ask for more memory."
    if limit and bounds and None not in bounds and max(bounds) < limit / 2:
        action = "The job had memory to spare: raise the --mem of the step that was killed."
    elif limit:
        evidence = f"The kernel killed a process at the limit of {size(limit)}."
        wanted = max(2 * limit, (case.needs.memory_bytes or 0) * case.limits.memory_headroom)
        lines = [
            Line(memory_option(wanted), f"was {case.per_node(limit)}; if the nodes have it", False)
        ]
    if node and (growth := _growth_bytes(case, node)):
        evidence += f" Memory had grown steadily, by {size(growth)}."
        action = "Look for a leak before asking for more memory."
    waste = case.waste() if case.completed or case.report["live"] else case.whole_run_waste()
    hides = ["near-memory-limit", "memory-leak", "excess-memory"]
    hides += ["idle-gpu"] * (not case.used_gpus)  # It never got that far.
    return Finding(
        "out-of-memory", "Killed for lack of memory", evidence, action, waste, lines, hides
    )


def memory_leak(case: Case) -> Finding | None:
    if not (node := _fullest(case)) or not (growth := _growth_bytes(case, node)):
        return None
    rate = growth / (case.seconds * (_LEAK_STAGES - 1) / _LEAK_STAGES)
    left = max(0, node["memory_limit_bytes"] - node["memory_peak_bytes"]) / rate
    return Finding(
        "memory-leak",
        "Memory never stopped growing",
        f"It rose steadily{_where(case, node)}, by {size(rate * 3600)} an hour. At that rate it "
        f"reaches the limit after {duration(left)} more.",
        "Look for something kept from every iteration, such as a list of tensors or a cache.",
        case.waste(),
        hides=("near-memory-limit", "excess-memory"),
    )


def near_memory_limit(case: Case) -> Finding | None:
    if not (node := _fullest(case)):
        return None
    peak, limit = node["memory_peak_bytes"], node["memory_limit_bytes"]
    if peak < case.limits.near_memory_limit_fraction * limit:
        return None
    option = memory_option((case.needs.memory_bytes or peak) * case.limits.memory_headroom)
    return Finding(
        "near-memory-limit",
        "Memory was close to its limit",
        f"It peaked at {size(peak)} of {size(limit)}{_where(case, node)}.",
        "Ask for more memory, or a slightly larger input will be killed.",
        case.waste(),
        [Line(option, f"was {case.per_node(limit)}; peak {size(case.needs.memory_bytes)}")],
    )


def excess_memory(case: Case) -> Finding | None:
    limit, needs, limits = case.memory_limit_bytes, case.needs, case.limits
    peak = case.report["memory"]["peak_bytes"]
    if not (
        case.completed and limit and peak and needs.memory_bytes and (case.nodes or case.accounted)
    ):
        return None

    def worthwhile(seen_bytes: float) -> bool:
        saving = limit - rounded_bytes(seen_bytes * limits.memory_headroom)
        return (
            seen_bytes < limits.excess_memory_fraction * limit
            and saving > limits.excess_memory_gib * GIB
        )

    if not worthwhile(needs.memory_bytes):
        return None
    bound = max(needs.kernel_peak_bytes or math.inf, needs.memory_bytes)
    certain = needs.kernel_peak_bytes is not None and worthwhile(bound)
    wanted = rounded_bytes((bound if certain else needs.memory_bytes) * limits.memory_headroom)
    held = case.report["memory"]["limit_bytes"]
    evidence = f"The job peaked at {size(peak)} of {size(held)}."
    if not certain:
        seen = needs.kernel_peak_bytes
        evidence += " The cut is uncertain: samples can miss a spike" + (
            f", and the kernel saw {size(seen)} with page cache." if seen else "."
        )
    gib_seconds = (limit - wanted) * case.job["node_count"] / GIB * case.seconds
    modelled = case.report["energy"]["memory"]["basis"] == "modelled"
    joules = gib_seconds * case.report["factors"]["watts_per_gib"] if modelled else None
    reason = f"was {case.per_node(limit)}; peak {size(bound if certain else needs.memory_bytes)}"
    return Finding(
        "excess-memory",
        "Far more memory than it used",
        evidence,
        "Ask for less memory: the job starts sooner, and others can use the rest.",
        case.waste(joules=joules, gib_seconds=gib_seconds),
        [Line(memory_option(wanted), reason, certain)],
    )


def timeout(case: Case) -> Finding | None:
    if case.job["state"] != "TIMEOUT":
        return None
    limit = case.job["time_limit_seconds"] or case.seconds
    option = time_option(max(limit, case.needs.seconds) * case.limits.time_headroom)
    return Finding(
        "timeout",
        "Stopped at its time limit",
        f"Slurm ended the job after {duration(limit)}. What it had not saved is lost.",
        "Ask for more time, or save a checkpoint on --signal=USR1@300 and resume from it.",
        case.whole_run_waste(),
        [Line(option, f"was {duration(limit)}; if the partition allows", False)],
    )


def excess_time(case: Case) -> Finding | None:
    limit, longest, limits = case.job["time_limit_seconds"], case.needs.seconds, case.limits
    # A requeued job's last run may have done only the rest of the work.
    if not case.completed or not limit or case.job["restart_count"]:
        return None
    wanted = rounded_seconds(longest * limits.time_headroom)
    if (
        longest >= limits.excess_time_fraction * limit
        or limit - wanted <= limits.excess_time_seconds
    ):
        return None
    return Finding(
        "excess-time",
        "A far longer time limit than it needed",
        f"The job took {duration(case.seconds)} of {duration(limit)}.",
        "Ask for less time: short jobs fit the scheduler's gaps and start sooner.",
        case.waste(),
        [Line(time_option(wanted), f"was {duration(limit)}; longest run {duration(longest)}")],
    )
