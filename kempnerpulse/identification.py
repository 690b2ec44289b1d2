"""What never changes while a job runs: the host, its GPUs and their limits.

Each query asks NVML where it loads and nvidia-smi where it does not. None of them raises:
what cannot be found out is left out.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from .core.slurm_env import hostname_in, slurm_metadata_in
from .sources.gpu.device import Device
from .sources.gpu.errors import DriverUnavailable
from .sources.gpu.nvidia.driver import ask, enumerate_devices, nvml_session, query_devices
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
    @property
    def backend(self) -> object: ...


def _per_board(read: Callable[[Any, Device, Any], T | None]) -> dict[str, T] | None:
    """`read(nvml, board, handle)` by index, or None without NVML."""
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
    return _per_board(lambda _, board, __: board.uuid) or _smi_column("uuid")


def query_gpu_models() -> dict[str, str]:
    """Model name by GPU index."""
    return {str(device.index): device.model for device in query_devices() if not device.board}


def query_bus_id_mapping() -> dict[str, str]:
    """GPU index by PCI bus id, in upper case."""
    buses = _per_board(lambda _, board, __: board.bus_id or None) or _smi_column("pci.bus_id")
    return {bus_id.upper(): index for index, bus_id in buses.items()}


def query_accessible_gpus() -> set[str] | None:
    """The indexes of the GPUs that this process may open, or None if nothing can tell."""
    found = _per_board(lambda *_: [""])
    found = smi_query("") if found is None else found
    return None if found is None else set(found)


def query_power_limits() -> dict[str, float]:
    """The highest power limit that each GPU can be given, in watts."""
    watts = _per_board(lambda n, _, h: n.nvmlDeviceGetPowerManagementLimitConstraints(h)[1] / 1000)
    if watts is None:
        cells = _smi_column("power.max_limit", numbers=True)
        watts = {index: w for index, text in cells.items() if (w := smi_number(text)) is not None}
    return watts


def query_pcie_bandwidth() -> tuple[dict[str, float], str]:
    """Bytes a second over both directions by GPU index, and a description of the fastest link."""
    links = _per_board(
        lambda n, _, h: [
            n.nvmlDeviceGetMaxPcieLinkGeneration(h),
            n.nvmlDeviceGetMaxPcieLinkWidth(h),
        ]
    )
    if links is None:
        rows = smi_query("pcie.link.gen.max,pcie.link.width.max", numbers=True) or {}
        links = {
            i: [int(c) for c in row] for i, row in rows.items() if all(map(str.isdecimal, row))
        }
    limits = {
        i: _LANE_BYTES_PER_SECOND.get(gen, 0) * width * 2.0 for i, (gen, width) in links.items()
    }
    fastest = max(limits, key=limits.__getitem__, default=None)
    if fastest is None or not limits[fastest]:
        return limits, ""
    generation, width = links[fastest]
    return limits, f"Gen{generation} x{width}  {limits[fastest] / 1e9:.1f} GB/s bidir"


def query_nvlink_bandwidth() -> dict[str, float]:
    """GB/s over all active links and both directions, by GPU index."""

    def speeds(nvml: Any, _: Device, handle: Any) -> list[float] | None:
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
        uuids, (pcie, pcie_info) = query_gpu_uuids(), query_pcie_bandwidth()
        maps: dict[str, dict[str, Any]] = {
            "gpu_uuid": uuids,
            "gpu_model": query_gpu_models(),
            "power_limit_watts": query_power_limits(),
            "pcie_bw_limit_bytes_per_second": pcie,
            "nvlink_bw_limit_gbps": query_nvlink_bandwidth(),
        }
        buses, accessible = query_bus_id_mapping(), query_accessible_gpus()

    to_local: dict[str, str] = {}
    if getattr(config.backend, "value", config.backend) in ("dcgmi", "dcgm"):
        local = {uuid: index for index, uuid in uuids.items()}
        to_local = {id_: local[uuid] for id_, uuid in (dcgm_uuids() or {}).items() if uuid in local}
    if to_local:
        physical = {index: id_ for id_, index in to_local.items()}
        maps = {
            name: {physical[i]: v for i, v in m.items() if i in physical}
            for name, m in maps.items()
        }
        buses = {bus_id: physical[i] for bus_id, i in buses.items() if i in physical}
    keyed: dict[str, Any] = {f"{name}_by_id": values for name, values in maps.items()}
    keyed |= {f"{name}_by_index": {int(i): v for i, v in m.items()} for name, m in maps.items()}
    return Identity(
        hostname_in(os.environ),
        pcie_info=pcie_info,
        bus_id_to_index=buses,
        accessible_gpu_ids=set(to_local) or accessible,
        dcgm_physical_gpu_ids=list(to_local) or None,
        dcgm_phys_to_local=to_local,
        slurm_metadata=gather_slurm_metadata(),
        **keyed,
    )
