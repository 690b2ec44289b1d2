"""Gathers the lines of a run's findings, or of an array's tasks, into one block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kempnerpulse.reports.suggestion_model import SbatchLine, Suggestion

from .case import Case, Finding, Line
from .forms import Rewording
from .sbatch import AS_BEFORE, UNCHANGED_REASON, memory_option

_ORDER = (
    *("--nodes", "--ntasks", "--ntasks-per-node", "--cpus-per-task", "--cpus-per-gpu"),
    *("--gres", "--gpus", "--gpus-per-node", "--gpus-per-task"),
    *("--mem", "--mem-per-cpu", "--mem-per-gpu", "--time"),
)
# The options that would override one of the rules', add to it, or be refused beside it.
_CONFLICTS = {
    "--ntasks": ("--ntasks-per-node",),
    "--cpus-per-task": ("--cpus-per-gpu",),
    "--gres": ("--gpus", "--gpus-per-node", "--gpus-per-task"),
    "--mem": ("--mem-per-cpu", "--mem-per-gpu"),
}
_CPU_AND_GPU_OPTIONS = ("--ntasks", "--cpus-per-task", "--gres")
_BY_THE_UNIT = ("--cpus-per-gpu", "--mem-per-cpu", "--mem-per-gpu")


def suggestion_for(case: Case, findings: Iterable[Finding]) -> Suggestion | None:
    """The lines of these findings as one block, or None if there is nothing to change."""
    lines = [line for finding in findings for line in finding.lines]
    if not case.is_slurm_job or not lines:
        return None
    request = case.job["request"]
    if request:
        reworded = Rewording(case, request, lines)
        lines, remove = reworded.lines, reworded.remove
    else:
        lines, remove = _for_any_form(case, lines)
    block = _first_of_each(
        SbatchLine(option=one.option, reason=one.reason, certain=one.certain) for one in lines
    )
    if not block:
        return None
    on_command_line = request["command_options"] if request and not request["interactive"] else ()
    return {
        "runs": case.needs.runs,
        "lines": block,
        "remove": list(dict.fromkeys(remove)),
        "interactive": bool(request and request["interactive"]),
        "overridden": [name for name in map(_name, block) if name in (on_command_line or ())],
        "workflow_manager": case.job["workflow_manager"],
    }


def _for_any_form(case: Case, lines: list[Line]) -> tuple[list[Line], list[str]]:
    """The lines, and the options to delete, where it is not known which options the job gave."""
    names = {line.option.partition("=")[0] for line in lines}
    # Memory may have been asked for by the CPU or by the GPU, and would then change with them.
    if names.intersection(_CPU_AND_GPU_OPTIONS) and case.memory_limit_bytes:
        lines = [*lines, Line(memory_option(case.memory_limit_bytes, exact=True), UNCHANGED_REASON)]
        names.add("--mem")
    if "--nodes" in names:  # Each node keeps its tasks, so --ntasks-per-node still holds.
        names.discard("--ntasks")
    lines = [
        line._replace(reason=f"{line.reason}; keep any GPU type")
        if line.option.startswith("--gres=gpu")
        else line
        for line in lines
    ]
    return lines, [
        other for name, others in _CONFLICTS.items() if name in names for other in others
    ]


def merge_suggestions(suggestions: Sequence[Suggestion]) -> Suggestion:
    """One block from those of an array's tasks, of which the earlier take precedence."""
    if any(_name(line) in _BY_THE_UNIT for one in suggestions for line in one["lines"]):
        # An amount for each CPU or GPU holds only beside the counts that it was worked out for.
        return suggestions[0]
    merged = suggestions[0].copy()
    merged["lines"] = _first_of_each(line for one in suggestions for line in one["lines"])
    merged["remove"] = list(dict.fromkeys(name for one in suggestions for name in one["remove"]))
    merged["overridden"] = sorted({name for one in suggestions for name in one["overridden"]})
    return merged


def _name(line: SbatchLine) -> str:
    return line["option"].partition("=")[0]


def _first_of_each(lines: Iterable[SbatchLine]) -> list[SbatchLine]:
    """The first line for each option. One that only restates the request comes after any other."""
    first: dict[str, SbatchLine] = {}
    for line in sorted(lines, key=lambda line: line["reason"].startswith(AS_BEFORE)):
        first.setdefault(_name(line), line)
    return [first[name] for name in _ORDER if name in first]
