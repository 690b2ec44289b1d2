"""The `#SBATCH` lines of a suggestion: how amounts are rounded and spelled, and which conflict."""

from __future__ import annotations

import math
from collections.abc import Iterable

from kempnerpulse.reports.suggestion_model import SbatchLine, Suggestion

from .case import GIB, MIB, Case, Finding, Line

# The options that may be suggested, in the order in which they are printed. Each has those that
# would override it, add to it, or be refused beside it.
_CONFLICTS = {
    "--nodes": (),
    "--ntasks": ("--ntasks-per-node",),
    "--cpus-per-task": ("--cpus-per-gpu",),
    "--gres": ("--gpus", "--gpus-per-node", "--gpus-per-task"),
    "--mem": ("--mem-per-cpu", "--mem-per-gpu"),
    "--time": (),
}
_CPU_AND_GPU_OPTIONS = ("--ntasks", "--cpus-per-task", "--gres")
_UNCHANGED_REASON = "as before, whatever the CPUs and GPUs"


def suggestion_for(case: Case, findings: Iterable[Finding]) -> Suggestion | None:
    """The lines of these findings as one block, or None if there is nothing to change."""
    has_job_script = case.job["source"] not in ("run", "import") or case.job["cluster"] != "local"
    lines = [line for finding in findings for line in finding.lines]
    if not has_job_script or not lines:
        return None
    # Memory may have been asked for by the CPU or by the GPU, and would then change with them.
    resized = any(line.option.startswith(_CPU_AND_GPU_OPTIONS) for line in lines)
    if resized and case.memory_limit_bytes:
        lines.append(Line(memory_option(case.memory_limit_bytes, exact=True), _UNCHANGED_REASON))
    return merge_lines(
        case.needs.runs,
        (SbatchLine(option=one.option, reason=one.reason, certain=one.certain) for one in lines),
    )


def merge_lines(runs: int, lines: Iterable[SbatchLine]) -> Suggestion:
    """A suggestion with the first line for each option.

    A line that only restates the request is used if no other names that option.
    """
    first: dict[str, SbatchLine] = {}
    for line in sorted(lines, key=lambda line: line["reason"] == _UNCHANGED_REASON):
        first.setdefault(line["option"].partition("=")[0], line)
    options = [option for option in _CONFLICTS if option in first]
    return {
        "runs": runs,
        "lines": [first[option] for option in options],
        "remove": [other for option in options for other in _CONFLICTS[option]],
    }


def rounded_bytes(size_bytes: float) -> int:
    """A size rounded up to one that a person would ask for."""
    step_bytes = 50 * MIB if size_bytes <= 2000 * MIB else GIB
    return max(2, math.ceil(size_bytes / step_bytes)) * step_bytes


def memory_option(size_bytes: float, exact: bool = False) -> str:
    """The `--mem` option for this size, which is rounded up unless `exact`."""
    mebibytes = math.ceil((size_bytes if exact else rounded_bytes(size_bytes)) / MIB)
    return f"--mem={mebibytes}M" if mebibytes % 1024 else f"--mem={mebibytes // 1024}G"


def rounded_seconds(seconds: float) -> int:
    """A time rounded up to one that a person would ask for."""
    if seconds <= 3600:
        step_seconds = 300
    elif seconds <= 36000:
        step_seconds = 900
    else:
        step_seconds = 3600
    return max(1, math.ceil(seconds / step_seconds)) * step_seconds


def time_option(seconds: float) -> str:
    """The `--time` option for this time, rounded up."""
    days, minutes = divmod(rounded_seconds(seconds) // 60, 1440)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:00"
    return f"--time={days}-{clock}" if days else f"--time={clock}"
