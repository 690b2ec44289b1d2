"""A job's row as a run: each figure from the best column that has it."""

from __future__ import annotations

from typing import Any

from kempnerpulse.core.slurm_syntax import count_hosts

from .cells import NO_NODES, Tres
from .clock import Twofold, settle

JOB_COLUMNS = (
    *("JobIDRaw", "Cluster", "JobName", "User", "UID", "Group", "GID", "Account", "Partition"),
    *("QOS", "State", "ExitCode", "Timelimit", "TimelimitRaw", "NodeList"),
    *("Submit", "Eligible", "Start", "End", "ElapsedRaw", "Elapsed", "Suspended"),
    *("AllocTRES", "ReqTRES", "AllocGRES", "ReqGRES", "AllocCPUS", "ReqCPUS"),
    *("AllocNodes", "NNodes", "ReqNodes", "ReqMem"),
)
_STATE, _TIMES, _RESOURCES = map(JOB_COLUMNS.index, ("State", "Submit", "AllocTRES"))
UNFINISHED = frozenset({"RUNNING", "SUSPENDED", "PENDING"})
_NO_TRES = Tres()
_LARGEST_BYTES = 2**63 - 1


def run_fields(job: str, values: list[Any]) -> list[Any]:
    """The fields of an AccountedRun, up to its usage, from the values of JOB_COLUMNS."""
    raw_id, cluster, *names = values[:_STATE]
    outcome, exit_status, limit_seconds, raw_limit_seconds, node_list = values[_STATE:_TIMES]
    state, cancelled_by_uid = outcome or (None, None)
    exit_code, exit_signal = exit_status if exit_status and state not in UNFINISHED else (None,) * 2
    return [
        *(job, raw_id or (job if job.isdecimal() else None), cluster, 0, *names),
        *(state, cancelled_by_uid, exit_code, exit_signal),
        *_times(values[_TIMES:_RESOURCES], state, node_list),
        limit_seconds or raw_limit_seconds or None,
        None if node_list == NO_NODES else node_list,
        *_resources(values[_RESOURCES:], node_list),
    ]


def _times(values: list[Any], state: str | None, node_list: str | None) -> tuple[float | None, ...]:
    """Submit, eligible, start, end and elapsed."""
    submit, eligible, start, end, elapsed, spelled_elapsed, suspended = values
    if elapsed is None:
        elapsed = spelled_elapsed
    suspended = suspended or 0
    if Twofold in (type(submit), type(eligible), type(start), type(end)):
        span = None if elapsed is None else elapsed + suspended
        submit, eligible, start, end = settle((submit, eligible, start, end), span)
    submit, eligible = submit or None, eligible or None
    if not end or state in UNFINISHED:  # The end of a running job is at most a forecast.
        end = None
    if state == "PENDING" or (not elapsed and _never_started(start, elapsed, state, node_list)):
        return submit, eligible, None, end, 0.0
    if not start:
        known = end and elapsed is not None and end > elapsed + suspended
        start = end - elapsed - suspended if known else None
    elif elapsed is None:
        elapsed = end - start - suspended if end and end - start >= suspended else None
    elif end is None and state is not None and state not in UNFINISHED:
        end = start + elapsed + suspended
    return submit, eligible, start, end, elapsed


def _never_started(
    start: float | None, elapsed: float | None, state: str | None, node_list: str | None
) -> bool:
    # Old releases give a job that was cancelled in the queue its end as its start.
    if start == 0 or node_list == NO_NODES:
        return True
    return start is None and elapsed == 0 and state == "CANCELLED" and node_list is None


def _resources(values: list[Any], node_list: str | None) -> tuple[Any, ...]:
    """Nodes, CPUs, GPUs, their model, bytes of memory, and whether the CPUs were allocated."""
    given, asked, given_gres, asked_gres, cpus, asked_cpus, *node_counts, memory = values
    gpus = given or asked or _NO_TRES
    given, asked = given or _NO_TRES, asked or _NO_TRES
    allocated = bool(cpus or given.cpus)
    cpus = cpus or given.cpus or asked_cpus or asked.cpus or None
    nodes = node_counts[0] or given.nodes or node_counts[1] or _count_nodes(node_list)
    nodes = nodes or node_counts[2] or asked.nodes or (1 if cpus == 1 else None)
    gpu_count, gpu_model = gpus.gpus, gpus.gpu_model
    if not gpu_count:  # Sites that keep GPUs out of their TRES have them in the old columns.
        if given_gres:
            gpu_count, gpu_model = given_gres.gpus, given_gres.gpu_model
        elif asked_gres:
            gpu_count, gpu_model = asked_gres.gpus * (nodes or 1), asked_gres.gpu_model
    memory_bytes = given.memory_bytes
    if not memory_bytes and memory:
        memory_bytes = memory[0] * ({"c": cpus, "n": nodes}.get(memory[1], 1) or 0)
    if not memory_bytes or memory_bytes > _LARGEST_BYTES:
        memory_bytes = asked.memory_bytes
    return nodes, cpus, gpu_count, gpu_model, memory_bytes, allocated if cpus else None


def _count_nodes(node_list: str | None) -> int | None:
    nodes = count_hosts(node_list) if node_list and node_list != NO_NODES else 0
    return nodes if 0 < nodes < 2**31 else None
