"""What providers return. docs/analytics.md defines the figures.

A group's entry has the class of the flat result, with its name in `group`.
"""

from __future__ import annotations

from dataclasses import asdict, astuple, dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any, Generic, TypeVar

from .enums import ArgumentError, Resolution

T = TypeVar("T")
Gappy = list[float | None]


@dataclass(frozen=True)
class Grouped(Generic[T]):
    grouping_key: str
    groups: list[T]


@dataclass(frozen=True)
class Series:
    group: str | None
    resolution: Resolution
    timestamps: list[datetime]  # Where each bucket begins.
    seconds: list[float]  # How much of it lies in the period.
    since: datetime  # Where the period begins, in the first bucket.


S = TypeVar("S", bound=Series)


class GroupedSeries(Grouped[S]):
    @property
    def timestamps(self) -> list[datetime]:
        return self.groups[0].timestamps


@dataclass(frozen=True)
class Load(Series):
    unit: str
    running: list[float]
    waiting: Gappy
    capacity: Gappy
    avg_running: float
    avg_waiting: float | None
    total_hours: float
    utilization_rate: float | None

    @property
    def allocated(self) -> list[float]:
        return self.running

    @property
    def requested(self) -> Gappy:
        return self.waiting


@dataclass(frozen=True)
class Footprint(Series):
    unit: str
    values: list[float]
    total: float  # kWh for power.


@dataclass(frozen=True)
class Occupancy(Series):
    allocated: Gappy
    idle: Gappy
    drained: Gappy
    down: Gappy
    available: Gappy
    total: Gappy


@dataclass(frozen=True)
class Counts(Series):
    counts: list[int]


@dataclass(frozen=True)
class RunningAndWaitingUsersDTO(Series):
    running: list[int]
    waiting: list[int | None]


@dataclass(frozen=True)
class CongestionMetricsDTO(Series):
    running_pct: Gappy
    waiting_pct: Gappy
    avg_running_pct: float | None
    avg_waiting_pct: float | None
    congested_fraction: float | None
    waiting_fraction: float | None


@dataclass(frozen=True)
class GpuUseDTO(Series):
    allocated_hours: list[float]
    measured_hours: list[float]
    used_hours: Gappy
    efficiency: float | None


@dataclass(frozen=True)
class Stats:
    count: int
    mean: float
    std: float
    min: float
    p25: float
    median: float
    p75: float
    p90: float
    p99: float
    max: float

    @property
    def columns(self) -> list[str]:
        return list(asdict(self))

    @property
    def data(self) -> list[list[float]]:
        return [list(astuple(self))]


@dataclass(frozen=True)
class Bin:
    low: float
    high: float | None
    count: int
    fraction: float
    cumulative_fraction: float
    core_hours: float | None
    gpu_hours: float | None


@dataclass(frozen=True)
class Distribution:
    group: str | None
    field: str
    unit: str
    bins: list[Bin]
    stats: Stats

    @property
    def columns(self) -> list[str]:
        return ["value", "frequency", "cdf"]

    @property
    def data(self) -> list[list[float]]:
        return [[one.low, one.fraction, one.cumulative_fraction] for one in self.bins]


@dataclass(frozen=True)
class Matrix:
    group: str | None
    cores: list[float]  # Lower edges.
    memory_bytes: list[float]
    counts: list[list[int]]  # A row for each bin of cores.


@dataclass(frozen=True)
class SubmitHourDTO:
    group: str | None
    hours: list[int]
    counts: list[int]


@dataclass(frozen=True)
class SubmitWeekdayDTO:
    group: str | None
    weekdays: list[str]
    counts: list[int]


@dataclass(frozen=True)
class StateEntry:
    state: str
    count: float  # Runs or hours, as the category says.
    fraction: float | None


@dataclass(frozen=True)
class JobsStatusDTO:
    group: str | None
    unit: str
    entries: list[StateEntry]


@dataclass(frozen=True)
class JobsStatusYmsDTO(Series):
    unit: str
    year_months: list[str]
    states: dict[str, list[float]]


@dataclass(frozen=True)
class GroupAggregationDTO:
    group: str
    subgroup: str | None
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class DetailStatsDTO:
    job_count: int
    stats: dict[str, Stats]


@dataclass(frozen=True)
class JobsPageDTO:
    jobs: list[dict[str, Any]]
    total_count: int
    offset: int
    limit: int


@dataclass(frozen=True)
class JobFieldsDTO:
    fields: list[str]
    total_count: int


@dataclass(frozen=True)
class HardwareStatsDTO:
    min: float
    max: float
    avg: float


@dataclass(frozen=True)
class LogsMetricsDTO:
    job_count: int
    run_count: int
    user_count: int | None
    core_hours: float | None
    gpu_hours: float | None
    core_utilization: float | None
    gpu_utilization: float | None
    cpu_efficiency: float | None
    gpu_efficiency: float | None
    core_stats: HardwareStatsDTO | None
    gpu_stats: HardwareStatsDTO | None


@dataclass(frozen=True)
class EnergyMetricsDTO:
    energy_kwh: float
    avg_power_watts: float | None
    measured_energy_fraction: float | None
    failed_energy_kwh: float | None
    unknown_energy_core_hours: float
    unknown_energy_gpu_hours: float


@dataclass(frozen=True)
class WasterDTO:
    group: str
    runs: int
    measured_gpu_hours: float
    idle_gpu_hours: float
    gpu_efficiency: float


@dataclass(frozen=True)
class WorkloadMixDTO:
    group: str | None
    gpu_hours: dict[str, float]  # By class, the largest first.


@dataclass(frozen=True)
class UnhealthyGpuDTO:
    node: str
    uuid: str
    model: str
    runs: int
    hot_runs: int
    warning_runs: int
    critical_runs: int
    last_unhealthy: datetime


@dataclass(frozen=True)
class ExecTimeVsTimelimitConfig:
    """The fractions of the limit at which categories meet."""

    thresholds: tuple[float, ...] = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)

    def __post_init__(self) -> None:
        if not all(low < high for low, high in pairwise((0, *self.thresholds))):
            raise ArgumentError(f"thresholds must rise from above 0, unlike {self.thresholds}.")
