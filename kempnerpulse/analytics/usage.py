"""The providers of KPIs, consumers, states, jobs and what the GPUs really did."""

from __future__ import annotations

from functools import cache
from typing import TypeVar

from . import totals
from .columns import FIELDS, at_least, by, field, key
from .distributions import histogram, states, states_by_month
from .enums import DataType, GroupingField, MetricCategory, Resolution, ResultStatus, unknown
from .mechanisms import aggregate, page
from .over_time import gpu_use
from .results import (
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
    UnhealthyGpuDTO,
    WasterDTO,
    WorkloadMixDTO,
)
from .workload import BaseDataProvider, Empty, Workload, answers, failures

T = TypeVar("T")


def _known(value: T | None) -> T:
    if value is None:
        raise Empty(ResultStatus.NO_DATA)
    return value


class KpiDataProvider(BaseDataProvider):
    """The period in a few figures. An instance asks for each only once."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self._row = row = cache(lambda: totals.consumers(workload)[()].row())
        self._logs = cache(lambda: totals.logs_metrics(workload, row()))

    @answers
    def get_logs_metrics(self) -> LogsMetricsDTO:
        return self._logs()

    @answers
    def get_job_count(self) -> int:
        return self._logs().job_count

    @answers
    def get_user_count(self) -> int:
        return _known(self._logs().user_count)

    @answers
    def get_core_stats(self) -> HardwareStatsDTO:
        return _known(self._logs().core_stats)

    @answers
    def get_gpu_stats(self) -> HardwareStatsDTO:
        return _known(self._logs().gpu_stats)

    @answers
    def get_energy_metrics(self) -> EnergyMetricsDTO:
        return totals.energy_metrics(self.workload, self._row())

    @answers
    def get_carbon_footprint(self) -> float:
        return float(_known(self._row()["co2_kg"]))

    @answers
    def get_cost_metrics(self) -> float:
        return float(_known(self._row()["cost"]))


class ConsumersDataProvider(BaseDataProvider):
    """Who used what."""

    @answers
    def get_group_aggregation(self, group: str, subgroup: str | None = None) -> GroupAggregationDTO:
        names = [key(name).name for name in ([group] if subgroup is None else [group, subgroup])]
        rows = [
            dict(zip(("group", "subgroup"), label, strict=False)) | sums.row()
            for label, sums in totals.consumers(self.workload, *names).items()
        ]
        return GroupAggregationDTO(names[0], names[1] if names[1:] else None, rows)

    @answers
    def get_detail_stats(
        self,
        group: str,
        group_obj_name: str,
        subgroup: str | None = None,
        subgroup_obj_name: str | None = None,
    ) -> DetailStatsDTO:
        only = {group: group_obj_name}
        if subgroup is not None and subgroup_obj_name is not None:
            only[subgroup] = subgroup_obj_name
        return totals.details(self.workload, only)


class StateDataProvider(BaseDataProvider):
    """How jobs ended."""

    @answers
    def get_jobs_status(
        self, category: MetricCategory = MetricCategory.JOBS, data_type: DataType = DataType.CORE
    ) -> JobsStatusDTO:
        return states(self.workload, category, data_type)[0]

    @answers
    def get_jobs_status_grouped(
        self,
        category: MetricCategory = MetricCategory.JOBS,
        data_type: DataType = DataType.CORE,
        grouping_type: GroupingField | str = GroupingField.ACCOUNT,
        grouping_size: int = 10,
    ) -> Grouped[JobsStatusDTO]:
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, states(self.workload, category, data_type, top))

    @answers
    def get_jobs_status_yms(
        self, category: MetricCategory = MetricCategory.JOBS, data_type: DataType = DataType.CORE
    ) -> JobsStatusYmsDTO:
        return states_by_month(self.workload, category, data_type)[0]

    @answers
    def get_jobs_status_yms_grouped(
        self,
        category: MetricCategory = MetricCategory.JOBS,
        data_type: DataType = DataType.CORE,
        grouping_type: GroupingField | str = GroupingField.ACCOUNT,
        grouping_size: int = 10,
    ) -> GroupedSeries[JobsStatusYmsDTO]:
        top = by(grouping_type, grouping_size)
        return GroupedSeries(top.key.name, states_by_month(self.workload, category, data_type, top))


class JobsDataProvider(BaseDataProvider):
    """The runs themselves."""

    def get_available_fields(self, max_fields: int = 100) -> JobFieldsDTO:
        return JobFieldsDTO(list(FIELDS)[: at_least(0, "max_fields", max_fields)], len(FIELDS))

    def get_job_count(self) -> int:
        with failures():
            return int(aggregate(self.workload, self.workload.runs, [], ["count(*)"])[0][0])

    @answers
    def get_jobs_page(
        self,
        sort_field: str | None = None,
        sort_order: str = "asc",
        offset: int = 0,
        limit: int = 25,
    ) -> JobsPageDTO:
        sort, order = field(sort_field or "JobID"), str(sort_order).lower()
        if order not in ("asc", "desc"):
            raise unknown(sort_order, "sort order", ("asc", "desc"))
        window = at_least(0, "offset", offset), at_least(1, "limit", limit)
        self.workload.require()
        if not (count := self.get_job_count()):
            raise Empty(ResultStatus.NO_RESULTS)
        return JobsPageDTO(page(self.workload, sort, order == "desc", *window), count, *window)


class GpuUseDataProvider(BaseDataProvider):
    """What profiles measured on the GPUs that jobs held."""

    @answers
    def get_gpu_use(self, resolution: Resolution = Resolution.DAY) -> GpuUseDTO:
        return gpu_use(self.workload, resolution)[0]

    @answers
    def get_gpu_use_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.DAY
    ) -> GroupedSeries[GpuUseDTO]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, gpu_use(self.workload, resolution, top))

    @answers
    def get_efficiency_distribution(self) -> Distribution:
        return histogram(self.workload, "GPUEfficiency")[0]

    @answers
    def get_efficiency_distribution_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> Grouped[Distribution]:
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, histogram(self.workload, "GPUEfficiency", top))

    @answers
    def get_workload_mix(self) -> WorkloadMixDTO:
        return totals.workload_mix(self.workload)[0]

    @answers
    def get_workload_mix_grouped(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> Grouped[WorkloadMixDTO]:
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, totals.workload_mix(self.workload, top))

    @answers
    def get_top_wasters(
        self, grouping_type: str = "Account", grouping_size: int = 10
    ) -> list[WasterDTO]:
        return totals.wasters(self.workload, by(grouping_type, grouping_size))

    @answers
    def get_unhealthy_gpus(self, min_jobs: int = 2) -> list[UnhealthyGpuDTO]:
        return totals.unhealthy_gpus(self.workload, min_jobs)
