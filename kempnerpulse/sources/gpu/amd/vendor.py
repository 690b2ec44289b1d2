"""AMD's Instinct GPUs as a `GpuVendor`. It needs no part of ROCm, and opens no device."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from kempnerpulse.core.config import GpuSettings
from kempnerpulse.core.record_terms import Provenance
from kempnerpulse.sources.gpu.device import Device, schedulable
from kempnerpulse.sources.gpu.errors import DriverUnavailable
from kempnerpulse.sources.gpu.vendor import GpuSource, GpuVendor, VendorWords
from kempnerpulse.sources.slurm.gres import read_gres_conf

from .numbering import resolve_allocation, resolve_visible
from .reader import SysfsRows
from .topology import pci_models, read_topology, text_in


class Amd(GpuVendor):
    """The Instinct GPUs from MI100 on, with their dies and partitions."""

    name = "amd"
    words = VendorWords(
        maker="AMD", interface="amdgpu", check_command="amd-smi list", list_command="amd-smi list"
    )

    def __init__(self, sys_root: str = "/sys") -> None:
        self._sys_root = sys_root

    @contextmanager
    def session(self) -> Iterator[str]:
        """Give the driver's version. The one in the kernel's own tree has the kernel's."""
        if not os.path.isdir(f"{self._sys_root}/class/kfd/kfd/topology"):
            raise DriverUnavailable("there is no /sys/class/kfd")
        yield text_in(f"{self._sys_root}/module/amdgpu", "version") or os.uname().release

    def may_be_here(self) -> bool:
        """Whether the PCI bus has an Instinct."""
        return bool(pci_models(self._sys_root))

    def devices(self) -> list[Device]:
        """The GPUs in the order in which programs count them, with sockets before partitions."""
        own = (gpu.device for gpu in read_topology(self._sys_root).gpus)
        return list(dict.fromkeys(one for device in own for one in (device.board, device) if one))

    def allocated(self, env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
        """The devices that Slurm's numbers mean, by this node's gres.conf."""
        topology = read_topology(self._sys_root)
        return resolve_allocation(env, topology, read_gres_conf(env), self._sys_root)

    def visible(self, env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
        """The devices that ROCm would show a command."""
        return resolve_visible(env, schedulable(devices))

    def sources(
        self, devices: Sequence[Device], settings: GpuSettings, spool: str | None
    ) -> list[GpuSource]:
        """The one source, which is sysfs."""
        known = {gpu.device: gpu for gpu in read_topology(self._sys_root).gpus}
        rows = partial(SysfsRows, [known[device] for device in devices], self._sys_root)
        return [GpuSource("amdgpu", Provenance.AMDGPU, rows)]


VENDOR = Amd()
