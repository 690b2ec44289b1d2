"""A script that puts one question to pyslurm, and prints JSON as squeue or sinfo would word it.

Arguments: the directory that holds pyslurm, the question, and for `queue` a job number.
It uses pyslurm's older `job` and `node` classes, which alone give allocated TRES and used GRES.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any

_UNREACHABLE = ("Unable to contact slurm controller", "Socket timed out")


def cluster_name() -> str:
    """The cluster's name. Releases of pyslurm keep it under different attributes."""
    import pyslurm

    config = pyslurm.slurmctld.Config.load()
    return str(getattr(config, "cluster_name", None) or config.cluster)


def queue(number: str) -> list[dict[str, str]]:
    """The rows of QUEUE_FIELDS for a job number."""
    import pyslurm

    try:
        try:
            jobs = pyslurm.job().find_id(int(number))
        except TypeError:
            jobs = pyslurm.job().find_id(_EncodesToInt(number))
    except ValueError as error:
        if "Invalid job id" in str(error):
            return []
        raise
    return [_squeue_row(job) for job in jobs]


class _EncodesToInt(str):
    """A job id for pyslurm 24.11.0, which encodes it and then hands the result to C as an int."""

    def encode(self, *_: Any, **__: Any) -> Any:
        return int(self)


def _squeue_row(job: dict[str, Any]) -> dict[str, str]:
    limit_minutes = job["time_limit"]
    row = {
        "JobID": job["job_id"],
        "ArrayJobID": job["array_job_id"] or job["job_id"],
        "ArrayTaskID": job["array_task_str"] or job["array_task_id"],
        "HetJobID": job["het_job_id"],
        "HetJobOffset": job["het_job_offset"],
        "RestartCnt": job["restart_cnt"],
        "State": job["job_state"],
        "QOS": job["qos"] or "(null)",
        "TimeLimit": _duration_text(limit_minutes * 60)
        if isinstance(limit_minutes, int)
        else "UNLIMITED",
        "SubmitTime": job["submit_time"],
        "StartTime": job["start_time"] or None,
        "EndTime": job["end_time"] or None,
        "TimeUsed": _duration_text(job["run_time"] if job["start_time"] else 0),
        "tres-alloc": job["tres_alloc_str"] or job["tres_req_str"],
        "NumTasks": job["num_tasks"],
        "NodeList": job["nodes"] or "",
        "Name": job["name"],
        "Comment": job["comment"] or "(null)",
    }
    return {name: "N/A" if value is None else str(value).strip() for name, value in row.items()}


def _duration_text(seconds: int) -> str:
    days, hours = divmod(seconds // 3600, 24)
    tail = f"{seconds // 60 % 60:02}:{seconds % 60:02}"
    if days:
        return f"{days}-{hours:02}:{tail}"
    return f"{hours}:{tail}" if hours else tail.removeprefix("0")


def nodes() -> list[dict[str, str]]:
    """The rows of NODE_FIELDS, one for each node and partition."""
    import pyslurm

    older = pyslurm.node().get()  # Its states are abridged, so the rest is from Nodes.
    return [
        {
            "NodeList": node.name,
            "StateComplete": node.state,
            "PartitionName": partition,
            "CPUs": str(node.total_cpus),
            "CPUsState": str(node.allocated_cpus),  # Only its first figure is read.
            "Memory": str(node.real_memory),
            "AllocMem": str(node.allocated_memory),
            "Gres": ",".join(older[node.name]["gres"]),
            "GresUsed": ",".join(older[node.name]["gres_used"] or ()),
        }
        for node in pyslurm.Nodes.load().values()
        for partition in node.partitions
    ]


def main(directory: str, question: str, *arguments: str) -> None:
    """Print the answer to one question, or why the controller is unavailable, as JSON."""
    if directory not in sys.path:
        sys.path.insert(0, directory)
    questions: dict[str, Callable[..., object]] = {
        "cluster_name": cluster_name,
        "queue": queue,
        "nodes": nodes,
    }
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)  # What the library prints must stay out of the reply.
        try:
            reply = {"answer": questions[question](*arguments)}
        except Exception as error:
            if not any(words in str(error) for words in _UNREACHABLE):
                raise
            reply = {"unavailable": error.args[0]}
        json.dump(reply, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
