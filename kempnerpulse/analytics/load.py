"""The providers of load, occupancy, congestion and concurrent users."""

from __future__ import annotations

from .columns import by
from .distributions import jobs_per_node
from .enums import DataType, LoadDatetimeField, Resolution
from .over_time import active_users, congestion, footprint, load, submitting_users
from .results import (
    CongestionMetricsDTO,
    Counts,
    Footprint,
    GroupedSeries,
    Load,
    Occupancy,
    RunningAndWaitingUsersDTO,
)
from .snapshots import occupancy
from .workload import BaseDataProvider, answers


class ClusterLoadDataProvider(BaseDataProvider):
    """Cores, power, CO₂ and cost over time."""

    @answers
    def get_core_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        return load(self.workload, "cores", resolution, datetime_col)[0]

    @answers
    def get_core_load_by_group(
        self,
        grouping_key: str,
        grouping_size: int = 10,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> GroupedSeries[Load]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(
            top.key.name, load(self.workload, "cores", resolution, datetime_col, top)
        )

    @answers
    def get_corehour_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        return load(self.workload, "cores", resolution, datetime_col, hours=True)[0]

    @answers
    def get_power_load(self, resolution: Resolution = Resolution.HOUR) -> Footprint:
        return footprint(self.workload, "power", resolution)[0]

    @answers
    def get_power_load_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Footprint]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, footprint(self.workload, "power", resolution, top))

    @answers
    def get_co2_load(self, resolution: Resolution = Resolution.HOUR) -> Footprint:
        return footprint(self.workload, "co2", resolution)[0]

    @answers
    def get_co2_load_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Footprint]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, footprint(self.workload, "co2", resolution, top))

    @answers
    def get_cost_load(self, resolution: Resolution = Resolution.HOUR) -> Footprint:
        return footprint(self.workload, "cost", resolution)[0]

    @answers
    def get_cost_load_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Footprint]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, footprint(self.workload, "cost", resolution, top))


class GpuLoadDataProvider(BaseDataProvider):
    """GPUs held and waited for over time."""

    @answers
    def get_gpu_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        return load(self.workload, "gpus", resolution, datetime_col)[0]

    @answers
    def get_gpu_load_by_group(
        self,
        grouping_key: str,
        grouping_size: int = 10,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> GroupedSeries[Load]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(
            top.key.name, load(self.workload, "gpus", resolution, datetime_col, top)
        )

    @answers
    def get_gpuhour_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        return load(self.workload, "gpus", resolution, datetime_col, hours=True)[0]


class JobLoadDataProvider(BaseDataProvider):
    """Running and waiting jobs over time."""

    @answers
    def get_job_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        return load(self.workload, "jobs", resolution, datetime_col)[0]

    @answers
    def get_job_load_by_group(
        self,
        grouping_key: str,
        grouping_size: int = 10,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> GroupedSeries[Load]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(
            top.key.name, load(self.workload, "jobs", resolution, datetime_col, top)
        )


class NodesLoadDataProvider(BaseDataProvider):
    """How many runs each node took part in."""

    @answers
    def get_nb_jobs_per_node(self) -> dict[str, int]:
        return jobs_per_node(self.workload)


class OccupancyDataProvider(BaseDataProvider):
    """What the nodes were doing, from their snapshots."""

    @answers
    def get_cores_occupancy(self, resolution: Resolution) -> Occupancy:
        return occupancy(self.workload, "cores", resolution)[0]

    @answers
    def get_cores_occupancy_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Occupancy]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, occupancy(self.workload, "cores", resolution, top))

    @answers
    def get_nodes_occupancy(self, resolution: Resolution) -> Occupancy:
        return occupancy(self.workload, "nodes", resolution)[0]

    @answers
    def get_nodes_occupancy_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Occupancy]:
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, occupancy(self.workload, "nodes", resolution, top))


class CongestionDataProvider(BaseDataProvider):
    """Demand against capacity."""

    @answers
    def get_congestion_metrics(
        self, data_type: DataType = DataType.CORE, resolution: Resolution = Resolution.DAY
    ) -> CongestionMetricsDTO:
        return congestion(self.workload, data_type, resolution)


class ConcurrentUsersDataProvider(BaseDataProvider):
    """How many different users were active in each bucket."""

    @answers
    def get_running_and_waiting_users(
        self, resolution: Resolution = Resolution.DAY
    ) -> RunningAndWaitingUsersDTO:
        return active_users(self.workload, resolution)

    @answers
    def get_submit_users(self, resolution: Resolution = Resolution.DAY) -> Counts:
        return submitting_users(self.workload, resolution)
