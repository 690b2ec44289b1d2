"""What providers return. docs/analytics.md defines the figures.

A group's entry has the class of the flat result, with its name in `group`.
"""

from __future__ import annotations

from dataclasses import asdict, astuple, dataclass
from datetime import datetime
from itertools import pairwise
from typing import Generic, TypedDict, TypeVar

from kempnerpulse.ledger.rollup import TotalsRow

from .enums import ArgumentError, Resolution

T = TypeVar("T")
JobRecord = dict[str, str | float | datetime | None]  # One run's values, by the name of the field.


@dataclass(frozen=True)
class Grouped(Generic[T]):
    """A result for each group, the largest first."""

    grouping_key: str
    groups: list[T]


@dataclass(frozen=True)
class Series:
    """The base of every result over time: its group and its buckets."""

    group: str | None
    resolution: Resolution
    timestamps: list[datetime]  # Where each bucket begins.
    seconds: list[float]  # How much of it lies in the period.
    since: datetime  # Where the period begins, in the first bucket.


class Buckets(TypedDict):
    """The fields of a `Series` that all groups share."""

    resolution: Resolution
    timestamps: list[datetime]
    seconds: list[float]
    since: datetime


S = TypeVar("S", bound=Series)


class GroupedSeries(Grouped[S]):
    """A series for each group, all with the same buckets."""

    @property
    def timestamps(self) -> list[datetime]:
        """Where each bucket begins."""
        return self.groups[0].timestamps


@dataclass(frozen=True)
class Load(Series):
    """Cores, GPUs or jobs that were running and waiting, with the capacity."""

    unit: str
    running: list[float]
    waiting: list[float | None]
    capacity: list[float | None]
    avg_running: float
    avg_waiting: float | None
    total_hours: float
    utilization_rate: float | None

    @property
    def allocated(self) -> list[float]:
        """Another name for `running`."""
        return self.running

    @property
    def requested(self) -> list[float | None]:
        """Another name for `waiting`."""
        return self.waiting


@dataclass(frozen=True)
class Footprint(Series):
    """Power, energy, CO₂ or cost in each bucket."""

    unit: str
    values: list[float]
    total: float  # kWh for power.


@dataclass(frozen=True)
class Occupancy(Series):
    """The mean number of cores or nodes in each state."""

    allocated: list[float | None]
    idle: list[float | None]
    drained: list[float | None]
    down: list[float | None]
    available: list[float | None]
    total: list[float | None]


@dataclass(frozen=True)
class Counts(Series):
    """A number of jobs or users in each bucket."""

    counts: list[int]


class CountsDict(Buckets):
    """`Counts` as a dict."""

    group: str | None
    counts: list[int]


@dataclass(frozen=True)
class RunningAndWaitingUsersDTO(Series):
    """How many different users had a job running, and one waiting."""

    running: list[int]
    waiting: list[int | None]


@dataclass(frozen=True)
class CongestionMetricsDTO(Series):
    """What was running and waiting, as percentages of capacity."""

    running_pct: list[float | None]
    waiting_pct: list[float | None]
    avg_running_pct: float | None
    avg_waiting_pct: float | None
    congested_fraction: float | None
    waiting_fraction: float | None


@dataclass(frozen=True)
class GpuUseDTO(Series):
    """GPU-hours that were allocated, that were measured, and that were measured as busy."""

    allocated_hours: list[float]
    measured_hours: list[float]
    used_hours: list[float | None]
    efficiency: float | None


@dataclass(frozen=True)
class Stats:
    """The statistics of a field over some runs."""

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
        """The names of the statistics, for a data frame."""
        return list(asdict(self))

    @property
    def data(self) -> list[list[float]]:
        """The statistics as one row, for a data frame."""
        return [list(astuple(self))]


@dataclass(frozen=True)
class Bin:
    """The runs whose value is at least `low`, and under `high`. The last bin has no `high`."""

    low: float
    high: float | None
    count: int
    fraction: float
    cumulative_fraction: float
    core_hours: float | None
    gpu_hours: float | None


@dataclass(frozen=True)
class Distribution:
    """Runs counted into bins by one field, with that field's statistics."""

    group: str | None
    field: str
    unit: str
    bins: list[Bin]
    stats: Stats

    @property
    def columns(self) -> list[str]:
        """The names of the columns of `data`."""
        return ["value", "frequency", "cdf"]

    @property
    def data(self) -> list[list[float]]:
        """A row for each bin, for a data frame."""
        return [[one.low, one.fraction, one.cumulative_fraction] for one in self.bins]


@dataclass(frozen=True)
class Matrix:
    """Runs counted by their cores and their memory."""

    group: str | None
    cores: list[float]  # Lower edges.
    memory_bytes: list[float]
    counts: list[list[int]]  # A row for each bin of cores.


@dataclass(frozen=True)
class SubmitHourDTO:
    """Submissions by hour of the day."""

    group: str | None
    hours: list[int]
    counts: list[int]


@dataclass(frozen=True)
class SubmitWeekdayDTO:
    """Submissions by day of the week."""

    group: str | None
    weekdays: list[str]
    counts: list[int]


class SubmitHourDict(TypedDict):
    """A `SubmitHourDTO` as a dict."""

    group: str | None
    hours: list[int]
    counts: list[int]


class SubmitWeekdayDict(TypedDict):
    """A `SubmitWeekdayDTO` as a dict."""

    group: str | None
    weekdays: list[str]
    counts: list[int]


class Interarrival(TypedDict):
    """The `Stats` of the gaps between jobs, in seconds, as a table of one row."""

    data: list[list[float]]
    columns: list[str]
    median: float


class GroupInterarrival(Interarrival):
    """The gaps between one group's jobs."""

    group: str | None


class GroupedInterarrival(TypedDict):
    """The gaps between jobs, for each group."""

    grouping_type: str
    grouped_data: list[GroupInterarrival]


@dataclass(frozen=True)
class StateEntry:
    """The runs or hours of one state, and their share of all."""

    state: str
    count: float  # Runs or hours, as the category says.
    fraction: float | None


@dataclass(frozen=True)
class JobsStatusDTO:
    """Runs or hours by state."""

    group: str | None
    unit: str
    entries: list[StateEntry]


@dataclass(frozen=True)
class JobsStatusYmsDTO(Series):
    """Runs or hours by state, for each month."""

    unit: str
    year_months: list[str]
    states: dict[str, list[float]]


class ConsumerRow(TotalsRow):
    """One group's figures, as `kpulse accounts` gives them."""

    group: str


class SubgroupRow(ConsumerRow):
    """The figures of one subgroup of a group."""

    subgroup: str


@dataclass(frozen=True)
class GroupAggregationDTO:
    """Who used what, by one field or by two."""

    group: str
    subgroup: str | None
    rows: list[ConsumerRow] | list[SubgroupRow]


@dataclass(frozen=True)
class DetailStatsDTO:
    """The statistics of every numeric field of one group's runs."""

    job_count: int
    stats: dict[str, Stats]


@dataclass(frozen=True)
class JobsPageDTO:
    """One page of runs, and how many there are in all."""

    jobs: list[JobRecord]
    total_count: int
    offset: int
    limit: int


@dataclass(frozen=True)
class JobFieldsDTO:
    """The names of the fields that a page of runs has."""

    fields: list[str]
    total_count: int


@dataclass(frozen=True)
class HardwareStatsDTO:
    """The cluster's cores or GPUs over the days of the period."""

    min: float
    max: float
    avg: float


@dataclass(frozen=True)
class LogsMetricsDTO:
    """The period's jobs, users, hours, utilization and efficiency."""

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
    gpu_from_accounting: bool = False  # Then `gpu_efficiency` is an upper estimate.


@dataclass(frozen=True)
class EnergyMetricsDTO:
    """The period's energy, and the hours that it leaves out."""

    energy_kwh: float
    avg_power_watts: float | None
    measured_energy_fraction: float | None
    failed_energy_kwh: float | None
    unknown_energy_core_hours: float
    unknown_energy_gpu_hours: float
    energy_leaves_out: str | None = None  # Such as "gpu+cpu".
    failed_energy_leaves_out: str | None = None


@dataclass(frozen=True)
class WasterDTO:
    """The GPU-hours that one group left idle, of those that were measured."""

    group: str
    runs: int
    measured_gpu_hours: float
    idle_gpu_hours: float
    gpu_efficiency: float


@dataclass(frozen=True)
class WorkloadMixDTO:
    """GPU-hours by the kind of work done in them."""

    group: str | None
    gpu_hours: dict[str, float]  # By class, the largest first.


@dataclass(frozen=True)
class UnhealthyGpuDTO:
    """A GPU that was hot, throttled or in error, and in how many of its runs."""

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
