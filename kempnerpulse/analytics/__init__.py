"""Cluster analytics over the ledger. docs/analytics.md defines the figures and lists the names.

The package has three layers:

    providers   load, resources, throughput, usage: the public classes, which only call analyses
    analyses    over_time, footprint, distributions, totals, metrics, snapshots, records
    their SQL   workload (the runs), columns (the fields), groups, bins, timeline
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from . import constants
from .enums import (
    ComputeLoadResolution,
    DataProviderError,
    DataType,
    GpuAccountingField,
    GroupingField,
    LoadDatetimeField,
    MemoryAccountingField,
    MetricCategory,
    Resolution,
    ResultStatus,
    SubmissionDatetimeCol,
    ThroughputDatetimeCol,
)
from .load import (
    ClusterLoadDataProvider,
    ConcurrentUsersDataProvider,
    CongestionDataProvider,
    GpuLoadDataProvider,
    JobLoadDataProvider,
    NodesLoadDataProvider,
    OccupancyDataProvider,
)
from .resources import (
    CoresDataProvider,
    CoresMemoryDataProvider,
    GpuDataProvider,
    MemoryDataProvider,
    MemoryRatioDataProvider,
    NodesDataProvider,
)
from .results import (
    Bin,
    CongestionMetricsDTO,
    Counts,
    DetailStatsDTO,
    Distribution,
    EnergyMetricsDTO,
    ExecTimeVsTimelimitConfig,
    Footprint,
    GpuUseDTO,
    GroupAggregationDTO,
    Grouped,
    GroupedSeries,
    HardwareStatsDTO,
    JobFieldsDTO,
    JobsPageDTO,
    JobsStatusDTO,
    JobsStatusYmsDTO,
    Load,
    LogsMetricsDTO,
    Matrix,
    Occupancy,
    RunningAndWaitingUsersDTO,
    Series,
    StateEntry,
    Stats,
    SubmitHourDTO,
    SubmitWeekdayDTO,
    UnhealthyGpuDTO,
    WasterDTO,
    WorkloadMixDTO,
)
from .throughput import (
    ExecTimeDataProvider,
    JobFrequencyDataProvider,
    SlowdownDataProvider,
    SubmitDateDataProvider,
    WaitTimeDataProvider,
)
from .usage import (
    ConsumersDataProvider,
    GpuUseDataProvider,
    JobsDataProvider,
    KpiDataProvider,
    StateDataProvider,
)
from .workload import BaseDataProvider, Workload

# Results of one shape share a class.
CoreLoadDTO = CorehourLoadDTO = GpuLoadDTO = GpuhourLoadDTO = JobLoadDTO = GroupEntryDTO = Load
PowerLoadDTO = Co2LoadDTO = CostLoadDTO = Footprint
CoresOccupancyDTO = CoresOccupancyGroupEntryDTO = Occupancy
NodesOccupancyDTO = NodesOccupancyGroupEntryDTO = Occupancy
JobFrequencyDTO = SubmitUserCountsDTO = Counts
CoresFlatDistributionDTO = GpuFlatDistributionDTO = NodesFlatDistributionDTO = Distribution
MemoryFlatDistributionDTO = MemoryRatioFlatDistributionDTO = Distribution
ExecTimeDistributionDTO = GroupedExecTimeEntryDTO = Distribution
ExecTimeVsTimelimitDTO = GroupedExecTimeVsTimelimitEntryDTO = Distribution
WaitTimeDistributionDTO = SlowdownDistributionDTO = Distribution
WaitTimeStatsDTO = SlowdownStatsDTO = Stats
CoresMemoryFlatMatrixDTO = Matrix
GroupedCoreLoadDTO = GroupedGpuLoadDTO = GroupedJobLoadDTO = GroupedSeries
GroupedPowerLoadDTO = GroupedCo2LoadDTO = GroupedCostLoadDTO = GroupedSeries
GroupedCoresOccupancyDTO = GroupedNodesOccupancyDTO = GroupedJobsStatusYmsDTO = GroupedSeries
CoresGroupedDistributionDTO = GpuGroupedDistributionDTO = NodesGroupedDistributionDTO = Grouped
MemoryGroupedDistributionDTO = MemoryRatioGroupedDistributionDTO = Grouped
CoresMemoryGroupedMatrixDTO = GroupedJobsStatusDTO = Grouped
