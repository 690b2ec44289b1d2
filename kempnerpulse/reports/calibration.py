"""A calibration's report, as its JSON has it. docs/calibration.md explains each key.

A figure that was not measured is None.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

Timings = dict[str, float]  # Seconds for one unit of work, by workload.
Round = dict[str, Timings]  # By the name of each sampler that ran beside the workloads.


class CollectorCost(TypedDict):
    """What one host collector, or one kind of call to a driver, takes in a tick."""

    name: str
    slow: bool
    calls: int
    cpu_seconds: float
    wall_seconds: float


class Probes(TypedDict):
    """What each collector takes, and a whole tick."""

    gpus: list[str]  # Their models.
    gpu_driver: str | None
    simulated: bool
    collectors: list[CollectorCost]
    tick_cpu_seconds: float | None


class Verdict(TypedDict):
    """How a candidate did in the selection."""

    admitted: bool
    gain_fractions: list[float]  # In each round, over the faster of the two built-in timings.


class Validation(TypedDict):
    """How the winner did on fresh rounds."""

    candidate: str
    confirmed: bool
    noise_fraction: float
    gain_fractions: list[float]
    lost_workloads: list[str]


class Estimate(TypedDict):
    """How much longer one workload takes beside a sampler, with its 95% interval."""

    fraction: float
    low_fraction: float
    high_fraction: float
    below_noise: bool
    noise_fraction: float
    rounds: int


class Slowdown(TypedDict):
    """The workloads' slowdown at one interval between samples."""

    interval_seconds: float
    workloads: dict[str, Estimate]


class MeasuredSlowdown(Slowdown):
    """The slowdown that was measured, and the name of the settings that caused it."""

    settings: str


class Skipped(TypedDict):
    """A stage that was left out."""

    stage: str
    reason: str


class IdleEvidence(TypedDict):
    """The node's idle power, or the reason that there is none."""

    cpu_watts: float | None
    memory_watts: float | None
    reason: str | None
    published: NotRequired[bool]  # Only the report has it: evidence.json is written before.


class Evidence(TypedDict, total=False):
    """All that was found. A report that was held has only `machine`."""

    # Of every allocation that was tried.
    cpus: list[int]
    window_seconds: float | None
    noise_fraction: float | None
    validation: Validation | None
    slowdown: MeasuredSlowdown | None
    candidates: dict[str, Verdict]
    rounds: dict[str, list[Round]]  # By stage.
    skipped: list[Skipped]
    # Of the whole allocation, and not of the nested ones.
    probes: Probes | None
    machine: dict[str, object]
    store: Literal["site", "personal"]
    busy_fraction: float | None
    idle: IdleEvidence
    scaled_slowdowns: list[Slowdown]
    overhead_budget_fraction: float
    finest_interval_seconds: float | None
    finest_interval_one_cpu_seconds: float | None
    nested: list[ReportJson]


class AllocationCounts(TypedDict):
    """An `AllocationClass` as JSON."""

    cpus: int
    l3_groups: int
    numa_nodes: int
    sockets: int


class AllocationJson(AllocationCounts):
    """An `AllocationClass`, with its key."""

    key: str


class SettingsJson(TypedDict, total=False):
    """A sampler's `Tuning` as JSON."""

    placement: str
    scheduling: str
    slow_seconds: float


Status = Literal["published", "inconclusive", "held"]


class ReportJson(TypedDict):
    """A `CalibrationReport` as JSON."""

    level: str
    status: Status
    fingerprint: str
    allocation: AllocationJson
    chosen: SettingsJson
    builtin: SettingsJson
    evidence: Evidence
    reason: str
    seconds: float
    path: str | None
