"""A job's row as a run, with each figure from the best column that has it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core.slurm_syntax import count_hosts

from .cells import LARGEST_BYTES, NO_NODES, ExitStatus, JobState, RequestedMemory, Tres
from .clock import NEVER, RepeatedTime, settle_repeated_hour
from .gpu_usage import gpu_memory_peak_bytes, gpu_peak_fraction
from .jobstats import GpuUse
from .model import AccountedRun
from .usage import RowUsage, used_by_run

_UNFINISHED = frozenset({"RUNNING", "SUSPENDED", "PENDING"})
_NO_TRES = Tres()
_MOST_NODE_WATTS = 50_000  # More is a meter's counter that has wrapped around.
_SUMMARY_SLACK_SECONDS = 60
_METER_LAG_SECONDS = 60


class JobCells(NamedTuple):
    """The parsed cells of a job's own row, under the names of their columns."""

    JobIDRaw: str | None
    DBIndex: str | None
    Cluster: str | None
    JobName: str | None
    Comment: str | None  # Only the rule that it names.
    AdminComment: GpuUse | None
    User: str | None
    UID: int | None
    Group: str | None
    GID: int | None
    Account: str | None
    Partition: str | None
    QOS: str | None
    State: JobState | None
    ExitCode: ExitStatus | None
    Timelimit: float | None
    TimelimitRaw: float | None
    NodeList: str | None
    Submit: float | None
    Eligible: float | None
    Start: float | None
    End: float | None
    ElapsedRaw: float | None
    Elapsed: float | None
    Suspended: float | None
    AllocTRES: Tres | None
    ReqTRES: Tres | None
    AllocGRES: Tres | None
    ReqGRES: Tres | None
    AllocCPUS: int | None
    CPUTimeRAW: float | None
    CPUTime: float | None
    ReqCPUS: int | None
    AllocNodes: int | None
    NNodes: int | None
    ReqNodes: int | None
    ReqMem: RequestedMemory | None
    ConsumedEnergyRaw: float | None
    ConsumedEnergy: float | None


def build_run(
    job_id: str, cells: JobCells, own: RowUsage, steps: Sequence[RowUsage]
) -> AccountedRun:
    """The run that a job's row describes, with what that row and its steps' rows say it used."""
    state = _state(cells)
    running = state in _UNFINISHED
    exit_status = None if running else cells.ExitCode
    submit, eligible, start, end, elapsed_seconds = _times(cells, state)
    given, asked = cells.AllocTRES or _NO_TRES, cells.ReqTRES or _NO_TRES
    allocated_cpus = cells.AllocCPUS or given.cpus or _cpus_from_cpu_time(cells, elapsed_seconds)
    cpus = allocated_cpus or cells.ReqCPUS or asked.cpus or None
    node_count = (
        cells.AllocNodes
        or given.nodes
        or cells.NNodes
        or _count_nodes(cells.NodeList)
        or cells.ReqNodes
        or asked.nodes
        or (1 if cpus == 1 else None)
    )
    gpus, gpu_model = _gpus(cells, node_count)
    cpu_seconds, memory_peak_bytes = used_by_run(own, steps, running, cpus)
    gpu_fraction = gpu_memory_bytes = None
    summary = None if running else _summary_of_run(cells, gpus, elapsed_seconds)
    if gpus and not running:  # sacct has a step's figures only once it has ended.
        gpu_fraction = gpu_peak_fraction(steps or [own], gpus, gpu_model, elapsed_seconds)
        gpu_memory_bytes = gpu_memory_peak_bytes(steps or [own])
    return AccountedRun(
        id=job_id,
        raw_id=cells.JobIDRaw or (job_id if job_id.isdecimal() else None),
        cluster=cells.Cluster,
        name=cells.JobName,
        rule=cells.Comment,
        user=cells.User,
        uid=cells.UID,
        group=cells.Group,
        gid=cells.GID,
        account=cells.Account,
        partition=cells.Partition,
        qos=cells.QOS,
        state=state,
        cancelled_by_uid=cells.State.cancelled_by_uid if cells.State else None,
        exit_code=exit_status.code if exit_status else None,
        exit_signal=exit_status.signal if exit_status else None,
        submit_unix_seconds=submit,
        eligible_unix_seconds=eligible,
        start_unix_seconds=start,
        end_unix_seconds=end,
        elapsed_seconds=elapsed_seconds,
        time_limit_seconds=cells.Timelimit or cells.TimelimitRaw or None,
        node_list=None if cells.NodeList == NO_NODES else cells.NodeList,
        node_count=node_count,
        cpus=cpus,
        gpus=gpus,
        gpu_model=gpu_model,
        memory_bytes=_memory_bytes(cells, cpus, node_count),
        billing=given.billing,
        shards=given.shards,
        allocated=bool(allocated_cpus) if cpus else None,
        cpu_seconds=cpu_seconds,
        memory_peak_bytes=memory_peak_bytes,
        gpu_peak_fraction=gpu_fraction,
        gpu_mean_fraction=summary.busy_fraction if summary else None,
        gpu_memory_peak_bytes=(summary.memory_peak_bytes if summary else None) or gpu_memory_bytes,
        slurm_energy_joules=None if running else _energy(cells, node_count, elapsed_seconds),
        database_row=cells.DBIndex,
        step_count=len(steps),
    )


def _state(cells: JobCells) -> str | None:
    """The run's state.

    Slurm 22.05 can close a resized job's new record early. A suspension then writes RUNNING or
    SUSPENDED over its state, for good.
    """
    state = cells.State.name if cells.State else None
    start, submit, end = cells.Start, cells.Submit, cells.End
    is_closed_after_resize = start and submit and end and start < submit <= end
    return "RESIZING" if is_closed_after_resize and state in ("RUNNING", "SUSPENDED") else state


def _summary_of_run(cells: JobCells, gpus: int | None, seconds: float | None) -> GpuUse | None:
    """Jobstats' figures, if they are of all this run's GPUs and of its length.

    A requeued job's record can carry the summary of another of its runs.
    """
    use = cells.AdminComment
    if not use or not seconds or use.gpus != gpus:
        return None
    return use if abs(use.seconds - seconds) <= _SUMMARY_SLACK_SECONDS else None


def _energy(cells: JobCells, node_count: int | None, elapsed_seconds: float | None) -> float | None:
    """The joules in the job's own row. Its steps' would count a node once for each that overlap."""
    given = cells.AllocTRES or _NO_TRES
    joules = cells.ConsumedEnergyRaw or given.energy_joules or cells.ConsumedEnergy
    nodes = node_count or cells.AllocCPUS
    if joules and nodes and elapsed_seconds is not None:
        seconds = elapsed_seconds + (cells.Suspended or 0) + _METER_LAG_SECONDS
        return joules if joules <= _MOST_NODE_WATTS * nodes * seconds else None
    return joules


def _times(cells: JobCells, state: str | None) -> tuple[float | None, ...]:
    """Submit, eligible, start and end in Unix seconds, and the elapsed seconds.

    Of the last three, one that the row lacks is derived from the other two.
    """
    elapsed = cells.Elapsed if cells.ElapsedRaw is None else cells.ElapsedRaw
    suspended = cells.Suspended or 0
    times: tuple[float | None, ...] = cells.Submit, cells.Eligible, cells.Start, cells.End
    if RepeatedTime in map(type, times):
        times = settle_repeated_hour(times, None if elapsed is None else elapsed + suspended)
    submit, eligible, start, end = times
    if not end or state in _UNFINISHED:  # The end of a running job is at most a forecast.
        end = None
    if state == "PENDING" or (not elapsed and _never_started(cells, elapsed, state)):
        start = None
        elapsed = 0.0
    elif not start:
        if end and elapsed is not None and end > elapsed + suspended:
            start = end - elapsed - suspended
        else:
            start = None
    elif elapsed is None:
        elapsed = end - start - suspended if end and end - start >= suspended else None
    elif end is None and state is not None and state not in _UNFINISHED:
        end = start + elapsed + suspended
    return submit or None, eligible or None, start, end, elapsed


def _cpus_from_cpu_time(cells: JobCells, elapsed_seconds: float | None) -> int | None:
    """The CPUs that `CPUTime` implies. It is allocated CPUs × elapsed, not what was used."""
    core_seconds = cells.CPUTimeRAW or cells.CPUTime
    if not core_seconds or not elapsed_seconds:
        return None
    cpus, remainder = divmod(core_seconds, elapsed_seconds)
    return int(cpus) if not remainder and cpus < 2**31 else None


def _never_started(cells: JobCells, elapsed_seconds: float | None, state: str | None) -> bool:
    # Old releases give a job that was cancelled in the queue its end as its start.
    if cells.Start == NEVER or cells.NodeList == NO_NODES:
        return True
    has_no_trace = cells.Start is None and cells.NodeList is None
    return has_no_trace and elapsed_seconds == 0 and state == "CANCELLED"


def _gpus(cells: JobCells, node_count: int | None) -> tuple[int | None, str | None]:
    """The job's number of GPUs, and their model."""
    tres = cells.AllocTRES or cells.ReqTRES or _NO_TRES
    if not tres.gpus:  # Sites that keep GPUs out of their TRES have them in the old columns.
        if cells.AllocGRES:
            return cells.AllocGRES.gpus, cells.AllocGRES.gpu_model
        if cells.ReqGRES:
            return (cells.ReqGRES.gpus or 0) * (node_count or 1), cells.ReqGRES.gpu_model
    return tres.gpus, tres.gpu_model


def _memory_bytes(cells: JobCells, cpus: int | None, node_count: int | None) -> int | None:
    """The memory of the whole job: what it was given, or else what it asked for."""
    memory_bytes = cells.AllocTRES.memory_bytes if cells.AllocTRES else None
    if not memory_bytes and cells.ReqMem:
        count = {"cpu": cpus, "node": node_count, "job": 1}[cells.ReqMem.per]
        memory_bytes = cells.ReqMem.size_bytes * (count or 0)
    if memory_bytes and memory_bytes <= LARGEST_BYTES:
        return memory_bytes
    return cells.ReqTRES.memory_bytes if cells.ReqTRES else None


def _count_nodes(node_list: str | None) -> int | None:
    nodes = count_hosts(node_list) if node_list and node_list != NO_NODES else 0
    return nodes if 0 < nodes < 2**31 else None
