"""Quick questions about where jobs stand, for commands that a person is waiting on."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.core.tasks import rule_in

from .process import SlurmUnavailable, run_slurm
from .via_commands import query_table

_TIMEOUT_SECONDS = 5

# Both print the fields of JobStatus, in its order.
_STATUS_COMMANDS = (
    ("squeue", "--noheader", "--all", "--states=all", "--format=%A|%T|%P|%S|%N|%U"),
    ("sacct", "-nPX", "--format=JobIDRaw,State,Partition,Start,NodeList,UID"),
)


class JobStatus(NamedTuple):
    """One job's state, place and owner, as Slurm prints them."""

    raw_id: str
    state: str
    partition: str
    start: str  # Unix seconds, or a word such as "None" for a job that never started.
    nodes: str
    uid: str


class StartedJob(NamedTuple):
    """A job that runs now, under the id that its owner knows."""

    start_unix_seconds: float
    id: str


def query_status(job_id: str) -> list[JobStatus]:
    """The jobs under an id, from the controller or else accounting. Empty if neither answers."""
    if not re.fullmatch(r"[0-9]+([_+][0-9]+)?", job_id):
        return []
    for command in _STATUS_COMMANDS:
        with suppress(SlurmUnavailable):
            output = run_slurm(*command, f"--jobs={job_id}", timeout_seconds=_TIMEOUT_SECONDS)
            rows = [line.split("|") for line in output.splitlines()]
            jobs = [JobStatus(*row) for row in rows if len(row) == len(JobStatus._fields)]
            if jobs:  # sacct says "CANCELLED by 1000".
                return [job._replace(state=job.state.partition(" ")[0]) for job in jobs]
    return []


def query_running(uid: int) -> list[StartedJob]:
    """One user's running jobs. Raises SlurmUnavailable if the controller does not answer."""
    command = ("squeue", "--noheader", f"--user={uid}", "--states=R", "--format=%S %i")
    output = run_slurm(*command, timeout_seconds=_TIMEOUT_SECONDS)
    rows = re.findall(r"(?m)^(\d+) (\S+)$", output)
    return [StartedJob(float(start), job_id) for start, job_id in rows]


def query_unfinished(uid: int) -> list[tuple[str, str | None]]:
    """The name and the Snakemake rule of each of a user's jobs that runs or waits."""
    command = "squeue", f"--user={uid}", "--states=PENDING,RUNNING,SUSPENDED,CONFIGURING"
    rows = query_table(command, ("Name", "Comment"), _TIMEOUT_SECONDS)
    return [(row["Name"], rule_in(row["Comment"])) for row in rows]
