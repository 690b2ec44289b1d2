"""The providers of KPIs, consumers, states, jobs and what the GPUs really did."""

from __future__ import annotations

from functools import cache
from typing import TypeVar

from . import totals
from .columns import FIELDS, at_least, by, field, key
from .distributions import histogram, states, states_by_month
from .enums import DataType, GroupingField, MetricCategory, Resolution, ResultStatus, not_a_choice
from .over_time import gpu_use
from .records import page
from .results import (
    ConsumerRow,
    DetailStatsDTO,
    Distribution,
    EnergyMetricsDTO,
    GpuUseDTO,
    GroupAggregationDTO,
    Grouped,
    GroupedSeries,
    HardwareStatsDTO,
    JobFieldsDTO,
    JobsPageDTO,
    JobsStatusDTO,
    JobsStatusYmsDTO,
    LogsMetricsDTO,
    SubgroupRow,
    UnhealthyGpuDTO,
    WasterDTO,
    WorkloadMixDTO,
)
from .workload import BaseDataProvider, Empty, Workload, as_provider_errors, with_status

T = TypeVar("T")


def _known(value: T | None) -> T:
    if value is None:
        raise Empty(ResultStatus.NO_DATA)
    return value


class KpiDataProvider(BaseDataProvider):
    """The period in a few figures. An instance queries the ledger for each only once."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        # These do not refer to `self`, so that no cycle keeps the workload's ledger open.
        overall = cache(lambda: totals.overall(workload))
        self._overall = overall
        self._logs = cache(lambda: totals.logs_metrics(workload, overall()))

    @with_status
    def get_logs_metrics(self) -> LogsMetricsDTO:
        """The jobs, users, hours, utilization and efficiency."""
        return self._logs()

    @with_status
    def get_job_count(self) -> int:
        """The number of jobs. A requeued job counts once."""
        return self._logs().job_count

    @with_status
    def get_user_count(self) -> int:
        """The number of different users."""
        return _known(self._logs().user_count)

    @with_status
    def get_core_stats(self) -> HardwareStatsDTO:
        """The least, most and mean number of the cluster's cores."""
        return _known(self._logs().core_stats)

    @with_status
    def get_gpu_stats(self) -> HardwareStatsDTO:
        """The least, most and mean number of the cluster's GPUs."""
        return _known(self._logs().gpu_stats)

    @with_status
    def get_energy_metrics(self) -> EnergyMetricsDTO:
        """The energy and the mean power."""
        return totals.energy_metrics(self.workload, self._overall())

    @with_status
    def get_carbon_footprint(self) -> float:
        """The CO₂, in kilograms."""
        return float(_known(self._overall()["co2_kg"]))

    @with_status
    def get_cost_metrics(self) -> float:
        """The cost, in the configured currency."""
        return float(_known(self._overall()["cost"]))


class ConsumersDataProvider(BaseDataProvider):
    """Who used what."""

    @with_status
    def get_group_aggregation(self, group: str, subgroup: str | None = None) -> GroupAggregationDTO:
        """The figures of `kpulse accounts`, by one field or by two."""
        group = key(group).name
        if subgroup is None:
            found = totals.consumers(self.workload, group)
            rows = [ConsumerRow(group=name, **sums.row()) for (name,), sums in found.items()]
            return GroupAggregationDTO(group, None, rows)
        subgroup = key(subgroup).name
        subgroups = [
            SubgroupRow(group=outer, subgroup=inner, **sums.row())
            for (outer, inner), sums in totals.consumers(self.workload, group, subgroup).items()
        ]
        return GroupAggregationDTO(group, subgroup, subgroups)

    @with_status
    def get_detail_stats(
        self,
        group: str,
        group_obj_name: str,
        subgroup: str | None = None,
        subgroup_obj_name: str | None = None,
    ) -> DetailStatsDTO:
        """The statistics of every numeric field, over the runs of one group or subgroup."""
        only = {group: group_obj_name}
        if subgroup is not None and subgroup_obj_name is not None:
            only[subgroup] = subgroup_obj_name
        return totals.details(self.workload, only)


class StateDataProvider(BaseDataProvider):
    """How jobs ended."""

    @with_status
    def get_jobs_status(
        self, category: MetricCategory = MetricCategory.JOBS, data_type: DataType = DataType.CORE
    ) -> JobsStatusDTO:
        """Runs or hours by state."""
        return states(self.workload, category, data_type)[0]

    @with_status
    def get_jobs_status_grouped(
        self,
        category: MetricCategory = MetricCategory.JOBS,
        data_type: DataType = DataType.CORE,
        grouping_type: GroupingField | str = GroupingField.ACCOUNT,
        grouping_size: int = 10,
    ) -> Grouped[JobsStatusDTO]:
        """Runs or hours by state, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, states(self.workload, category, data_type, top))

    @with_status
    def get_jobs_status_yms(
        self, category: MetricCategory = MetricCategory.JOBS, data_type: DataType = DataType.CORE
    ) -> JobsStatusYmsDTO:
        """Runs or hours by state and month."""
        return states_by_month(self.workload, category, data_type)[0]

    @with_status
    def get_jobs_status_yms_grouped(
        self,
        category: MetricCategory = MetricCategory.JOBS,
        data_type: DataType = DataType.CORE,
        grouping_type: GroupingField | str = GroupingField.ACCOUNT,
        grouping_size: int = 10,
    ) -> GroupedSeries[JobsStatusYmsDTO]:
        """Runs or hours by state and month, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return GroupedSeries(top.key.name, states_by_month(self.workload, category, data_type, top))


class JobsDataProvider(BaseDataProvider):
    """The runs themselves."""

    def get_available_fields(self, max_fields: int = 100) -> JobFieldsDTO:
        """The names of the first `max_fields` fields."""
        return JobFieldsDTO(list(FIELDS)[: at_least(0, "max_fields", max_fields)], len(FIELDS))

    def get_job_count(self) -> int:
        """The number of runs."""
        with as_provider_errors():
            return self.workload.count(self.workload.runs)

    @with_status
    def get_jobs_page(
        self,
        sort_field: str | None = None,
        sort_order: str = "asc",
        offset: int = 0,
        limit: int = 25,
    ) -> JobsPageDTO:
        """One page of runs, with every field."""
        sort = field(sort_field or "JobID")
        order = str(sort_order).lower()
        if order not in ("asc", "desc"):
            raise not_a_choice(sort_order, "sort order", ("asc", "desc"))
        at_least(0, "offset", offset)
        at_least(1, "limit", limit)
        self.workload.require()
        if not (count := self.get_job_count()):
            raise Empty(ResultStatus.NO_RESULTS)
        jobs = page(self.workload, sort, order == "desc", offset, limit)
        return JobsPageDTO(jobs, count, offset, limit)


class GpuUseDataProvider(BaseDataProvider):
    """What profiles measured on the GPUs that jobs held."""

    @with_status
    def get_gpu_use(self, resolution: Resolution = Resolution.DAY) -> GpuUseDTO:
        """The allocated, measured and used GPU-hours in each bucket."""
        return gpu_use(self.workload, resolution)[0]

    @with_status
    def get_gpu_use_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.DAY
    ) -> GroupedSeries[GpuUseDTO]:
        """The allocated, measured and used GPU-hours, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, gpu_use(self.workload, resolution, top))

    @with_status
    def get_efficiency_distribution(self) -> Distribution:
        """The distribution of the runs' GPU efficiency."""
        return histogram(self.workload, "GPUEfficiency")[0]

    @with_status
    def get_efficiency_distribution_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> Grouped[Distribution]:
        """The distribution of the runs' GPU efficiency, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, histogram(self.workload, "GPUEfficiency", top))

    @with_status
    def get_workload_mix(self) -> WorkloadMixDTO:
        """GPU-hours by workload class."""
        return totals.workload_mix(self.workload)[0]

    @with_status
    def get_workload_mix_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> Grouped[WorkloadMixDTO]:
        """GPU-hours by workload class, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, totals.workload_mix(self.workload, top))

    @with_status
    def get_top_wasters(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> list[WasterDTO]:
        """The groups that left most GPU-hours idle."""
        return totals.wasters(self.workload, by(grouping_type, grouping_size))

    @with_status
    def get_unhealthy_gpus(self, min_jobs: int = 2) -> list[UnhealthyGpuDTO]:
        """The GPUs that were hot, throttled or in error in at least `min_jobs` runs."""
        return totals.unhealthy_gpus(self.workload, min_jobs)
