"""The facts of one run of a job, and what a node's hooks know of them."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
import re
from collections.abc import Iterable, Mapping
from typing import Literal, NotRequired, TypedDict

from .errors import KpulseError
from .slurm_env import hostname_in
from .slurm_records import Request, StepRecord, StepTotals
from .slurm_syntax import expand_counts, expand_hostlist, parse_int

Source = Literal["hooks", "run", "import"]
NO_CLUSTER = "local"  # The cluster of what was recorded outside Slurm, or imported from a log.


class Job(TypedDict):
    """The facts of one run of a job. Those that are unknown are None.

    Its cluster, raw id and start identify a run.
    """

    cluster: str
    raw_id: str
    id: str  # As users type it: 123, 123_7, 123+1.
    array_job_id: str | None
    array_task_id: str | None
    restart_count: int
    source: Source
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
    start_unix_seconds: float
    end_unix_seconds: float
    elapsed_seconds: float
    time_limit_seconds: float | None
    nodes: list[str]
    cpus: int | None
    tasks: int | None
    gpus: int | None
    gpu_model: str | None
    memory_bytes: int | None
    # The merge adds these where Slurm tells them. Files of the first release have none.
    billing: NotRequired[int]  # Slurm's TRES of that name.
    shards: NotRequired[int]
    rule: NotRequired[str]  # Snakemake's.
    request: NotRequired[Request]
    highest_step_exit_code: NotRequired[int]  # From the controller, so known without accounting.
    step_totals: NotRequired[StepTotals]
    step_records: NotRequired[list[StepRecord]]  # The first that failed, and the longest.


def check_job_id(text: str) -> str:
    """The text, if it can be a job id. Ids become file names, so few characters are allowed."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_+.-]{0,79}", text):
        raise KpulseError(
            f"{text!r} is not a job id. Ids look like 123, 123_7 or 123+1; "
            "one of your own may have up to 80 letters, digits and _ + . -"
        )
    return text


_MEMBER = re.compile(r"(\d+)[_+]")


def whole_id(job_id: str) -> str:
    """The id of the array or heterogeneous job that a member is part of: 123 for 123_7 or 123+1."""
    member = _MEMBER.match(job_id)
    return member[1] if member else job_id


def require_one_member(job_id: str, found_ids: Iterable[str]) -> None:
    """Raise KpulseError if the ids found under `job_id` are of more than one task or component."""
    ids = list(dict.fromkeys(found_ids))
    if len(ids) > 1:
        raise KpulseError(f"Job {job_id} has {len(ids)} members; name one, such as {ids[0]}.")


def job_from_environment(
    env: Mapping[str, str], start_unix_seconds: float, end_unix_seconds: float
) -> Job:
    """The job as a hook's environment describes it.

    The environment has no name, array ids or limits. The merge adds those from the controller.
    """

    def text(name: str) -> str | None:
        value = env.get(f"SLURM_{name}")
        return None if value in ("", "(null)") else value

    raw_id = text("JOB_ID") or text("JOBID") or ""
    code, _, signal = (text("JOB_EXIT_CODE2") or "").partition(":")
    return Job(
        cluster=text("CLUSTER_NAME") or NO_CLUSTER,
        raw_id=raw_id,
        id=raw_id,
        array_job_id=None,
        array_task_id=None,
        restart_count=parse_int(text("JOB_RESTART_COUNT") or text("RESTART_COUNT")) or 0,
        source="hooks",
        name=None,
        user=text("JOB_USER"),
        uid=parse_int(text("JOB_UID")),
        account=text("JOB_ACCOUNT"),
        partition=text("JOB_PARTITION"),
        qos=text("JOB_QOS"),
        state=None,
        exit_code=parse_int(code),
        exit_signal=parse_int(signal) or None,
        submit_unix_seconds=None,
        start_unix_seconds=start_unix_seconds,
        end_unix_seconds=max(start_unix_seconds, end_unix_seconds),
        elapsed_seconds=max(0.0, end_unix_seconds - start_unix_seconds),
        time_limit_seconds=None,
        nodes=expand_hostlist(text("JOB_NODELIST") or text("NODELIST") or hostname_in(env)),
        cpus=sum(expand_counts(text("JOB_CPUS_PER_NODE") or "")) or None,
        tasks=None,
        gpus=None,
        gpu_model=None,
        memory_bytes=None,
    )


def cpus_on_node(env: Mapping[str, str], node_index: int) -> int | None:
    """How many CPUs a hook's job has on the node at this place in its node list, if known."""
    counts = expand_counts(env.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return counts[node_index] if node_index < len(counts) else None
