"""What a process's environment says of its place in a job."""

from __future__ import annotations

import os
from collections.abc import Mapping

_METADATA: dict[str, tuple[type, tuple[str, ...]]] = {
    "record_slurm_job_id": (str, ("SLURM_JOB_ID",)),
    "record_slurm_step_id": (str, ("SLURM_STEP_ID",)),
    "record_slurm_array_job_id": (str, ("SLURM_ARRAY_JOB_ID",)),
    "record_slurm_array_task_id": (str, ("SLURM_ARRAY_TASK_ID",)),
    "record_slurm_restart_count": (int, ("SLURM_RESTART_COUNT",)),
    "record_node_index_in_job": (int, ("SLURM_NODEID",)),
    "record_mpi_rank": (int, ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID")),
}


def slurm_metadata_in(env: Mapping[str, str]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, (kind, names) in _METADATA.items():
        texts = (env.get(name, "").strip() for name in names)
        valid = (t for t in texts if t and (kind is str or (t.isdecimal() and len(t) < 10)))
        if text := next(valid, None):
            found[key] = kind(text)
    return found


def hostname_in(env: Mapping[str, str]) -> str:
    return env.get("SLURMD_NODENAME") or os.uname().nodename
