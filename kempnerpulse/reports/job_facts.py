"""A report's facts of its run: who ran it, when, and on what."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from collections.abc import Sequence
from typing import Literal, TypedDict

from kempnerpulse.core.job import Source
from kempnerpulse.core.slurm_records import Request, StepTotals
from kempnerpulse.core.slurm_syntax import expand_hostlist
from kempnerpulse.core.tasks import Manager, task_of
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.summary.model import Summary


class JobFacts(TypedDict):
    """What Slurm and the hooks know of a run.

    It has the keys of `Job`, whose step records are among the report's steps instead. More may be
    unknown, since accounting also lists jobs that never ran.
    """

    cluster: str | None
    raw_id: str | None
    id: str
    array_job_id: str | None
    array_task_id: str | None
    restart_count: int | None
    source: Source | Literal["accounting"]
    name: str | None
    user: str | None
    uid: int | None
    account: str | None
    partition: str | None
    qos: str | None
    state: str | None
    exit_code: int | None
    exit_signal: int | None
    submit_unix_seconds: float | None
    start_unix_seconds: float | None
    end_unix_seconds: float | None
    elapsed_seconds: float | None
    time_limit_seconds: float | None
    nodes: list[str]
    cpus: int | None
    tasks: int | None
    gpus: int | None
    gpu_model: str | None
    memory_bytes: int | None
    billing: int | None  # Slurm's TRES of that name.
    shards: int | None
    node_count: int | None  # Accounting may give a count without the names.
    suspended_seconds: float | None  # From the start to the end, and not in `elapsed_seconds`.
    request: Request | None
    highest_step_exit_code: int | None
    step_totals: StepTotals | None
    failed_step_count: int | None  # In the ledger's accounting record, if that shows any.
    task: str | None  # Its kind of task.
    workflow_manager: Manager | None  # Which knows it by that name.


def job_facts(summary: Summary | None, run: RunRow, patterns: Sequence[str]) -> JobFacts:
    """The facts of the ledger's row, and from the profile those that the ledger does not keep."""
    profiled = summary["job"] if summary else None
    nodes = profiled["nodes"] if profiled else expand_hostlist(run["node_list"] or "")
    task = task_of(run["name"], run["rule"], patterns)
    facts: JobFacts = {
        "cluster": run["cluster"],
        "raw_id": run["raw_id"],
        "id": run["id"],
        "array_job_id": profiled["array_job_id"] if profiled else None,
        "array_task_id": profiled["array_task_id"] if profiled else None,
        "restart_count": profiled["restart_count"] if profiled else None,
        "source": profiled["source"] if profiled else "accounting",
        "name": run["name"],
        "user": run["user"],
        "uid": run["uid"],
        "account": run["account"],
        "partition": run["partition"],
        "qos": run["qos"],
        "state": run["state"],
        "exit_code": run["exit_code"],
        "exit_signal": run["exit_signal"],
        "submit_unix_seconds": run["submit_unix_seconds"],
        "start_unix_seconds": run["start_unix_seconds"],
        "end_unix_seconds": run["end_unix_seconds"],
        "elapsed_seconds": run["elapsed_seconds"],
        "time_limit_seconds": run["time_limit_seconds"],
        "nodes": nodes,
        "cpus": run["cpus"],
        "tasks": profiled["tasks"] if profiled else None,
        "gpus": run["gpus"],
        "gpu_model": run["gpu_model"],
        "memory_bytes": run["memory_bytes"],
        "billing": _held(run["billing_seconds"], run),
        "shards": _held(run["shard_seconds"], run),
        "node_count": len(nodes) or run["node_count"],
        "suspended_seconds": run["suspended_seconds"],
        "request": profiled.get("request") if profiled else None,
        "highest_step_exit_code": profiled.get("highest_step_exit_code") if profiled else None,
        "step_totals": profiled.get("step_totals") if profiled else None,
        "failed_step_count": run["failed_step_count"],
        "task": task.name,
        "workflow_manager": task.manager,
    }
    array, _, index = facts["id"].partition("_")
    if array.isdecimal() and index.isdecimal() and facts["source"] in ("hooks", "accounting"):
        facts["array_job_id"] = array
        facts["array_task_id"] = index
    return facts


def _held(seconds: float | None, run: RunRow) -> int | None:
    """How many the run held of something of which the ledger's row has only the seconds."""
    elapsed = run["elapsed_seconds"]
    return round(seconds / elapsed) if seconds is not None and elapsed else None
