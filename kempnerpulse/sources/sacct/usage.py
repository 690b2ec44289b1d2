"""The CPU time and memory that a run used, from its own row and its steps' rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .cells import LARGEST_BYTES, TresUsage

_ONE_TASK_STEPS = ("ba", "ex", "in")  # batch, extern and interactive, which sacct may cut short.


class UsageCells(NamedTuple):
    """The parsed cells that say what a job or a step used, under the names of their columns."""

    TotalCPU: float | None
    UserCPU: float | None
    SystemCPU: float | None
    MaxRSS: int | None
    NTasks: int | None
    TRESUsageInTot: TresUsage | None
    TRESUsageInMax: TresUsage | None
    TRESUsageInAve: TresUsage | None


class RowUsage(NamedTuple):
    """What one row reports that its job or step used."""

    cpu_seconds: float | None = None
    memory_bytes: int | None = None
    covers_all_tasks: bool = True  # If not, the memory is that of the largest task.
    gpu_percent: float | None = None  # These two are sums of its tasks' highest readings.
    gpu_memory_bytes: int | None = None
    elapsed_seconds: float | None = None  # It is read only for a step that has `gpu_percent`.
    is_silent: bool = False  # It is a step of the user's that reported nothing at all.


def used_by_row(step: str, cells: UsageCells) -> RowUsage:
    """What a row reports, from the best columns that it has. `step` is "" for a job's own row."""
    used = _cpu_and_memory(step, cells)
    gpu_percent, gpu_memory_bytes = _gpu_peaks(step, cells)
    if gpu_percent is not None or gpu_memory_bytes:
        return used._replace(gpu_percent=gpu_percent, gpu_memory_bytes=gpu_memory_bytes)
    if step and not (used.cpu_seconds or used.memory_bytes or step.startswith("ex")):
        return used._replace(is_silent=True)
    return used


def _gpu_peaks(step: str, cells: UsageCells) -> tuple[int | None, int | None]:
    """A row's `gpuutil` and `gpumem` over all its tasks: its total, or one task's times them."""
    if total := cells.TRESUsageInTot:
        return total.gpu_percent, total.gpu_memory_bytes
    task = cells.TRESUsageInAve or cells.TRESUsageInMax
    tasks = cells.NTasks or (1 if step.startswith(_ONE_TASK_STEPS) else None)
    if not task or not tasks:
        return None, None
    percent = task.gpu_percent and task.gpu_percent * tasks
    return percent, task.gpu_memory_bytes and min(task.gpu_memory_bytes * tasks, LARGEST_BYTES)


def _cpu_and_memory(step: str, cells: UsageCells) -> RowUsage:
    cpu_seconds = cells.TotalCPU
    total = cells.TRESUsageInTot
    if not cpu_seconds and cells.UserCPU is not None:
        cpu_seconds = cells.UserCPU + (cells.SystemCPU or 0)
    if not cpu_seconds and total and total.cpu_seconds is not None:
        cpu_seconds = total.cpu_seconds
    task_bytes = cells.MaxRSS
    if not task_bytes and cells.TRESUsageInMax:
        task_bytes = cells.TRESUsageInMax.memory_bytes
    if task_bytes and cells.NTasks:
        return RowUsage(cpu_seconds, min(task_bytes * cells.NTasks, LARGEST_BYTES))
    if total and total.memory_bytes:
        return RowUsage(cpu_seconds, total.memory_bytes)
    has_one_task = not step or step.startswith(_ONE_TASK_STEPS)
    return RowUsage(cpu_seconds, task_bytes, has_one_task)


def used_by_run(
    own: RowUsage, steps: Iterable[RowUsage], running: bool, cpus: int | None
) -> tuple[float | None, int | None]:
    """The run's CPU seconds and peak bytes. What was not measured in full is None, never 0."""
    peak_bytes = own.memory_bytes or 0
    steps_cpu_seconds = 0.0
    has_cpu_time = own.cpu_seconds is not None
    has_silent_step = False
    lacks_some_tasks = False
    for step in steps:
        if step.cpu_seconds is not None:
            steps_cpu_seconds += step.cpu_seconds
            has_cpu_time = True
        if step.memory_bytes:
            peak_bytes = max(peak_bytes, step.memory_bytes)
            lacks_some_tasks = lacks_some_tasks or not step.covers_all_tasks
        elif not step.cpu_seconds:
            has_silent_step = True
    cpu_seconds = own.cpu_seconds or steps_cpu_seconds
    if cpu_seconds:  # sacct counts a step only once it has ended.
        cpu_is_measured = not (running and has_silent_step)
    else:  # sacct also prints a CPU time of zero where nothing was gathered.
        cpu_is_measured = has_cpu_time and peak_bytes > 0 and not running
    memory_is_measured = peak_bytes > 0 and (cpus == 1 or not lacks_some_tasks)
    return cpu_seconds if cpu_is_measured else None, peak_bytes if memory_is_measured else None
