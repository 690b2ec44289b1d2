"""What a run used, from its own row and its steps' rows. Not measured is None, never 0."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

USAGE_COLUMNS = (
    *("TotalCPU", "UserCPU", "SystemCPU", "MaxRSS", "NTasks", "TRESUsageInTot", "TRESUsageInMax"),
)
# CPU seconds; bytes, for all tasks if that is known and else for the largest; whether it is known.
Usage = tuple[float | None, int | None, bool]
_ONE_TASK_STEPS = ("ba", "ex", "in")  # batch, extern and interactive, which sacct may cut short.
_LARGEST_BYTES = 2**63 - 1


def row_usage(step: str, values: list[Any]) -> Usage:
    """`step` is "" for the job's own row."""
    cpu_seconds, user_seconds, system_seconds, task_bytes, tasks, total, largest = values
    if not cpu_seconds and user_seconds is not None:
        cpu_seconds = user_seconds + (system_seconds or 0)
    if not cpu_seconds and total and total[0] is not None:
        cpu_seconds = total[0]
    if not task_bytes and largest:
        task_bytes = largest[1]
    if task_bytes and tasks:
        return cpu_seconds, min(task_bytes * tasks, _LARGEST_BYTES), True
    if total and total[1]:
        return cpu_seconds, total[1], True
    return cpu_seconds, task_bytes, not step or step.startswith(_ONE_TASK_STEPS)


def run_usage(
    own: Usage, steps: Iterable[Usage], running: bool, cpus: int | None
) -> tuple[float | None, int | None]:
    """CPU seconds and peak bytes."""
    cpu_seconds, peak_bytes, _ = own
    peak_bytes = peak_bytes or 0
    step_seconds, unfinished, tasks_unknown = 0.0, False, False
    counted = cpu_seconds is not None
    for seconds, step_bytes, whole in steps:
        if seconds is not None:
            step_seconds += seconds
            counted = True
        unfinished = unfinished or not (seconds or step_bytes)
        if step_bytes:
            peak_bytes = max(peak_bytes, step_bytes)
            tasks_unknown = tasks_unknown or not whole
    cpu_seconds = cpu_seconds or step_seconds
    # sacct prints a CPU time of zero where nothing was gathered, and counts a step once it ends.
    measured = not (running and unfinished) if cpu_seconds else peak_bytes and not running
    return (
        cpu_seconds if counted and measured else None,
        None if tasks_unknown and cpus != 1 else peak_bytes or None,
    )
