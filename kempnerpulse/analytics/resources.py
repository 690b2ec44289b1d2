"""The providers of what jobs hold: cores, GPUs, nodes and memory."""

from __future__ import annotations

from .columns import By, by
from .constants import MAXRSS
from .distributions import cores_by_memory, histogram
from .enums import GpuAccountingField, MemoryAccountingField, ResultStatus
from .results import Distribution, Grouped, Matrix
from .workload import BaseDataProvider, Empty, Workload, with_status


def _require_runs(workload: Workload) -> None:
    """Raise `Empty` if no job matches. These providers call that NO_DATA, not NO_RESULTS."""
    if not workload.exists(workload.runs):
        raise Empty(ResultStatus.NO_DATA)


def _sizes(workload: Workload, name: str, top: By | None = None) -> list[Distribution]:
    _require_runs(workload)
    return histogram(workload, name, top)


class CoresDataProvider(BaseDataProvider):
    """Jobs by their allocated cores."""

    @with_status
    def get_flat_distribution(self) -> Distribution:
        """The distribution over all jobs."""
        return _sizes(self.workload, "AllocCPUS")[0]

    @with_status
    def get_grouped_distribution(
        self, grouping_type: str, grouping_size: int = 10
    ) -> Grouped[Distribution]:
        """The distribution, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, _sizes(self.workload, "AllocCPUS", top))


class NodesDataProvider(BaseDataProvider):
    """Jobs by their allocated nodes."""

    @with_status
    def get_flat_distribution(self) -> Distribution:
        """The distribution over all jobs."""
        return _sizes(self.workload, "AllocNodes")[0]

    @with_status
    def get_grouped_distribution(
        self, grouping_type: str, grouping_size: int = 10
    ) -> Grouped[Distribution]:
        """The distribution, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, _sizes(self.workload, "AllocNodes", top))


class GpuDataProvider(BaseDataProvider):
    """Jobs by their GPUs."""

    @with_status
    def get_flat_distribution(
        self, gpu_field: GpuAccountingField = GpuAccountingField.ALLOC_GPUS
    ) -> Distribution:
        """The distribution over all jobs."""
        return _sizes(self.workload, GpuAccountingField(gpu_field))[0]

    @with_status
    def get_grouped_distribution(
        self,
        grouping_type: str,
        grouping_size: int = 10,
        gpu_field: GpuAccountingField = GpuAccountingField.ALLOC_GPUS,
    ) -> Grouped[Distribution]:
        """The distribution, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, _sizes(self.workload, GpuAccountingField(gpu_field), top))


class MemoryDataProvider(BaseDataProvider):
    """Jobs by the memory that they used or asked for."""

    @with_status
    def get_memory_flat_distribution(
        self, req_or_consumed: MemoryAccountingField = MemoryAccountingField.MAX_RSS
    ) -> Distribution:
        """The distribution over all jobs."""
        return histogram(self.workload, MemoryAccountingField(req_or_consumed))[0]

    @with_status
    def get_memory_grouped_distribution(
        self,
        req_or_consumed: MemoryAccountingField = MemoryAccountingField.MAX_RSS,
        grouping_type: str = "Account",
        grouping_size: int = 10,
    ) -> Grouped[Distribution]:
        """The distribution, for each of the largest groups."""
        name, top = MemoryAccountingField(req_or_consumed), by(grouping_type, grouping_size)
        return Grouped(top.key.name, histogram(self.workload, name, top))


class MemoryRatioDataProvider(BaseDataProvider):
    """Jobs by used / requested memory."""

    @with_status
    def get_flat_distribution(self) -> Distribution:
        """The distribution over all jobs."""
        return _sizes(self.workload, "MemoryRatio")[0]

    @with_status
    def get_grouped_distribution(
        self, grouping_type: str, grouping_size: int = 10
    ) -> Grouped[Distribution]:
        """The distribution, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, histogram(self.workload, "MemoryRatio", top))


class CoresMemoryDataProvider(BaseDataProvider):
    """Jobs by cores and memory at once."""

    @with_status
    def get_flat_matrix(self, req_or_consumed: str = MAXRSS) -> Matrix:
        """The counts of all jobs."""
        memory = MemoryAccountingField(req_or_consumed)
        _require_runs(self.workload)
        return cores_by_memory(self.workload, memory)[0]

    @with_status
    def get_grouped_matrix(
        self, req_or_consumed: str = MAXRSS, grouping_type: str = "uid", grouping_size: int = 10
    ) -> Grouped[Matrix]:
        """The counts, for each of the largest groups."""
        top = by(grouping_type, grouping_size)
        return Grouped(top.key.name, cores_by_memory(self.workload, req_or_consumed, top))
