"""Holds back every line that could break or slow the job, whichever rule offers it."""

from __future__ import annotations

import math

from kempnerpulse.core.slurm_records import Request
from kempnerpulse.reports.finding_model import FindingId

from .case import Case, Finding, Line
from .forms import amount_of, has_uneven_nodes, written_options

_ONLY_A_CUT: tuple[FindingId, ...] = ("excess-memory", "excess-time", "fits-mig")
_GPUS = {"--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket"}
_SIZE = {"--nodes", "--ntasks", "--ntasks-per-node", "--nodelist"}
# For each cut, the options of an srun inside the job that may then ask for more than there is.
_OPTIONS_OF_STEPS = {
    "--nodes": _SIZE | {"--gpus"},
    "--ntasks": _SIZE,
    "--cpus-per-task": {"--cpus-per-task", "--cpus-per-gpu", "--ntasks", "--ntasks-per-node"},
    "--gres": _GPUS,
    "--mem": {"--mem", "--mem-per-cpu", "--mem-per-gpu"},
}


def made_safe(case: Case, finding_id: FindingId, finding: Finding) -> Finding | None:
    """The finding without lines that are unsafe, and None if it then has no point."""
    cuts = [line for line in finding.lines if _is_cut(case, line)]
    is_only_a_cut = finding_id in _ONLY_A_CUT
    if case.needs.unknown_because and is_only_a_cut and not case.needs.weighed_elsewhere:
        return None
    if case.needs.unknown_because and (cuts or is_only_a_cut):
        return finding._replace(action=f"Cut nothing yet: {case.needs.unknown_because}.", lines=())
    for line in finding.lines:
        if obstacle := _obstacle_to_cut(case, line) if line in cuts else _obstacle(case, line):
            return finding._replace(action=f"{finding.action} But {obstacle}.", lines=())
    return finding


def _is_cut(case: Case, line: Line) -> bool:
    """True unless the line asks for more than the job had."""
    job = case.job
    held = {
        "--cpus-per-task": (job["cpus"] or 0) // (job["tasks"] or 1),
        "--mem": case.memory_limit_bytes,
        "--time": job["time_limit_seconds"] or case.seconds,
    }.get(line.option.partition("=")[0])
    return not held or amount_of(line) <= held


def _obstacle(case: Case, line: Line) -> str | None:
    """Why the job cannot have more of something, if it cannot."""
    request = case.job["request"]
    if request and line.option.startswith("--cpus-per-task") and request["exclusive"]:
        return "the job had whole nodes already"
    asked_for_all = request and request["memory_bytes"] == 0 and request["exclusive"]
    if asked_for_all and line.option.startswith("--mem"):
        return "the job had all of its nodes' memory, so it needs larger nodes"
    return None


def _obstacle_to_cut(case: Case, line: Line) -> str | None:
    """What else in the job would have to change with this cut, if anything."""
    name = line.option.partition("=")[0]
    request = case.job["request"]
    steps = case.job["step_totals"]
    if steps and (own := _OPTIONS_OF_STEPS.get(name, set()).intersection(steps["own_options"])):
        fits = name == "--cpus-per-task" and own <= _SIZE and _steps_fit_the_tasks(case)
        if not fits:
            return f"its srun lines give {' and '.join(sorted(own))} too, which must change with it"
    ran_several_tasks = steps and (steps["most_tasks"] or 1) > 1
    if name == "--ntasks" and case.job["node_count"] == 1 and ran_several_tasks:
        return "it ran several tasks, and may need them all"
    return _obstacle_in_request(case, request, name, amount_of(line)) if request else None


def _steps_fit_the_tasks(case: Case) -> bool:
    """True if no step had more tasks than the job, and so none counted on its spare CPUs."""
    steps = case.job["step_totals"]
    return bool(steps and (steps["most_tasks"] or 0) <= (case.job["tasks"] or 0))


def _obstacle_in_request(case: Case, request: Request, name: str, amount: float) -> str | None:
    if name == "--nodes" and amount < request["required_nodes"]:
        return "its --nodelist must change with it"
    if name == "--time" and amount < (request["least_time_seconds"] or 0):
        return "its --time-min must change with it"
    if name in ("--ntasks", "--gres") and request["tasks_per_gpu"]:
        return "with --ntasks-per-gpu, its GPUs and tasks change together"
    if name == "--cpus-per-task" and request["exclusive"]:
        return "it holds whole nodes, whatever it asks for"
    if name == "--cpus-per-task" and "--mincpus" in (written_options(request) or ()):
        return "its --mincpus must change with it"
    if name == "--gres" and amount and request["gpu_option"]:
        if request["gpu_count"] is None or request["gpu_option"] == "--gpus-per-socket":
            return "kpulse cannot tell which of its GPUs can go"
        if request["gpu_option"] == "--gpus-per-task" and amount >= request["gpu_count"]:
            return "with --gpus-per-task, its GPUs and tasks change together"
    steps = case.job["step_totals"]
    has_narrow_step = steps and (steps["least_tasks"] or math.inf) < (case.job["tasks"] or 1)
    if name == "--mem" and has_narrow_step and request["memory_option"] != "--mem":
        return f"with {request['memory_option']}, a step with fewer tasks gets only its share"
    if name == "--mem" and request["memory_option"] == "--mem-per-cpu" and has_uneven_nodes(case):
        return "with --mem-per-cpu, a node with fewer CPUs gets only its share"
    return None
