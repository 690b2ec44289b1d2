"""Public: what never changes while a job runs: the host, its GPUs and their limits.

Each query asks NVML where it loads and nvidia-smi where it does not. None of them raises:
what cannot be found out is left out.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from .core.slurm_env import hostname_in, slurm_metadata_in
from .sources.gpu.device import Device
from .sources.gpu.errors import DriverUnavailable
from .sources.gpu.nvidia.driver import (
    Handle,
    Nvml,
    ask,
    enumerate_devices,
    nvml_session,
    query_devices,
)
from .sources.gpu.nvidia.tools import (
    dcgm_uuids,
    smi_link_speeds,
    smi_number,
    smi_query,
)

T = TypeVar("T")

_LANE_BYTES_PER_SECOND = {1: 250e6, 2: 500e6, 3: 984.6e6, 4: 1969.2e6, 5: 3938.5e6, 6: 7563e6}
_NVLINK_SPEED_FIELD = 90  # MB/s each way, the same for every active link.


@dataclass(frozen=True)
class Identity:
    """The host and its GPUs. With the DCGM backend, GPUs are keyed by DCGM's node-wide ids."""

    hostname: str
    gpu_uuid_by_index: dict[int, str] = field(default_factory=dict)
    gpu_model_by_index: dict[int, str] = field(default_factory=dict)
    power_limit_watts_by_index: dict[int, float] = field(default_factory=dict)
    pcie_bw_limit_bytes_per_second_by_index: dict[int, float] = field(default_factory=dict)
    pcie_info: str = ""
    nvlink_bw_limit_gbps_by_index: dict[int, float] = field(default_factory=dict)
    bus_id_to_index: dict[str, str] = field(default_factory=dict)
    accessible_gpu_ids: set[str] | None = None
    dcgm_physical_gpu_ids: list[str] | None = None
    dcgm_phys_to_local: dict[str, str] = field(default_factory=dict)
    slurm_metadata: dict[str, object] = field(default_factory=dict)
    gpu_uuid_by_id: dict[str, str] = field(default_factory=dict)
    gpu_model_by_id: dict[str, str] = field(default_factory=dict)
    power_limit_watts_by_id: dict[str, float] = field(default_factory=dict)
    pcie_bw_limit_bytes_per_second_by_id: dict[str, float] = field(default_factory=dict)
    nvlink_bw_limit_gbps_by_id: dict[str, float] = field(default_factory=dict)


class _NamesBackend(Protocol):
    """Anything with a `backend`, such as a ReaderConfig."""

    @property
    def backend(self) -> object: ...


class _PcieLink(NamedTuple):
    """The fastest link that a GPU can have."""

    generation: int
    lanes: int

    @property
    def bytes_per_second(self) -> float:
        """Over both directions, or 0 for a generation that is not known."""
        return _LANE_BYTES_PER_SECOND.get(self.generation, 0) * self.lanes * 2.0


def _per_board(read: Callable[[Nvml, Device, Handle], T | None]) -> dict[str, T] | None:
    """What `read(nvml, board, handle)` gives for each board, by index. None without NVML."""
    try:
        with nvml_session() as nvml:
            boards = ((d, handle) for d, handle in enumerate_devices(nvml).items() if not d.board)
            found = {str(d.index): ask(nvml, read, nvml, d, handle) for d, handle in boards}
    except DriverUnavailable:
        return None
    return {index: value for index, value in found.items() if value is not None}


def _smi_column(name: str, numbers: bool = False) -> dict[str, str]:
    return {index: cells[0] for index, cells in (smi_query(name, numbers) or {}).items()}


def query_gpu_uuids() -> dict[str, str]:
    """UUID by GPU index."""
    return _per_board(lambda nvml, board, handle: board.uuid) or _smi_column("uuid")


def query_gpu_models() -> dict[str, str]:
    """Model name by GPU index."""
    return {str(device.index): device.model for device in query_devices() if not device.board}


def query_bus_id_mapping() -> dict[str, str]:
    """GPU index by PCI bus id, in upper case."""
    buses = _per_board(lambda nvml, board, handle: board.bus_id or None) or _smi_column(
        "pci.bus_id"
    )
    return {bus_id.upper(): index for index, bus_id in buses.items()}


def query_accessible_gpus() -> set[str] | None:
    """The indexes of the GPUs that this process may open, or None if nothing can tell."""
    boards = _per_board(lambda nvml, board, handle: board)
    if boards is not None:
        return set(boards)
    rows = smi_query("")
    return None if rows is None else set(rows)


def query_power_limits() -> dict[str, float]:
    """The highest power limit that each GPU can be given, in watts."""

    def highest_watts(nvml: Nvml, board: Device, handle: Handle) -> float:
        _, milliwatts = nvml.nvmlDeviceGetPowerManagementLimitConstraints(handle)
        return float(milliwatts / 1000)

    watts = _per_board(highest_watts)
    if watts is None:
        cells = _smi_column("power.max_limit", numbers=True)
        watts = {index: w for index, text in cells.items() if (w := smi_number(text)) is not None}
    return watts


def query_pcie_bandwidth() -> tuple[dict[str, float], str]:
    """Bytes a second over both directions by GPU index, and a description of the fastest link."""

    def link_of(nvml: Nvml, board: Device, handle: Handle) -> _PcieLink:
        generation = nvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)
        return _PcieLink(generation, nvml.nvmlDeviceGetMaxPcieLinkWidth(handle))

    links = _per_board(link_of)
    if links is None:
        rows = smi_query("pcie.link.gen.max,pcie.link.width.max", numbers=True) or {}
        links = {
            index: _PcieLink(int(generation), int(lanes))
            for index, (generation, lanes) in rows.items()
            if generation.isdecimal() and lanes.isdecimal()
        }
    limits = {index: link.bytes_per_second for index, link in links.items()}
    fastest = max(links.values(), key=lambda link: link.bytes_per_second, default=None)
    if fastest is None or not fastest.bytes_per_second:
        return limits, ""
    speed = f"{fastest.bytes_per_second / 1e9:.1f} GB/s bidir"
    return limits, f"Gen{fastest.generation} x{fastest.lanes}  {speed}"


def query_nvlink_bandwidth() -> dict[str, float]:
    """GB/s over all active links and both directions, by GPU index."""

    def speeds(nvml: Nvml, board: Device, handle: Handle) -> list[float] | None:
        links = range(nvml.NVML_NVLINK_MAX_LINKS)
        active = sum(bool(ask(nvml, nvml.nvmlDeviceGetNvLinkState, handle, link)) for link in links)
        (speed,) = nvml.nvmlDeviceGetFieldValues(handle, [_NVLINK_SPEED_FIELD])
        return None if speed.nvmlReturn or not active else [speed.value.uiVal / 1000] * active

    return {
        index: 2.0 * sum(links)
        for index, links in (_per_board(speeds) or smi_link_speeds()).items()
    }


def gather_slurm_metadata() -> dict[str, object]:
    """This process's job, step and rank, under the canonical record's names."""
    return slurm_metadata_in(os.environ)


def identify(config: _NamesBackend) -> Identity:
    """Everything above at once. Of `config`, such as a ReaderConfig, only `backend` is read."""
    with ExitStack() as stack:
        with suppress(DriverUnavailable):
            stack.enter_context(nvml_session())  # One start of the driver for all the queries.
        uuids = query_gpu_uuids()
        pcie, pcie_info = query_pcie_bandwidth()
        models = query_gpu_models()
        watts = query_power_limits()
        nvlink = query_nvlink_bandwidth()
        buses = query_bus_id_mapping()
        accessible = query_accessible_gpus()

    uses_dcgm = getattr(config.backend, "value", config.backend) in ("dcgmi", "dcgm")
    index_by_dcgm_id = _index_by_dcgm_id(uuids) if uses_dcgm else {}
    dcgm_ids = {index: dcgm_id for dcgm_id, index in index_by_dcgm_id.items()}
    if dcgm_ids:
        buses = {bus_id: dcgm_ids[index] for bus_id, index in buses.items() if index in dcgm_ids}

    def by_id(values: dict[str, T]) -> dict[str, T]:
        if not dcgm_ids:
            return values
        return {dcgm_ids[index]: value for index, value in values.items() if index in dcgm_ids}

    def by_index(values: dict[str, T]) -> dict[int, T]:
        return {int(gpu_id): value for gpu_id, value in by_id(values).items()}

    return Identity(
        hostname=hostname_in(os.environ),
        gpu_uuid_by_index=by_index(uuids),
        gpu_model_by_index=by_index(models),
        power_limit_watts_by_index=by_index(watts),
        pcie_bw_limit_bytes_per_second_by_index=by_index(pcie),
        pcie_info=pcie_info,
        nvlink_bw_limit_gbps_by_index=by_index(nvlink),
        bus_id_to_index=buses,
        accessible_gpu_ids=set(index_by_dcgm_id) or accessible,
        dcgm_physical_gpu_ids=list(index_by_dcgm_id) or None,
        dcgm_phys_to_local=index_by_dcgm_id,
        slurm_metadata=gather_slurm_metadata(),
        gpu_uuid_by_id=by_id(uuids),
        gpu_model_by_id=by_id(models),
        power_limit_watts_by_id=by_id(watts),
        pcie_bw_limit_bytes_per_second_by_id=by_id(pcie),
        nvlink_bw_limit_gbps_by_id=by_id(nvlink),
    )


def _index_by_dcgm_id(uuids: dict[str, str]) -> dict[str, str]:
    """This process's index of each GPU that it may open, by DCGM's node-wide id."""
    indexes = {uuid: index for index, uuid in uuids.items()}
    listed = dcgm_uuids() or {}
    return {dcgm_id: indexes[uuid] for dcgm_id, uuid in listed.items() if uuid in indexes}
