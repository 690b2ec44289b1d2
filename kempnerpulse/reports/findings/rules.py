"""The list of rules.

To add a finding, add its id to `FindingId` in reports/finding_model.py, write a function that takes
a `Case` and returns a `Finding` or None, and give it a line here. The tests then ask for its row in
docs/findings.md and its jobs in tests/support/scenarios.py.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from kempnerpulse.reports.finding_model import Fault, FindingId

from . import (
    cpu,
    cpu_queue,
    faults,
    gpu,
    gpu_memory,
    idle,
    imbalance,
    loader,
    memory,
    pace,
    ranks,
    steps,
    storage,
    time_limit,
    unused,
)
from .case import Case, Finding
from .held_back import SYMPTOMS_OF_WAITING


class Rule(NamedTuple):
    """One kind of finding, and the function that looks for it."""

    id: FindingId
    check: Callable[[Case], Finding | None]
    hides: tuple[FindingId, ...] = ()  # Its symptoms, which are not reported beside it.
    fault: Fault = "job"
    urgent: bool = False  # It ranks first, and is raised however short the run.


_UNDERUSED_GPU: tuple[FindingId, ...] = (
    "mostly-idle-gpu",
    "low-gpu",
    "low-sm-activity",
    "no-tensor-cores",
)
_WAITING: tuple[FindingId, ...] = ("data-starved", "low-cpu", "low-gpu", "low-sm-activity")
_MEMORY_SIZING: tuple[FindingId, ...] = ("near-memory-limit", "excess-memory")

# Findings that wasted the same are reported in this order. Of those that hide each other in a
# circle, the first is reported.
RULES = (
    Rule("unused-node", unused.unused_node),
    Rule("idle-gpu", unused.idle_gpu),
    Rule("hang", idle.hang),
    Rule("idle-start", idle.idle_start),
    Rule("idle-tail", idle.idle_tail),
    Rule("idle-pause", idle.idle_pause, hides=("low-gpu", "slowdown")),
    Rule(
        "memory-thrashing",
        storage.memory_thrashing,
        hides=("io-bound", "data-starved", "rank-imbalance", *SYMPTOMS_OF_WAITING, *_MEMORY_SIZING),
    ),
    Rule("io-bound", storage.io_bound, hides=("excess-memory",)),
    Rule(
        "bad-binding",
        cpu_queue.bad_binding,
        hides=(
            "cpu-contention",
            "data-starved",
            "rank-imbalance",
            "node-imbalance",
            *SYMPTOMS_OF_WAITING,
        ),
    ),
    Rule("data-starved", loader.data_starved, hides=("fits-mig", "idle-pause", *_UNDERUSED_GPU)),
    Rule("cpu-contention", cpu_queue.cpu_contention, hides=SYMPTOMS_OF_WAITING),
    Rule("fits-mig", gpu.fits_mig, hides=("excess-time", *_UNDERUSED_GPU)),
    Rule(
        "mostly-idle-gpu",
        gpu.mostly_idle,
        hides=("idle-start", "idle-tail", "idle-pause", "periodic-stalls", "low-gpu"),
    ),
    Rule(
        "periodic-stalls",
        pace.periodic_stalls,
        hides=("io-bound", "idle-pause", "slowdown", "low-gpu"),
    ),
    Rule("slowdown", pace.slowdown, hides=("fits-mig", "mostly-idle-gpu", "low-gpu")),
    Rule("low-gpu", gpu.low_gpu),
    Rule("low-sm-activity", gpu.low_sm),
    Rule("no-tensor-cores", gpu.no_tensor_cores),
    Rule("gpu-memory-full", gpu_memory.gpu_memory_full),
    Rule("node-imbalance", imbalance.between_nodes, hides=("gpu-imbalance", *_WAITING)),
    Rule("gpu-imbalance", imbalance.between_gpus, hides=_WAITING),
    Rule("rank-imbalance", ranks.rank_imbalance, hides=("data-starved", *SYMPTOMS_OF_WAITING)),
    Rule("serial-code", cpu.serial_code, hides=("low-cpu",)),
    Rule("low-cpu", cpu.low_cpu),
    Rule("out-of-memory", memory.out_of_memory, hides=("memory-leak", *_MEMORY_SIZING)),
    Rule("memory-leak", memory.memory_leak, hides=_MEMORY_SIZING),
    Rule("near-memory-limit", memory.near_memory_limit),
    Rule("excess-memory", memory.excess_memory),
    Rule("failed-step", steps.failed_step, urgent=True),
    Rule("timeout", time_limit.timeout),
    Rule("excess-time", time_limit.excess_time),
    Rule("gpu-errors", faults.errors, fault="node"),
    Rule(
        "gpu-throttled",
        faults.throttled,
        ("gpu-imbalance", "node-imbalance", "slowdown", "low-gpu"),
        fault="node",
    ),
)
