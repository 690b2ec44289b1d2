"""What accounting says of one run."""

from __future__ import annotations

from typing import NamedTuple

FROM_SLURM = "slurm"
UNLISTED = "UNLISTED"  # In place of a state: Slurm no longer lists this run, which was waiting.
MOST_CPU_EFFICIENCY = 2  # CPU time beyond this many times the allocation is a fault of accounting.


class AccountedRun(NamedTuple):
    """One run of a job, with what its steps used. What the dump does not say is None."""

    id: str  # As users type it: 123, 123_7, 123+1. A pending range gives a run for each task.
    raw_id: str | None = None
    cluster: str | None = None
    repeat: int = 0  # Tells apart a dump's runs of one id that have neither submit nor start.
    name: str | None = None
    user: str | None = None
    uid: int | None = None
    group: str | None = None  # The Unix group.
    gid: int | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    state: str | None = None  # One word: "CANCELLED by 1001" is CANCELLED.
    cancelled_by_uid: int | None = None
    exit_code: int | None = None
    exit_signal: int | None = None
    submit_unix_seconds: float | None = None
    eligible_unix_seconds: float | None = None
    start_unix_seconds: float | None = None  # None if it never started.
    end_unix_seconds: float | None = None  # None while it runs.
    elapsed_seconds: float | None = None  # Without time suspended; 0 if it never started.
    time_limit_seconds: float | None = None
    node_list: str | None = None  # In Slurm's short form.
    node_count: int | None = None
    cpus: int | None = None  # These four are what was allocated, or else what was asked for.
    gpus: int | None = None  # 0 where the TRES are known and hold none.
    gpu_model: str | None = None  # The GRES type; several are joined with "+".
    memory_bytes: int | None = None  # For the whole job.
    billing: int | None = None  # Slurm's TRES of that name, before any QOS's UsageFactor.
    shards: int | None = None  # 0 where the TRES are known and hold none.
    rule: str | None = None  # Snakemake's.
    allocated: bool | None = None  # Whether `cpus` is the allocation rather than the request.
    cpu_seconds: float | None = None
    memory_peak_bytes: int | None = None  # An upper estimate: the largest step's MaxRSS × tasks.
    failed_step_count: int | None = None  # Of srun's steps. None if none is known to have failed.
    gpu_peak_fraction: float | None = None  # Upper estimates too: see `gpu_usage`.
    gpu_memory_peak_bytes: int | None = None
    gpu_mean_fraction: float | None = None  # What Jobstats measured.
    slurm_energy_joules: float | None = None  # Of its whole nodes, with any other job on them.

    # Where the record is from. The first release left these None.
    read_from: str | None = None  # FROM_SLURM, or the id of an import.
    read_unix_seconds: float | None = None
    all_runs_unix_seconds: float | None = None  # When Slurm was last asked for the job by its id.
    database_row: str | None = None  # Slurm's DBIndex, which no correction of the record changes.
    step_count: int | None = None  # How many steps its CPU time and memory are from.
    merged_from: str | None = None  # In the ledger, the records behind this one, as a JSON list.


def has_implausible_cpu_time(run: AccountedRun) -> bool:
    """True if a record's CPU time cannot be. The ledger's `implausible_cpu` is the same in SQL.

    Slurm cuts the elapsed time to whole seconds, so one is added.
    """
    if run.cpu_seconds is None or run.cpus is None or run.elapsed_seconds is None:
        return False
    most_seconds = MOST_CPU_EFFICIENCY * run.cpus * (run.elapsed_seconds + 1)
    return run.cpu_seconds > most_seconds and run.state != "RESIZING"
