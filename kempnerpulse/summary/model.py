"""The summary as it is stored. It holds facts; prices are applied when it is read."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..scheduler.job import Job

VERSION = 1
HOUR_SECONDS = 3600

Basis = Literal["measured", "apportioned", "modelled"]
Trend = list[float | None]  # Means over equal parts of the sampled span.

# What energy is made of: joules where there was a meter, and the use to model where not.
Quantity = Literal["gpu_joules", "cpu_joules", "memory_joules", "unmetered_cpu_seconds"]
QUANTITIES: tuple[Quantity, ...] = Quantity.__args__  # type: ignore[attr-defined]


class Hourly(TypedDict):
    """Amounts for each clock hour from the first. An absent quantity was not measured."""

    first_hour_unix_seconds: int
    amounts: dict[Quantity, list[float]]


class Gap(TypedDict):
    source: str
    cause: str
    seconds: float


class Health(TypedDict):
    status: str  # CRIT, WARN, HOT, OK or unknown.
    xid_errors: int | None
    last_xid_code: int | None
    pcie_replays: int | None
    uncorrectable_remapped_rows: int | None
    row_remap_failed: bool | None
    temperature_peak_celsius: float | None
    throttled_fraction: float | None


class GpuSummary(TypedDict):
    index: int
    uuid: str
    model: str
    board_uuid: str
    mig_instance: int | None
    simulated: bool
    shared: bool  # Another job held this very device, so its activity is not this job's alone.
    sampled_seconds: float
    busy_fraction: float | None
    sm_fraction: float | None
    tensor_fraction: float | None
    dram_fraction: float | None
    engine_fraction: float | None
    memory_peak_bytes: int | None
    memory_total_bytes: int | None
    power_watts: float | None
    energy_joules: float | None
    energy_basis: Basis | None
    workload_classes: dict[str, float]  # Shares of the sampled time, largest first.
    health: Health


class NodeSummary(TypedDict):
    name: str
    complete: bool  # The counters were read after the last step had ended.
    held_seconds: float  # From prolog to epilog, on this node's clock.
    sampled_seconds: float
    cpus: int | None
    cpuset: list[int]
    node_share: float | None
    cpu_seconds: float | None
    cpu_counted_seconds: float  # From the job's start to the last reading of the counter.
    memory_peak_bytes: int | None
    memory_kernel_peak_bytes: int | None
    memory_cache_bytes: int | None
    memory_limit_bytes: int | None
    oom_kills: int | None
    rapl_basis: Basis | None
    memory_metered: bool
    gpus_allocated: int
    gpus: list[GpuSummary]
    gaps: list[Gap]
    damaged_journal_bytes: int
    trends: dict[str, Trend]


class Summary(TypedDict):
    format_version: int
    job: Job
    nodes: list[NodeSummary]
    hourly: Hourly
