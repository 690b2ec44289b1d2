"""Rules about jobs that waited for storage: for their files, or for memory that was evicted."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.maths import most, total
from kempnerpulse.core.metrics import processes as metrics
from kempnerpulse.core.units import duration, percent, size
from kempnerpulse.reports.finding_model import FindingId
from kempnerpulse.reports.host_model import ProcessReport
from kempnerpulse.reports.model import NodeReport

from .case import MIB, Case, Finding, Line
from .held_back import SYMPTOMS_OF_WAITING, gpus_kept_busy, waiting_waste
from .io_course import moves_data, moving_idle_seconds
from .programs import is_pegged, named, node_total, programs_of, wanted_seconds
from .sbatch import memory_option

_MOST_WAITING_CORES = 0.5  # A program that moves data with less CPU time mostly waits for it.
_LEAST_TURNOVERS = 2  # How often a thrashing job reads as much again as its memory holds.
_LEAST_FAULTS_PER_SECOND = 100


def io_bound(case: Case) -> Finding | None:
    """Find a job whose CPUs or GPUs stood idle while it waited for files."""
    nodes = [node.report for node in case.nodes]
    suspects = [] if gpus_kept_busy(case) else nodes
    waits = [(node, seconds) for node in suspects if (seconds := _io_wait_seconds(case, node))]
    symptoms: Sequence[FindingId] = ("data-starved", *SYMPTOMS_OF_WAITING)
    if waits:
        nodes = [node for node, _ in waits]
        seconds = max(seconds for _, seconds in waits)
        how = f"waited for I/O for {percent(min(1.0, seconds / case.seconds))} of the run"
    elif streaming := [node for node in suspects if _only_moved_data(case, node)]:
        nodes = streaming
        seconds = case.working_seconds
        how = "hardly used a CPU, but moved data for most of the run"
    elif seconds := moving_idle_seconds(case):
        how = f"spent {duration(seconds)} on reading and writing alone"
        symptoms = ()  # The other rules leave this time out.
    else:
        return None
    subject = named(case, _most_blocked(programs_of(case, nodes)))
    return Finding(
        "The job waited for I/O",
        f"{_bytes_moved(case)}{subject} {how}.",
        "Read and write less, in larger pieces or on faster storage such as a local disk, or do "
        "it in the background. More CPUs will not help.",
        waiting_waste(case, nodes, seconds),
        also_hides=symptoms,
    )


def _io_wait_seconds(case: Case, node: NodeReport) -> float:
    """How long a node's processes were blocked, or 0 if that did not hold the job back."""
    names = (metrics.BLOCKED.name, "io_stall_seconds")
    seconds = most(node_total(case, node, name) for name in names) or 0.0
    run_seconds = case.seconds
    if case.used_gpus:  # An idle start is a finding of its own, and may hold all of the waiting.
        seconds -= case.seconds - case.working_seconds
        run_seconds = case.working_seconds
    elif (node["cpu_efficiency"] or 0) >= 1 - case.limits.io_wait_fraction:
        return 0.0
    if seconds <= 0 or seconds < case.limits.io_wait_fraction * run_seconds:
        return 0.0
    # One thread that computes flat out sets the pace, whatever another waits for meanwhile.
    for program in programs_of(case, [node]):
        mostly_blocked = (program["blocked_fraction"] or 0) >= 2 * case.limits.io_wait_fraction
        if is_pegged(case, program) and not mostly_blocked:
            return 0.0
    return seconds


def _only_moved_data(case: Case, node: NodeReport) -> bool:
    """True if a node moved much data all along, and no program did much else.

    The clients of some network file systems wait in a way that the kernel does not count as I/O.
    """
    moved = total(node_total(case, node, one.name) for one in (metrics.READ, metrics.WRITTEN))
    if not moved or moved < case.limits.io_mib_per_second * MIB * case.seconds:
        return False
    cores = [wanted_seconds(one) / case.seconds for one in programs_of(case, [node])]
    used_cores = (node["cpu_seconds"] or 0) / case.seconds
    return max(used_cores, *cores, 0) < _MOST_WAITING_CORES and moves_data(case, 0, case.seconds)


def _most_blocked(programs: Sequence[ProcessReport]) -> list[ProcessReport]:
    """The programs that were blocked longest or, if none was, that moved most."""

    def moved_bytes(one: ProcessReport) -> float:
        return (one["read_bytes"] or 0) + (one["write_bytes"] or 0)

    if longest := most(one["blocked_seconds"] for one in programs):
        return [one for one in programs if one["blocked_seconds"] >= longest / 2]
    largest = most(map(moved_bytes, programs))
    return [one for one in programs if largest and moved_bytes(one) >= largest / 2]


def _bytes_moved(case: Case) -> str:
    """The start of a sentence that says how much the job read and wrote."""
    io = case.report["io"]
    read = most([io["read_bytes"], io["storage_read_bytes"]])
    if read is None or io["write_bytes"] is None:
        return "In this job, "
    return f"The job read {size(read)} and wrote {size(io['write_bytes'])}; "


def memory_thrashing(case: Case) -> Finding | None:
    """Find a job whose memory could not hold what it kept using."""
    nodes = [node.report for node in case.nodes if _thrashed(case, node.report)]
    if not nodes or gpus_kept_busy(case):
        return None
    programs = programs_of(case, nodes)
    most_faults = most(one["major_faults"] for one in programs)
    faulting = [one for one in programs if most_faults and one["major_faults"] >= most_faults / 2]
    seconds = max(_memory_wait_seconds(case, node) for node in nodes)
    evidence = f"Pages of {named(case, faulting)} were evicted and fetched again"
    if refault_bytes := total(node_total(case, node, "memory_refault_bytes") for node in nodes):
        evidence += f": {size(refault_bytes)} in all"
    limit_bytes = case.memory_limit_bytes
    lines = []
    action = "Free some memory, or work on a part of the data at a time."
    if limit_bytes and case.job["source"] != "run":
        evidence += f", with a limit of {case.size_per_node(limit_bytes)}"
        action = "Ask for enough memory to hold the files that it maps, or read them in order."
        reason = f"was {case.size_per_node(limit_bytes)}; it may need more still"
        lines = [Line(memory_option(2 * limit_bytes), reason, certain=False)]
    if seconds:
        evidence += (
            f". It waited for them for {percent(min(1.0, seconds / case.seconds))} of the run"
        )
    return Finding(
        "Memory was too small for the data in use",
        f"{evidence}.",
        action,
        waiting_waste(case, nodes, seconds),
        lines,
        at_stake=case.whole_run_waste(),
    )


def _memory_wait_seconds(case: Case, node: NodeReport) -> float:
    names = ("memory_stall_seconds", metrics.PAGING.name)
    return most(node_total(case, node, name) for name in names) or 0.0


def _thrashed(case: Case, node: NodeReport) -> bool:
    """True if the node's processes kept faulting on pages that they had held before.

    A first pass over a mapped file faults too, and a second pass with read() evicts pages too.
    Neither is a sign that more memory would help much.
    """
    least_seconds = case.limits.memory_wait_fraction * case.seconds
    waited = _memory_wait_seconds(case, node) >= least_seconds > 0
    faults = node_total(case, node, "major_faults") or 0
    refault_bytes = node_total(case, node, "memory_refault_bytes")
    limit_bytes = node["memory_limit_bytes"]
    if refault_bytes and limit_bytes and refault_bytes >= _LEAST_TURNOVERS * limit_bytes:
        # From fast storage, the cost is the kernel's CPU time rather than a wait.
        is_rapid = refault_bytes >= case.limits.io_mib_per_second * MIB * case.seconds
        faulted = faults >= _LEAST_FAULTS_PER_SECOND * case.seconds
        if (waited and faults >= case.seconds) or (faulted and is_rapid):
            return True
    # The kernel's pressure counts only pages that were held before, also those in swap.
    names = ("memory_stall_seconds", "node_memory_stall_seconds")
    pressure_seconds = most(node_total(case, node, name) for name in names) or 0
    return waited and pressure_seconds >= least_seconds and faults >= case.seconds
