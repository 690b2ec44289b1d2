"""The parts of a calibration's JSON that the terminal shows. docs/calibration.md has all of it."""

from __future__ import annotations

from typing import TypedDict


class Allocation(TypedDict):
    """The kind of allocation that was calibrated."""

    key: str
    cpus: int


class Estimate(TypedDict):
    """How much the sampler slowed one workload down."""

    fraction: float
    low_fraction: float
    high_fraction: float
    noise_fraction: float
    below_noise: bool


class Slowdown(TypedDict):
    """The estimate for each workload, at one interval between samples."""

    interval_seconds: float
    workloads: dict[str, Estimate]


class MeasuredSlowdown(Slowdown):
    """The slowdown that was measured, and from which the others are scaled."""

    settings: str


class Verdict(TypedDict):
    """How one candidate did against the built-in settings."""

    admitted: bool
    gain_fractions: list[float]


class CollectorCost(TypedDict):
    """What one collector costs in a tick."""

    name: str
    slow: bool
    calls: int
    cpu_seconds: float
    wall_seconds: float


class Probes(TypedDict):
    """What the collectors cost, and on which GPUs."""

    gpus: list[str]
    gpu_driver: str | None
    simulated: bool
    collectors: list[CollectorCost]
    tick_cpu_seconds: float | None


class IdlePower(TypedDict):
    """The node's idle power, or the reason why it was not measured."""

    cpu_watts: float | None
    memory_watts: float | None
    reason: str | None
    published: bool


class SkippedStage(TypedDict):
    """A stage that was left out."""

    stage: str
    reason: str


class Outcome(TypedDict):
    """What came of calibrating one allocation."""

    level: str
    status: str
    reason: str
    seconds: float
    allocation: Allocation
    chosen: dict[str, object]  # The sampler's settings, by name.
    path: str | None


class Evidence(TypedDict):
    """What was measured. A calibration that was held has none of these keys."""

    cpus: list[int]
    store: str
    slowdown: MeasuredSlowdown | None
    scaled_slowdowns: list[Slowdown]
    noise_fraction: float | None
    candidates: dict[str, Verdict]
    probes: Probes | None
    overhead_budget_fraction: float
    finest_interval_seconds: float | None
    finest_interval_one_cpu_seconds: float | None
    idle: IdlePower
    nested: list[Outcome]
    skipped: list[SkippedStage]


class Calibration(Outcome):
    """A whole calibration."""

    evidence: Evidence
