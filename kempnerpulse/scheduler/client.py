"""Questions to the Slurm controller, through its commands."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass

from ..errors import KpulseError
from .job import Job
from .spellings import count_gpus, parse_bytes, parse_duration, parse_int, parse_tres

UNSETTLED_STATES = frozenset({"COMPLETING", "CONFIGURING", "RUNNING", "SIGNALING", "STAGE_OUT"})

_SQUEUE_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "RestartCnt", "State"),
    *("QOS", "TimeLimit", "SubmitTime", "StartTime", "EndTime", "TimeUsed", "tres-alloc", "Name"),
)


class SlurmUnavailable(KpulseError):
    """Slurm is not installed here, or did not answer."""


@dataclass(frozen=True)
class QueueEntry:
    """What the controller holds about a job, which after a requeue is its next run."""

    fields: dict[str, str]

    @property
    def state(self) -> str:
        return self.fields["State"]

    @property
    def restart_count(self) -> int:
        return parse_int(self.fields["RestartCnt"]) or 0

    def complete(self, job: Job) -> Job:
        """Add what the hooks could not know to `job`."""
        slurm, job = self.fields, job.copy()
        job["name"], job["qos"] = slurm["Name"], slurm["QOS"].replace("(null)", "") or None
        job["time_limit_seconds"] = parse_duration(slurm["TimeLimit"])
        if slurm["ArrayTaskID"].isdigit():
            job["array_job_id"], job["array_task_id"] = slurm["ArrayJobID"], slurm["ArrayTaskID"]
            job["id"] = f"{slurm['ArrayJobID']}_{slurm['ArrayTaskID']}"
        elif parse_int(slurm["HetJobID"]):
            job["id"] = f"{slurm['HetJobID']}+{slurm['HetJobOffset']}"
        if self.restart_count > job["restart_count"]:
            job["state"] = "REQUEUED"
            return job

        tres = parse_tres(slurm["tres-alloc"])
        job["state"] = None if self.state in UNSETTLED_STATES else self.state
        job["cpus"] = parse_int(tres.get("cpu")) or job["cpus"]
        job["gpus"] = count_gpus(tres)
        job["memory_bytes"] = parse_bytes(tres.get("mem", "")) or None
        job["submit_unix_seconds"] = parse_int(slurm["SubmitTime"])
        start, end = parse_int(slurm["StartTime"]), parse_int(slurm["EndTime"])
        used = parse_duration(slurm["TimeUsed"])  # Leaves out time spent suspended.
        if start and end and used is not None and self.state != "RUNNING":
            job["start_unix_seconds"], job["end_unix_seconds"] = start, end
            job["elapsed_seconds"] = used
        return job


def run_slurm(*command: str, timeout_seconds: float = 20) -> str:
    """Run a Slurm command, with times as Unix seconds and without the caller's own defaults."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SACCT_", "SINFO_"))}
    try:
        done = subprocess.run(
            command,
            env=env | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_seconds,
        )
    except OSError as error:
        raise SlurmUnavailable(f"Cannot run {command[0]}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise SlurmUnavailable(f"{command[0]} gave no answer in {timeout_seconds:g} s.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SlurmUnavailable(f"{command[0]} failed: {cause}")
    return done.stdout.decode(errors="replace")


def query_queue(job_id: str, timeout_seconds: float = 20) -> list[QueueEntry]:
    """The controller's entries for an id: several for an array, none once it has forgotten."""
    # A job's name can hold any fixed delimiter, and so could forge a row.
    delimiter = f"|{os.urandom(8).hex()}|"
    columns = ",".join(f"{name}:{delimiter}" for name in _SQUEUE_FIELDS)
    command = ("squeue", "-h", "--all", "--states=all", f"--jobs={job_id}", f"--Format={columns}")
    try:
        output = run_slurm(*command, timeout_seconds=timeout_seconds)
    except SlurmUnavailable as error:
        if "Invalid job id" in str(error):
            return []
        raise
    cells, width = output.split(delimiter)[:-1], len(_SQUEUE_FIELDS)
    return [
        QueueEntry(dict(zip(_SQUEUE_FIELDS, map(str.strip, cells[at : at + width]), strict=True)))
        for at in range(0, len(cells) - width + 1, width)
    ]
