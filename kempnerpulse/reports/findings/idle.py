"""Rules about what was held and not used at all: GPUs, nodes, and stretches of time."""

from __future__ import annotations

import math

from kempnerpulse.core.units import count, duration
from kempnerpulse.summary.model import Report

from .case import Case, Finding, Line, Waste, listed

_STUCK_SYMPTOMS = (
    *("idle-tail", "timeout", "mostly-idle-gpu", "low-sm-activity", "data-starved", "fits-mig"),
    *(
        "no-tensor-cores",
        "gpu-imbalance",
        "node-imbalance",
        "low-cpu",
        "serial-code",
        "excess-time",
    ),
)


def _unused_nodes(case: Case) -> list[Report]:
    used = {node["name"] for node in case.used_nodes}
    unused = [node for node in case.nodes if node["name"] not in used]
    return unused if used and (case.gpus or not case.has_gpus) else []


def unused_node(case: Case) -> Finding | None:
    if not (unused := _unused_nodes(case)):
        return None
    names, held, needed = [n["name"] for n in unused], len(case.job["nodes"]), case.needs.nodes
    lines = []
    if needed < held and case.ran_its_course:
        lines.append(Line(f"--nodes={needed}", f"was {held}"))
        if tasks := case.job["tasks"]:
            lines.append(Line(f"--ntasks={math.ceil(tasks * needed / held)}", f"was {tasks}"))
    return Finding(
        "unused-node",
        f"{len(unused)} of {held} nodes did no work",
        f"Nothing ran on {listed(names)} in {duration(case.seconds)}.",
        "Start the program with srun if it can span nodes; otherwise ask for fewer.",
        case.idle_gpu_waste(
            [(gpu, case.seconds) for gpu in case.gpus if gpu["node"] in names],
            sum(node["cpus"] or 0 for node in unused) * case.seconds or None,
        ),
        lines,
    )


def idle_gpu(case: Case) -> Finding | None:
    elsewhere = {node["name"] for node in _unused_nodes(case)}
    gpus = [gpu for gpu in case.gpus if gpu["node"] not in elsewhere]
    if not (idle := [g for g in gpus if g["busy_fraction"] < case.limits.idle_gpu_fraction]):
        return None
    held = math.ceil(len(case.report["gpus"]) / len(case.job["nodes"]))
    busy_seconds = max(gpu["busy_fraction"] for gpu in idle) * case.seconds
    what = f"ran kernels for at most {duration(busy_seconds)}" if busy_seconds else "ran no kernel"
    action = "Ask for fewer GPUs, or start one process for each (srun, torchrun)."
    lines = []
    if not case.used_gpus:
        action = "Check that the program finds CUDA; if it needs no GPU, ask for none."
    if case.needs.gpus < held and case.ran_its_course:
        lines = [
            Line(f"--gres=gpu:{case.needs.gpus}", f"was {held} a node")
            if case.needs.gpus
            else Line("--gres=none", f"was {count(held, 'GPU')}; only if it needs none", False)
        ]
    every = len(idle) == len(case.report["gpus"])
    return Finding(
        "idle-gpu",
        "No GPU was used"
        if every
        else f"{len(idle)} of {len(case.report['gpus'])} GPUs went unused",
        f"{case.gpu_names(idle)} {what} in {duration(case.seconds)}.",
        action,
        case.idle_gpu_waste([(gpu, case.seconds) for gpu in idle]),
        lines,
    )


def _standstill_waste(case: Case, seconds: float) -> Waste:
    cores = sum(node["cpus"] or 0 for node in case.used_nodes) * seconds or None
    return case.idle_gpu_waste(
        [(g, seconds) for g in case.used_gpus], None if case.has_gpus else cores
    )


def idle_start(case: Case) -> Finding | None:
    if not (seconds := case.idle_edge_seconds("start")):
        return None
    return Finding(
        "idle-start",
        "A long idle start",
        f"No {'GPU' if case.has_gpus else 'CPU'} did any work in the first {duration(seconds)}.",
        "Download, unpack and preprocess in a small job of its own, chained with --dependency.",
        _standstill_waste(case, seconds),
    )


def idle_tail(case: Case) -> Finding | None:
    if not (seconds := case.idle_edge_seconds("tail")):
        return None
    return Finding(
        "idle-tail",
        "A long idle tail",
        f"No {'GPU' if case.has_gpus else 'CPU'} did any work in the last {duration(seconds)}.",
        "End the job when its work ends, and leave uploads and analysis to a small job after it.",
        _standstill_waste(case, seconds),
    )


def _quiet_tail_seconds(activities: list[Report]) -> float:
    return float(min((activity["idle_tail_seconds"] for activity in activities), default=0))


def hang(case: Case) -> Finding | None:
    def long(seconds: float) -> bool:
        return case.is_long(seconds, case.limits.hang_seconds)

    if not case.workers:
        return None
    gpus, waste = case.used_gpus, None
    everything, hides = case.activities, list(_STUCK_SYMPTOMS)
    unfinished = case.job["state"] not in ("COMPLETED", None)
    frozen = min((gpu["memory_quiet_seconds"] or 0 for gpu in gpus), default=0)
    if (
        unfinished
        and len(gpus) > 1
        and long(frozen)
        and _quiet_tail_seconds([g["activity"] for g in gpus]) < frozen / 2
    ):
        seconds, waste = frozen, case.waste(frozen * len(gpus))
        evidence = f"For the last {duration(seconds)}, kernels spun without touching GPU memory."
        action = "A rank probably died or left a collective: give NCCL a timeout, and use srun -K."
    elif unfinished and long(seconds := _quiet_tail_seconds(everything)):
        evidence = f"The job worked, then did nothing at all for the last {duration(seconds)}."
        action = (
            "Look for what it waits on (a lock, a prompt, a dead rank), and give that a timeout."
        )
    elif seconds := case.standstill_seconds:
        hides = []  # The other rules leave this time out.
        evidence = f"In the middle of the run, the job did nothing at all for {duration(seconds)}."
        action = "Look for what it waited on (a file system, a server), and give that a timeout."
    else:
        return None
    waste = waste or _standstill_waste(case, seconds)
    return Finding("hang", "The job hung", evidence, action, waste, hides=hides)
