"""What a process's environment says of its place in a job."""

from __future__ import annotations

import os
from collections.abc import Mapping

# Each canonical field, and the variables that may give it. The first usable one wins.
_TEXT_FIELDS: dict[str, tuple[str, ...]] = {
    "record_slurm_job_id": ("SLURM_JOB_ID",),
    "record_slurm_step_id": ("SLURM_STEP_ID",),
    "record_slurm_array_job_id": ("SLURM_ARRAY_JOB_ID",),
    "record_slurm_array_task_id": ("SLURM_ARRAY_TASK_ID",),
}
_NUMBER_FIELDS = {
    "record_slurm_restart_count": ("SLURM_RESTART_COUNT",),
    "record_node_index_in_job": ("SLURM_NODEID",),
    "record_mpi_rank": ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"),
}
_MOST_DIGITS = 9


def slurm_metadata_in(env: Mapping[str, str]) -> dict[str, object]:
    """The job, step and rank that an environment names, under the canonical record's names.

    This is the value of the public `gather_slurm_metadata`. What is not set has no key.
    """
    found: dict[str, object] = {}
    for field, variables in _TEXT_FIELDS.items():
        if texts := _values(env, variables):
            found[field] = texts[0]
    for field, variables in _NUMBER_FIELDS.items():
        if numbers := [text for text in _values(env, variables) if _is_number(text)]:
            found[field] = int(numbers[0])
    return found


def hostname_in(env: Mapping[str, str]) -> str:
    """This node's name as Slurm knows it or, outside Slurm, its host name."""
    return env.get("SLURMD_NODENAME") or os.uname().nodename


def _values(env: Mapping[str, str], variables: tuple[str, ...]) -> list[str]:
    texts = (env.get(variable, "").strip() for variable in variables)
    return [text for text in texts if text]


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MOST_DIGITS
