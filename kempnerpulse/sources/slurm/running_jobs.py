"""All jobs that hold nodes now, from one question to the controller."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from kempnerpulse.core.slurm_syntax import (
    count_gpus,
    expand_hostlist,
    parse_bytes,
    parse_duration,
    parse_int,
    parse_tres,
)

from .process import SlurmUnavailable, run_slurm
from .queue_entry import QUEUE_FIELDS, QueueEntry
from .via_commands import query_table

KEEP_MARK = "kpulse:keep"
_FIELDS = (
    *QUEUE_FIELDS,
    *("Cluster", "UserName", "UserID", "Account", "Partition", "Reservation", "BatchFlag"),
)
_IDENTITY = ("cluster", "raw_id", "restart_count", "start_unix_seconds", "uid")
_ROUNDING_SECONDS = 2  # Slurm counts whole seconds.


class CancelInDoubt(SlurmUnavailable):
    """The controller has not said whether a cancel has ended the job."""


class RunningJob(NamedTuple):
    """The controller's facts of a job that runs or is suspended."""

    id: str  # As users type it. Unlike the raw id, it never also means a whole array.
    raw_id: str
    restart_count: int
    cluster: str
    name: str
    user: str
    uid: int | None
    account: str | None
    partition: str
    qos: str | None
    reservation: str | None
    state: str
    start_unix_seconds: int
    elapsed_seconds: float
    suspended_seconds: float
    nodes: Sequence[str]
    cpus: int | None
    gpus: int | None  # None: the cluster's accounting does not count GPUs, or the job has none.
    gpu_model: str | None
    memory_bytes: int | None
    is_batch: bool
    asks_to_be_kept: bool
    entry: QueueEntry

    @property
    def is_heterogeneous(self) -> bool:
        return "+" in self.id

    def is_same_run(self, other: RunningJob) -> bool:
        """False if the other is another job with this id, or this job after a requeue."""
        return all(getattr(self, name) == getattr(other, name) for name in _IDENTITY)

    def matches(self, filters: Mapping[str, Sequence[str]]) -> bool:
        """True if it passes the usual filters, whose keys are among its fields."""
        return all(
            (getattr(self, name) or "unknown") in values
            for name, values in filters.items()
            if values
        )


def query_running_jobs(raw_id: str | None = None) -> list[RunningJob]:
    """Every such job that the caller may see, or the one with this id.

    It raises SlurmUnavailable if the controller does not answer.
    """
    command = ["squeue", "--local", "--states=RUNNING,SUSPENDED"]
    try:
        rows = query_table([*command, f"--jobs={raw_id}"] if raw_id else command, _FIELDS)
    except SlurmUnavailable as error:
        if raw_id and "Invalid job id" in str(error):
            return []
        raise
    # squeue has taken its own time by now, so a suspension can only be overrated.
    now = time.time()
    return [_job(row, now) for row in rows if raw_id in (None, row["JobID"])]


def _job(row: dict[str, str], now: float) -> RunningJob:
    job_id = row["JobID"]
    if row["ArrayTaskID"].isdigit():
        job_id = f"{row['ArrayJobID']}_{row['ArrayTaskID']}"
    elif parse_int(row["HetJobID"]):
        job_id = f"{row['HetJobID']}+{row['HetJobOffset']}"
    start = parse_int(row["StartTime"]) or 0
    elapsed_seconds = parse_duration(row["TimeUsed"]) or 0.0
    suspended_seconds = now - start - elapsed_seconds
    cpus, gpus, gpu_model, memory_bytes = _allocation(row["tres-alloc"])
    return RunningJob(
        id=job_id,
        raw_id=row["JobID"],
        restart_count=parse_int(row["RestartCnt"]) or 0,
        cluster=row["Cluster"],
        name=row["Name"],
        user=row["UserName"],
        uid=parse_int(row["UserID"]),
        account=_text(row["Account"]),
        partition=row["Partition"],
        qos=_text(row["QOS"]),
        reservation=_text(row["Reservation"]),
        state=row["State"],
        start_unix_seconds=start,
        elapsed_seconds=elapsed_seconds,
        suspended_seconds=suspended_seconds if suspended_seconds >= _ROUNDING_SECONDS else 0.0,
        nodes=_nodes(row["NodeList"]),
        cpus=cpus,
        gpus=gpus,
        gpu_model=gpu_model,
        memory_bytes=memory_bytes,
        is_batch=row["BatchFlag"] != "0",
        asks_to_be_kept=KEEP_MARK in row["Comment"].lower(),
        entry=QueueEntry(row),
    )


def _text(cell: str) -> str | None:
    return None if cell in ("", "(null)") else cell


@cache  # Thousands of jobs have only a few dozen shapes.
def _allocation(text: str) -> tuple[int | None, int | None, str | None, int | None]:
    """The CPUs, the GPUs, their type and the bytes of memory in a list of TRES."""
    tres = parse_tres(text)
    types = (name.partition(":")[2] for name in tres if name.startswith("gres/gpu:"))
    return (
        parse_int(tres.get("cpu")),
        count_gpus(tres),
        "+".join(sorted(types)).lower() or None,
        parse_bytes(tres.get("mem", "")) or None,
    )


@cache
def _nodes(host_list: str) -> Sequence[str]:
    return tuple(expand_hostlist(host_list))


def cancel_job(job: RunningJob) -> None:
    """Cancel this run, or raise CancelInDoubt, or SlurmUnavailable with the reason why it goes on.

    The filters spare a job that was requeued or suspended a moment ago. scancel says nothing when
    they do, and may fail by a timeout after it has acted, so the controller is asked afterwards.
    """
    failure = None
    try:
        run_slurm("scancel", "--state=RUNNING", f"--user={job.uid}", job.id)
    except SlurmUnavailable as error:
        failure = str(error)
    try:
        goes_on = any(job.is_same_run(after) for after in query_running_jobs(job.raw_id))
    except SlurmUnavailable as error:
        raise CancelInDoubt(failure or str(error)) from None
    if goes_on:
        raise SlurmUnavailable(
            failure or "Slurm did not cancel it. Policies must run as root or an operator."
        )
    if failure:
        raise CancelInDoubt(failure)
