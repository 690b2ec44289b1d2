"""Rules about the nodes' memory: too little, too much, and leaks."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from kempnerpulse.core.maths import most, product
from kempnerpulse.core.units import duration, size
from kempnerpulse.reports.model import NodeReport
from kempnerpulse.sampler.gaps import SAMPLER

from .case import GIB, Case, Finding, Line
from .needs import was_killed_for_memory
from .sbatch import memory_option, rounded_bytes

_LEAK_STAGES = 6
_LOADING_SECONDS = 3600  # A running job may still be reading its input.


class _NodeMemory(NamedTuple):
    """A node whose peak and limit are both known."""

    report: NodeReport
    peak_bytes: float
    limit_bytes: float


def out_of_memory(case: Case) -> Finding | None:
    """Find a job of which the kernel killed a process for lack of memory."""
    if not was_killed_for_memory(case.report):
        return None
    limit_bytes = case.memory_limit_bytes
    kernel_peaks = [node.report["memory_kernel_peak_bytes"] for node in case.nodes]
    kernel_peak_bytes = None if None in kernel_peaks else most(kernel_peaks)
    evidence = "The kernel killed a process of the job."
    action = f"{_more_memory(case)}."
    lines = []
    if limit_bytes and kernel_peak_bytes is not None and kernel_peak_bytes < limit_bytes / 2:
        action = "The job had memory to spare: raise the --mem of the step that was killed."
    elif limit_bytes:
        evidence = f"The kernel killed a process at the limit of {size(limit_bytes)}."
        needed_bytes = (case.needs.memory_bytes or 0) * case.limits.memory_headroom
        reason = f"was {case.size_per_node(limit_bytes)}; if the nodes have it"
        lines = [Line(memory_option(max(2 * limit_bytes, needed_bytes)), reason, certain=False)]
    node = _fullest_node(case)
    if node and (growth_bytes := _steady_growth_bytes(case, node)):
        evidence += f" Memory had grown steadily, by {size(growth_bytes)}."
        action = "Look for a leak before giving it more memory."
    survived = case.completed or case.report["live"]
    return Finding(
        "Killed for lack of memory",
        evidence,
        action,
        case.waste() if survived else case.whole_run_waste(),
        lines,
        also_hides=() if case.used_gpus else ("idle-gpu",),  # It died before it got to its GPUs.
    )


def memory_leak(case: Case) -> Finding | None:
    """Find memory that grew through the whole run."""
    node = _fullest_node(case)
    if not node or not (growth_bytes := _steady_growth_bytes(case, node)):
        return None
    bytes_per_second = growth_bytes / (case.seconds * (_LEAK_STAGES - 1) / _LEAK_STAGES)
    seconds_left = max(0, node.limit_bytes - node.peak_bytes) / bytes_per_second
    return Finding(
        "Memory never stopped growing",
        f"It rose steadily{_on_node(case, node)}, by {size(bytes_per_second * 3600)} an hour. "
        f"At that rate it reaches the limit after {duration(seconds_left)} more.",
        "Look for something kept from every iteration, such as a list of tensors or a cache.",
        case.waste(),
    )


def near_memory_limit(case: Case) -> Finding | None:
    """Find a node whose peak came close to its limit."""
    node = _fullest_node(case)
    if not node or node.peak_bytes < case.limits.near_memory_limit_fraction * node.limit_bytes:
        return None
    needed_bytes = case.needs.memory_bytes or node.peak_bytes
    reason = f"was {case.size_per_node(node.limit_bytes)}; peak {size(needed_bytes)}"
    evidence = (
        f"It peaked at {size(node.peak_bytes)} of {size(node.limit_bytes)}{_on_node(case, node)}."
    )
    if size(needed_bytes) != size(node.peak_bytes):
        evidence += f" The most that any run or node needed is {size(needed_bytes)}."
    return Finding(
        "Memory was close to its limit",
        evidence,
        f"{_more_memory(case)}, or a slightly larger input will be killed.",
        case.waste(),
        [Line(memory_option(needed_bytes * case.limits.memory_headroom), reason)],
    )


def excess_memory(case: Case) -> Finding | None:
    """Find a completed job that asked for far more memory than any of its runs used."""
    limit_bytes = case.memory_limit_bytes
    needed_bytes = case.needs.memory_with_files_bytes
    measured = case.report["memory"]["peak_bytes"] and (case.nodes or case.accounting_only)
    if not (case.is_slurm_job and case.completed and measured and limit_bytes and needed_bytes):
        return None
    peak_may_be_higher = any(gap["source"] == "memory" for gap in case.report["coverage"]["gaps"])
    if peak_may_be_higher or not _is_worth_cutting(case, limit_bytes, needed_bytes):
        return None
    own_bytes = case.needs.memory_bytes or 0
    included = "the files that it maps or reads again"
    doubt = ""
    kernel_peak_bytes = case.needs.kernel_peak_bytes
    if not kernel_peak_bytes:
        doubt = " The cut is uncertain: samples can miss a spike."
    elif not _is_worth_cutting(case, limit_bytes, max(kernel_peak_bytes, needed_bytes)):
        doubt = (
            " The cut is uncertain: samples can miss a spike, "
            f"and the kernel saw {size(kernel_peak_bytes)} with page cache."
        )
    elif kernel_peak_bytes > needed_bytes:
        needed_bytes = kernel_peak_bytes
        included = "page cache"
    if not doubt and not case.needs.seen_to_the_end:  # A job may need most as it saves its results.
        doubt = " The cut is uncertain: the job's last moments were not measured."
    certain = not doubt
    subject = f"The largest of {case.needs.runs:,} runs" if case.needs.runs > 1 else "The job"
    counting = f", with {included}" if size(needed_bytes) != size(own_bytes) else ""
    evidence = (
        f"{subject} peaked at {size(needed_bytes)} of {case.size_per_node(limit_bytes)}"
        f"{counting}.{doubt}"
    )
    if not certain and any(gap["source"] == SAMPLER for gap in case.report["coverage"]["gaps"]):
        return None  # Only the kernel's peak covers a time without a sampler.
    wanted_bytes = rounded_bytes(needed_bytes * case.limits.memory_headroom)
    gib_seconds = (limit_bytes - wanted_bytes) * (case.job["node_count"] or 1) / GIB * case.seconds
    energy = case.report["energy"]
    modelled = energy["memory"]["basis"] == "modelled" and not energy["unsampled_joules"]["memory"]
    joules = product(gib_seconds, case.report["factors"]["watts_per_gib"]) if modelled else None
    reason = f"was {case.size_per_node(limit_bytes)}; peak {size(needed_bytes)}"
    return Finding(
        "Far more memory than it used",
        evidence,
        "Ask for less memory: the job starts sooner, and others can use the rest.",
        case.waste(
            joules=joules, gib_seconds=gib_seconds, leaves_out=[] if modelled else ["memory"]
        ),
        [Line(memory_option(wanted_bytes), reason, certain)],
    )


def _more_memory(case: Case) -> str:
    return "Ask for more memory" if case.is_slurm_job else "Run it where there is more memory"


def _is_worth_cutting(case: Case, limit_bytes: float, needed_bytes: float) -> bool:
    limits = case.limits
    saved_bytes = limit_bytes - rounded_bytes(needed_bytes * limits.memory_headroom)
    mostly_unused = needed_bytes < limits.excess_memory_fraction * limit_bytes
    return mostly_unused and saved_bytes > limits.excess_memory_gib * GIB


def _fullest_node(case: Case) -> _NodeMemory | None:
    """The sampled node that came closest to its limit."""
    known = [
        _NodeMemory(node, node["memory_peak_bytes"], node["memory_limit_bytes"])
        for node in (sampled.report for sampled in case.nodes)
        if node["memory_peak_bytes"] and node["memory_limit_bytes"]
    ]
    return max(known, key=lambda node: node.peak_bytes / node.limit_bytes, default=None)


def _on_node(case: Case, node: _NodeMemory) -> str:
    return f" on {node.report['name']}" if len(case.job["nodes"]) > 1 else ""


def _steady_growth_bytes(case: Case, node: _NodeMemory) -> float:
    """How much memory grew, or 0 unless it rose in every stage and was not levelling off.

    The first stage is left out, since any job grows as it starts. Each stage is judged by its
    lowest point, so that memory which is freed again and again does not count as growth.
    """
    trend = [point for point in node.report["trends"].get("memory_bytes", ()) if point is not None]
    if len(trend) < 2 * _LEAK_STAGES or (case.report["live"] and case.seconds < _LOADING_SECONDS):
        return 0.0
    edges = [len(trend) * stage // _LEAK_STAGES for stage in range(1, _LEAK_STAGES + 1)]
    lows = [min(trend[first:end]) for first, end in pairwise(edges)]
    rises = [after - before for before, after in pairwise(lows)]
    growth_bytes = trend[-1] - lows[0]
    steady = min(rises) > 0 and min(rises) >= sum(rises) / len(rises) / 2
    large = growth_bytes >= case.limits.leak_fraction * node.limit_bytes
    return growth_bytes if steady and large and trend[-1] >= lows[-1] else 0.0
