"""Rules about what was held and not used at all: GPUs, nodes, and stretches of time."""

from __future__ import annotations

import math
from collections.abc import Iterable

from kempnerpulse.core.units import count, duration
from kempnerpulse.reports.model import FindingId, NodeReport, Waste
from kempnerpulse.reports.wording import listed
from kempnerpulse.summary.model import Activity

from .case import Case, Finding, Line

# What a job that hung until its end seems to suffer from as well.
_FINAL_HANG_SYMPTOMS: tuple[FindingId, ...] = (
    "idle-tail",
    "timeout",
    "mostly-idle-gpu",
    "low-sm-activity",
    "data-starved",
    "fits-mig",
    "no-tensor-cores",
    "gpu-imbalance",
    "node-imbalance",
    "low-cpu",
    "serial-code",
    "excess-time",
)


def unused_node(case: Case) -> Finding | None:
    """Find nodes that did nothing while others worked."""
    unused = _unused_nodes(case)
    if not unused:
        return None
    names = [node["name"] for node in unused]
    held = len(case.job["nodes"])
    needed = case.needs.nodes
    lines = []
    if needed < held and case.completed_or_timed_out:
        lines.append(Line(f"--nodes={needed}", f"was {held}"))
        if tasks := case.job["tasks"]:
            lines.append(Line(f"--ntasks={math.ceil(tasks * needed / held)}", f"was {tasks}"))
    return Finding(
        f"{len(unused)} of {held} nodes did no work",
        f"Nothing ran on {listed(names)} in {duration(case.seconds)}.",
        "Start the program with srun if it can span nodes; otherwise ask for fewer.",
        case.idle_gpu_waste(
            [(gpu, case.seconds) for gpu in case.gpus if gpu.report["node"] in names],
            core_seconds=sum(node["cpus"] or 0 for node in unused) * case.seconds or None,
        ),
        lines,
    )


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
        action = "Check that the program finds CUDA; if it needs no GPU, ask for none."
    return Finding(
        "No GPU was used" if len(idle) == held else f"{len(idle)} of {held} GPUs went unused",
        f"{case.gpu_names([gpu.report for gpu in idle])} {what} in {duration(case.seconds)}.",
        action,
        case.idle_gpu_waste([(gpu, case.seconds) for gpu in idle]),
        _fewer_gpus(case),
    )


def _fewer_gpus(case: Case) -> list[Line]:
    per_node = math.ceil(len(case.report["gpus"]) / len(case.job["nodes"]))
    if case.needs.gpus >= per_node or not case.completed_or_timed_out:
        return []
    if case.needs.gpus:
        return [Line(f"--gres=gpu:{case.needs.gpus}", f"was {per_node} a node")]
    reason = f"was {count(per_node, 'GPU')}; only if it needs none"
    return [Line("--gres=none", reason, certain=False)]


def idle_start(case: Case) -> Finding | None:
    """Find a long time before the job's first work."""
    seconds = case.idle_start_seconds
    if not seconds:
        return None
    return Finding(
        "A long idle start",
        f"No {'GPU' if case.has_gpus else 'CPU'} did any work in the first {duration(seconds)}.",
        "Download, unpack and preprocess in a small job of its own, chained with --dependency.",
        _idle_time_waste(case, seconds),
    )


def idle_tail(case: Case) -> Finding | None:
    """Find a long time after the job's last work."""
    seconds = case.idle_tail_seconds
    if not seconds:
        return None
    return Finding(
        "A long idle tail",
        f"No {'GPU' if case.has_gpus else 'CPU'} did any work in the last {duration(seconds)}.",
        "End the job when its work ends, and leave uploads and analysis to a small job after it.",
        _idle_time_waste(case, seconds),
    )


def hang(case: Case) -> Finding | None:
    """Find a job that stopped making progress: until its end, or for long in the middle."""
    if not case.main_activities:
        return None
    unfinished = case.job["state"] not in ("COMPLETED", None)
    if unfinished and (seconds := _spinning_seconds(case)):
        return Finding(
            "The job hung",
            f"For the last {duration(seconds)}, kernels spun without touching GPU memory.",
            "A rank probably died or left a collective: give NCCL a timeout, and use srun -K.",
            case.waste(gpu_seconds=seconds * len(case.used_gpus)),
            also_hides=_FINAL_HANG_SYMPTOMS,
        )
    seconds = _shortest_idle_tail_seconds(case.all_activities)
    if unfinished and case.is_long(seconds, case.limits.hang_seconds):
        return Finding(
            "The job hung",
            f"The job worked, then did nothing at all for the last {duration(seconds)}.",
            "Look for what it waits on (a lock, a prompt, a dead rank), and give that a timeout.",
            _idle_time_waste(case, seconds),
            also_hides=_FINAL_HANG_SYMPTOMS,
        )
    if seconds := case.common_pause_seconds:
        return Finding(  # It hides nothing, since the other rules leave this time out.
            "The job hung",
            f"In the middle of the run, the job did nothing at all for {duration(seconds)}.",
            "Look for what it waited on (a file system, a server), and give that a timeout.",
            _idle_time_waste(case, seconds),
        )
    return None


def _spinning_seconds(case: Case) -> float:
    """How long several GPUs ran kernels at the end without memory traffic, or 0 if not long."""
    gpus = case.used_gpus
    if len(gpus) < 2:
        return 0.0
    seconds = min(gpu.report["memory_quiet_seconds"] or 0 for gpu in gpus)
    kernels_ran = _shortest_idle_tail_seconds(gpu.activity for gpu in gpus) < seconds / 2
    return seconds if kernels_ran and case.is_long(seconds, case.limits.hang_seconds) else 0.0


def _shortest_idle_tail_seconds(activities: Iterable[Activity]) -> float:
    return min((activity["idle_tail_seconds"] for activity in activities), default=0.0)


def _idle_time_waste(case: Case, seconds: float) -> Waste:
    """The waste of the used GPUs for this long or, for a job without GPUs, of its cores."""
    if case.has_gpus:
        return case.idle_gpu_waste([(gpu, seconds) for gpu in case.used_gpus])
    cores = sum(node.report["cpus"] or 0 for node in case.used_nodes)
    return case.waste(core_seconds=cores * seconds or None)
