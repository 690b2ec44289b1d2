"""The controller's record of a job, as squeue prints it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from kempnerpulse.core.job import Job
from kempnerpulse.core.slurm_syntax import (
    count_gpus,
    count_gres,
    expand_hostlist,
    parse_bytes,
    parse_duration,
    parse_int,
    parse_tres,
)
from kempnerpulse.core.tasks import rule_in

# A job in one of these states holds its nodes, and how it ends is not yet decided.
UNSETTLED_STATES = frozenset({"COMPLETING", "CONFIGURING", "RUNNING", "SIGNALING", "STAGE_OUT"})

QUEUE_FIELDS = (
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "HetJobID",
    "HetJobOffset",
    "RestartCnt",
    "State",
    "QOS",
    "TimeLimit",
    "SubmitTime",
    "StartTime",
    "EndTime",
    "TimeUsed",
    "tres-alloc",
    "NumTasks",
    "NodeList",
    "Name",
    "Comment",
)


@dataclass(frozen=True)
class QueueEntry:
    """What the controller holds about a job. After a requeue, that is already the next run."""

    fields: dict[str, str]  # By the names in QUEUE_FIELDS.

    @property
    def raw_id(self) -> str:
        """The job's own number, which for an array's task differs from the array's."""
        return self.fields["JobID"]

    @property
    def state(self) -> str:
        """The job's state, such as RUNNING."""
        return self.fields["State"]

    @property
    def restart_count(self) -> int:
        """How often the job has been requeued."""
        return parse_int(self.fields["RestartCnt"]) or 0

    def complete_ended(self, job: Job) -> Job:
        """Like `complete`, for a job whose epilog has run on all of its nodes.

        If the controller's job goes on or has ended with other nodes, it was resized, and this part
        of it gets the state RESIZING.
        """
        completed = self.complete(job)
        nodes = parse_int(parse_tres(self.fields["tres-alloc"]).get("node"))
        shrunk = self.state == "RUNNING" or nodes not in (None, len(job["nodes"]))
        # A job that is completing lists only the nodes that it still holds.
        if self.state not in UNSETTLED_STATES and self.fields["NodeList"] not in ("", "N/A"):
            shrunk |= set(job["nodes"]).isdisjoint(expand_hostlist(self.fields["NodeList"]))
        if not shrunk or completed["state"] == "REQUEUED":
            return completed
        # These nodes were given back, and the controller's totals are those of the others.
        job = job.copy()
        for name in ("id", "array_job_id", "array_task_id", "name", "qos", "time_limit_seconds"):
            job[name] = completed[name]
        job["state"] = "RESIZING"
        return job

    def complete(self, job: Job) -> Job:
        """A copy of `job` with what the hooks could not know, such as its name and state."""
        slurm = self.fields
        job = job.copy()
        job["name"] = slurm["Name"]
        if rule := rule_in(slurm["Comment"]):
            job["rule"] = rule
        job["qos"] = slurm["QOS"].replace("(null)", "") or None
        job["time_limit_seconds"] = parse_duration(slurm["TimeLimit"])
        if slurm["ArrayTaskID"].isdigit():
            job["array_job_id"] = slurm["ArrayJobID"]
            job["array_task_id"] = slurm["ArrayTaskID"]
            job["id"] = f"{slurm['ArrayJobID']}_{slurm['ArrayTaskID']}"
        elif parse_int(slurm["HetJobID"]):
            job["id"] = f"{slurm['HetJobID']}+{slurm['HetJobOffset']}"
        if self.restart_count > job["restart_count"]:
            job["state"] = "REQUEUED"
            return job

        tres = parse_tres(slurm["tres-alloc"])
        types = (name.partition(":")[2] for name in tres if name.startswith("gres/gpu:"))
        job["gpu_model"] = "+".join(sorted(types)).lower() or None
        job["state"] = None if self.state in UNSETTLED_STATES else self.state
        job["cpus"] = parse_int(tres.get("cpu")) or job["cpus"]
        job["tasks"] = parse_int(slurm["NumTasks"]) or None
        job["gpus"] = count_gpus(tres) or (0 if "gres/shard" in tres else None)
        job["shards"] = count_gres(tres, "shard") or 0
        if tres:  # Slurm leaves out a TRES that is 0.
            job["billing"] = parse_int(tres.get("billing")) or 0
        job["memory_bytes"] = parse_bytes(tres.get("mem", "")) or None
        job["submit_unix_seconds"] = parse_int(slurm["SubmitTime"])
        start = parse_int(slurm["StartTime"])
        end = parse_int(slurm["EndTime"])
        used_seconds = parse_duration(slurm["TimeUsed"])  # Leaves out time spent suspended.
        if start and end and used_seconds is not None and self.state != "RUNNING":
            job["start_unix_seconds"] = start
            job["end_unix_seconds"] = end
            job["elapsed_seconds"] = used_seconds
        return job


def select_entries(job_id: str, load: Callable[[int], list[QueueEntry]]) -> list[QueueEntry]:
    """The entries that 123, 123_7 or 123+1 means, among those that `load` gives for 123.

    Releases of squeue read the suffixes differently, and pyslurm does not read them at all.
    """
    match = re.fullmatch(r"([0-9]{1,10})(?:([_+])([0-9]{1,10}))?", job_id)
    if not match or not 0 < int(match[1]) < 2**31:
        return []
    number = int(match[1])
    separator = match[2]
    index = int(match[3] or 0)

    def wanted(entry: QueueEntry) -> bool:
        slurm = entry.fields
        if separator == "_":
            return slurm["ArrayJobID"] == str(number) and _includes_task(
                slurm["ArrayTaskID"], index
            )
        if separator == "+":
            return (slurm["HetJobID"], slurm["HetJobOffset"]) == (str(number), str(index))
        return str(number) in (slurm["JobID"], slurm["ArrayJobID"], slurm["HetJobID"])

    return sorted(filter(wanted, load(number)), key=lambda entry: int(entry.raw_id))


def _includes_task(tasks: str, task: int) -> bool:
    """Whether a list such as `1,4-20:2%5` has a task. Tasks that wait share one such entry."""
    ranges = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", tasks.partition("%")[0])
    return any(
        task in range(int(first), int(last or first) + 1, int(step or 1))
        for first, last, step in ranges
    )
