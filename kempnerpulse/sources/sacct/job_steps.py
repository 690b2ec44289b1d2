"""The steps of one run that has just ended, from Slurm's accounting."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from kempnerpulse.core.maths import most
from kempnerpulse.core.slurm_records import STACK_STEP_NAME, StepOutcome, StepRecord, StepTotals
from kempnerpulse.core.slurm_syntax import parse_int
from kempnerpulse.sources.slurm.options import options_of_command
from kempnerpulse.sources.slurm.process import SlurmUnavailable, run_slurm

from . import cells
from .step_failure import has_failed

_T = TypeVar("_T")
_Row = dict[str, str]

_COLUMNS = (
    *("JobIDRaw", "JobName", "State", "ExitCode", "Start", "ElapsedRaw", "NNodes", "NTasks"),
    *("TRESUsageInTot", "TRESUsageInMax", "SubmitLine"),
)
_TIMEOUT_SECONDS = 5
_LEAST_TASK_CPU_SECONDS = 2  # Slurm rounds CPU times, so smaller ones cannot be compared.
_LONGEST_NAME = 200


class AccountedSteps(NamedTuple):
    """What accounting has of one run."""

    records: list[StepRecord]
    totals: StepTotals
    command_options: list[str] | None  # Of the command that submitted the job.
    complete: bool  # False: the end of the job or of a step has not reached accounting yet.


def query_steps(raw_id: str, start_unix_seconds: float) -> AccountedSteps:
    """The steps of a job's latest run. Raises SlurmUnavailable if accounting does not answer."""
    try:
        rows = _query(raw_id, _COLUMNS)
    except SlurmUnavailable as error:
        if "SubmitLine" not in str(error):
            raise
        rows = _query(raw_id, _COLUMNS[:-1])  # Slurm before 21.08 does not have it.
    return read_steps(rows, raw_id, start_unix_seconds)


def _query(raw_id: str, columns: tuple[str, ...]) -> list[_Row]:
    delimiter = f"|{os.urandom(8).hex()}|"  # No name or command line can hold it.
    # With this option, the last cell has a delimiter too, so a cell may hold a line break.
    layout = "--noheader", "--parsable", f"--delimiter={delimiter}", f"--format={','.join(columns)}"
    command = "sacct", "--allusers", "--noconvert", f"--jobs={raw_id}", *layout
    texts = run_slurm(*command, timeout_seconds=_TIMEOUT_SECONDS).split(delimiter)[:-1]
    width = len(columns)
    return [
        dict(zip(columns, map(str.strip, texts[at : at + width]), strict=True))
        for at in range(0, len(texts) - width + 1, width)
    ]


def read_steps(rows: list[_Row], raw_id: str, start_unix_seconds: float) -> AccountedSteps:
    """The steps among sacct's rows that are of this job, and began with or after this run."""
    job = next((row for row in rows if row["JobIDRaw"] == raw_id), None)
    steps = list(_steps(rows, raw_id, start_unix_seconds))
    from_srun = [
        (row, record)
        for row, record in steps
        if record["name"] != "batch" and row["JobName"] != STACK_STEP_NAME
    ]
    tasks = [count for _, record in from_srun if (count := record["outcome"]["tasks"])]
    submit_line = job.get("SubmitLine") if job else None
    # The one step of a job that srun submitted has the job's own command line.
    step_lines = {row.get("SubmitLine", "") for row, _ in from_srun} - {submit_line or ""}
    totals = StepTotals(
        count=len(from_srun),
        failed_count=sum(bool(record["outcome"]["failed"]) for _, record in from_srun),
        least_tasks=min(tasks, default=None),
        most_tasks=max(tasks, default=None),
        task_imbalance=most(_task_imbalance(row) for row, _ in from_srun),
        own_options=sorted({name for line in step_lines for name in options_of_command(line)}),
    )
    states = [job["State"] if job else "PENDING", *(row["State"] for row, _ in steps)]
    return AccountedSteps(
        [record for _, record in steps],
        totals,
        options_of_command(submit_line) if submit_line else None,
        complete={"PENDING", "RUNNING", "SUSPENDED"}.isdisjoint(states),
    )


def _steps(
    rows: list[_Row], raw_id: str, start_unix_seconds: float
) -> Iterator[tuple[_Row, StepRecord]]:
    for row in rows:
        job_id, _, name = row["JobIDRaw"].partition(".")
        name = name.partition("+")[0]  # A step across components has its component's number.
        start = parse_int(row["Start"])
        is_work = name == "batch" or name.isdecimal()
        if job_id == raw_id and is_work and start and start >= start_unix_seconds:
            record = StepRecord(
                name=name,
                start_unix_seconds=start,
                seconds=parse_int(row["ElapsedRaw"]) or 0,
                nodes=_read(cells.count, row["NNodes"]) or 1,
                outcome=_outcome(row),
            )
            yield row, record


def _outcome(row: _Row) -> StepOutcome:
    state = row["State"].partition(" ")[0]
    code, _, signal_text = row["ExitCode"].partition(":")
    signal = parse_int(signal_text) or None
    usage = _read(cells.tres_usage, row["TRESUsageInTot"])
    ended = state not in ("", "RUNNING", "SUSPENDED")
    return StepOutcome(
        slurm_name=row["JobName"][:_LONGEST_NAME] or None,
        state=state if ended else None,
        exit_code=parse_int(code) if ended else None,
        exit_signal=signal,
        failed=has_failed(state, row["ExitCode"]) if ended else None,
        tasks=_read(cells.count, row["NTasks"]) or None,
        memory_peak_bytes=(usage.memory_bytes or None) if usage else None,
    )


def _task_imbalance(row: _Row) -> float | None:
    """The busiest task's CPU time over the mean of the step's tasks."""
    tasks = _read(cells.count, row["NTasks"])
    total = _read(cells.tres_usage, row["TRESUsageInTot"])
    busiest = _read(cells.tres_usage, row["TRESUsageInMax"])
    if not (tasks and total and total.cpu_seconds and busiest and busiest.cpu_seconds):
        return None
    if busiest.cpu_seconds < _LEAST_TASK_CPU_SECONDS:
        return None
    return max(1.0, busiest.cpu_seconds * tasks / total.cpu_seconds)


def _read(parse: Callable[[str], _T | None], text: str) -> _T | None:
    try:
        return parse(text) if text else None
    except ValueError:
        return None
