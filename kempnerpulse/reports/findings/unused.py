"""Rules about nodes and GPUs that were held and not used at all."""

from __future__ import annotations

import math

from kempnerpulse.core.maths import most
from kempnerpulse.core.units import count, duration, size
from kempnerpulse.reports.model import NodeReport
from kempnerpulse.reports.wording import listed

from .case import Case, Finding, Line
from .needs import ever_worked

_MOST_CONTEXT_BYTES = 2 * 2**30  # A program that only opens a GPU takes less of its memory.


def unused_node(case: Case) -> Finding | None:
    """Find nodes that did nothing while others worked."""
    unused = _unused_nodes(case)
    if not unused:
        return None
    names = [node["name"] for node in unused]
    held = len(case.job["nodes"])
    needed = case.needs.nodes
    lines = []
    if needed < held and case.completed:
        lines.append(Line(f"--nodes={needed}", f"was {held}"))
        if tasks := case.job["tasks"]:
            lines.append(Line(f"--ntasks={_tasks_to_keep(case, tasks)}", f"was {tasks}"))
    nothing = "Next to nothing" if any(map(ever_worked, unused)) else "Nothing"
    return Finding(
        f"{len(unused)} of {held} nodes did no work",
        f"{nothing} ran on {listed(names)} in {duration(case.seconds)}.",
        "Start the program with srun if it can span nodes; otherwise ask for fewer.",
        case.idle_gpu_waste(
            [(gpu, case.seconds) for gpu in case.gpus if gpu.report["node"] in names],
            core_seconds=sum(node["cpus"] or 0 for node in unused) * case.seconds or None,
        ),
        lines,
    )


def _tasks_to_keep(case: Case, tasks: int) -> int:
    """The tasks for the nodes that stay. Slurm may have put more than an even share on them."""
    nodes = case.needs.nodes
    even_share = math.ceil(tasks * nodes / len(case.job["nodes"]))
    request = case.job["request"]
    if not case.job["cpus"] or (request and request["exclusive"]):
        return even_share
    used_cpus = sum(node.report["cpus"] or 0 for node in case.used_nodes)
    own_share = math.ceil(tasks * used_cpus / case.job["cpus"])
    most_per_node = (request and request["tasks_per_node"]) or tasks
    return max(even_share, min(own_share, tasks, nodes * most_per_node))


def _unused_nodes(case: Case) -> list[NodeReport]:
    """The idle nodes, if any other worked and the samples of the job's GPUs can be trusted."""
    if not case.used_nodes or (case.has_gpus and not case.gpus):
        return []
    used = {node.report["name"] for node in case.used_nodes}
    return [node.report for node in case.nodes if node.report["name"] not in used]


def idle_gpu(case: Case) -> Finding | None:
    """Find GPUs that ran next to nothing. Those on an unused node belong to that finding."""
    unused_nodes = {node["name"] for node in _unused_nodes(case)}
    idle = [
        gpu
        for gpu in case.gpus
        if gpu.busy_fraction < case.limits.idle_gpu_fraction
        and gpu.report["node"] not in unused_nodes
    ]
    if not idle:
        return None
    held = len(case.report["gpus"])
    busy_seconds = max(gpu.busy_fraction for gpu in idle) * case.seconds
    what = f"ran kernels for at most {duration(busy_seconds)}" if busy_seconds else "ran no kernel"
    action = "Ask for fewer GPUs, or start one process for each (srun, torchrun)."
    if not case.used_gpus:
        otherwise = "; if it needs no GPU, ask for none" if case.is_slurm_job else ""
        runtime = "ROCm" if idle[0].report["model"].startswith("AMD") else "CUDA"
        action = f"Check that the program finds {runtime}{otherwise}."
    elif not case.is_slurm_job:
        action = "To use them all, start one process for each (torchrun)."
    return Finding(
        "No GPU was used" if len(idle) == held else f"{len(idle)} of {held} GPUs went unused",
        f"{case.gpu_names([gpu.report for gpu in idle])} {what} in {duration(case.seconds)}.",
        action,
        case.idle_gpu_waste([(gpu, case.seconds) for gpu in idle]),
        _fewer_gpus(case),
    )


def _fewer_gpus(case: Case) -> list[Line]:
    per_node = math.ceil(len(case.report["gpus"]) / len(case.job["nodes"]))
    if case.needs.gpus >= per_node or not case.completed:
        return []
    if case.needs.gpus:
        line = Line(f"--gres=gpu:{case.needs.gpus}", f"was {per_node} a node")
        idle = (gpu.report for gpu in case.gpus if not gpu.busy_fraction)
        held_bytes = most(gpu["memory_peak_bytes"] for gpu in idle) or 0
        if held_bytes > _MOST_CONTEXT_BYTES:
            reason = f"{line.reason}; an idle one held {size(held_bytes)}"
            line = line._replace(reason=reason, certain=False)
        return [line]
    reason = f"was {count(per_node, 'GPU')}; only if it needs none"
    return [Line("--gres=none", reason, certain=False)]
