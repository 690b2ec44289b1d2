"""The providers of load, occupancy, congestion and concurrent users."""

from __future__ import annotations

from .columns import by
from .distributions import jobs_per_node
from .enums import DataType, LoadDatetimeField, Resolution
from .footprint import footprint
from .over_time import active_users, congestion, load, submitting_users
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
from .workload import BaseDataProvider, with_status


class ClusterLoadDataProvider(BaseDataProvider):
    """Cores, power, CO₂ and cost over time."""

    @with_status
    def get_core_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        """The mean number of running and waiting cores."""
        return load(self.workload, "cores", resolution, datetime_col)[0]

    @with_status
    def get_core_load_by_group(
        self,
        grouping_key: str,
        grouping_size: int = 10,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> GroupedSeries[Load]:
        """The mean number of running and waiting cores, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(
            top.key.name, load(self.workload, "cores", resolution, datetime_col, top)
        )

    @with_status
    def get_corehour_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        """The core-hours that ran, and that were waited for, in each bucket."""
        return load(self.workload, "cores", resolution, datetime_col, hours=True)[0]

    @with_status
    def get_power_load(self, resolution: Resolution = Resolution.HOUR) -> Footprint:
        """The mean power in each bucket, in watts."""
        return footprint(self.workload, "power", resolution)[0]

    @with_status
    def get_power_load_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Footprint]:
        """The mean power in each bucket, in watts, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, footprint(self.workload, "power", resolution, top))

    @with_status
    def get_co2_load(self, resolution: Resolution = Resolution.HOUR) -> Footprint:
        """The CO₂ of each bucket, in kilograms."""
        return footprint(self.workload, "co2", resolution)[0]

    @with_status
    def get_co2_load_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Footprint]:
        """The CO₂ of each bucket, in kilograms, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, footprint(self.workload, "co2", resolution, top))

    @with_status
    def get_cost_load(self, resolution: Resolution = Resolution.HOUR) -> Footprint:
        """The cost of each bucket."""
        return footprint(self.workload, "cost", resolution)[0]

    @with_status
    def get_cost_load_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Footprint]:
        """The cost of each bucket, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, footprint(self.workload, "cost", resolution, top))


class GpuLoadDataProvider(BaseDataProvider):
    """GPUs held and waited for over time."""

    @with_status
    def get_gpu_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        """The mean number of running and waiting GPUs."""
        return load(self.workload, "gpus", resolution, datetime_col)[0]

    @with_status
    def get_gpu_load_by_group(
        self,
        grouping_key: str,
        grouping_size: int = 10,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> GroupedSeries[Load]:
        """The mean number of running and waiting GPUs, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(
            top.key.name, load(self.workload, "gpus", resolution, datetime_col, top)
        )

    @with_status
    def get_gpuhour_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        """The GPU-hours that ran, and that were waited for, in each bucket."""
        return load(self.workload, "gpus", resolution, datetime_col, hours=True)[0]


class JobLoadDataProvider(BaseDataProvider):
    """Running and waiting jobs over time."""

    @with_status
    def get_job_load(
        self,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> Load:
        """The mean number of running and waiting jobs."""
        return load(self.workload, "jobs", resolution, datetime_col)[0]

    @with_status
    def get_job_load_by_group(
        self,
        grouping_key: str,
        grouping_size: int = 10,
        resolution: Resolution = Resolution.HOUR,
        datetime_col: LoadDatetimeField = LoadDatetimeField.SUBMIT,
    ) -> GroupedSeries[Load]:
        """The mean number of running and waiting jobs, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(
            top.key.name, load(self.workload, "jobs", resolution, datetime_col, top)
        )


class NodesLoadDataProvider(BaseDataProvider):
    """How many runs each node took part in."""

    @with_status
    def get_nb_jobs_per_node(self) -> dict[str, int]:
        """The number of runs, by node name."""
        return jobs_per_node(self.workload)


class OccupancyDataProvider(BaseDataProvider):
    """What the nodes were doing, from their snapshots."""

    @with_status
    def get_cores_occupancy(self, resolution: Resolution) -> Occupancy:
        """The mean number of cores in each state."""
        return occupancy(self.workload, "cores", resolution)[0]

    @with_status
    def get_cores_occupancy_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Occupancy]:
        """The mean number of cores in each state, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, occupancy(self.workload, "cores", resolution, top))

    @with_status
    def get_nodes_occupancy(self, resolution: Resolution) -> Occupancy:
        """The mean number of nodes in each state."""
        return occupancy(self.workload, "nodes", resolution)[0]

    @with_status
    def get_nodes_occupancy_by_group(
        self, grouping_key: str, grouping_size: int = 10, resolution: Resolution = Resolution.HOUR
    ) -> GroupedSeries[Occupancy]:
        """The mean number of nodes in each state, for each of the largest groups."""
        top = by(grouping_key, grouping_size)
        return GroupedSeries(top.key.name, occupancy(self.workload, "nodes", resolution, top))


class CongestionDataProvider(BaseDataProvider):
    """Demand against capacity."""

    @with_status
    def get_congestion_metrics(
        self, data_type: DataType = DataType.CORE, resolution: Resolution = Resolution.DAY
    ) -> CongestionMetricsDTO:
        """The running and the waiting cores or GPUs, as percentages of capacity."""
        return congestion(self.workload, data_type, resolution)


class ConcurrentUsersDataProvider(BaseDataProvider):
    """How many different users were active in each bucket."""

    @with_status
    def get_running_and_waiting_users(
        self, resolution: Resolution = Resolution.DAY
    ) -> RunningAndWaitingUsersDTO:
        """The users with a job running, and those with one waiting."""
        return active_users(self.workload, resolution)

    @with_status
    def get_submit_users(self, resolution: Resolution = Resolution.DAY) -> Counts:
        """The users who submitted a job."""
        return submitting_users(self.workload, resolution)
