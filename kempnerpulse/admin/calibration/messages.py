"""What a calibration's children answer, each as one line of JSON. `costs` answers with `Probes`."""

from __future__ import annotations

from typing import NamedTuple, TypedDict


class TurnCost(TypedDict):
    """What a sampler did between the orders "go" and "rest"."""

    samples: int
    cpu_seconds: float
    seconds: float


class Window(NamedTuple):
    """How the workers did on one workload in one window."""

    unit_seconds: float  # For one unit of work.
    lost_cpu_seconds: float  # For which something else had their CPUs.
