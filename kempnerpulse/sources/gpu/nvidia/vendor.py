"""NVIDIA as a `GpuVendor`: NVML leads, and DCGM or its exporter may fill what it lacks."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from types import ModuleType

from kempnerpulse.core.config import GpuSettings
from kempnerpulse.core.record_terms import Provenance
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.vendor import CallTimer, GpuSource, GpuVendor, VendorWords
from kempnerpulse.sources.slurm.gres import read_gres_conf

from .driver import driver_version, nvml_session, query_devices
from .numbering import resolve_allocation, resolve_visible
from .nvml import NvmlRows

_TIMED_CALLS = ("nvmlDeviceGet", "nvmlGpm", "nvmlEventSetWait")


class Nvidia(GpuVendor):
    """NVIDIA's GPUs and their MIG instances."""

    name = "nvidia"
    words = VendorWords(
        maker="NVIDIA",
        interface="NVML",
        check_command="nvidia-smi",
        list_command="nvidia-smi -L",
        activity_remedy="For Real Utilization, set gpu.dcgm or gpu.exporter_url; see docs/gpus.md.",
    )

    @contextmanager
    def session(self) -> Iterator[str]:
        """Keep NVML initialised, and give the driver's version."""
        _import_pynvml_lightly()
        with nvml_session() as nvml:
            yield driver_version(nvml)

    def devices(self) -> list[Device]:
        """The boards and MIG instances, or without NVML the boards that nvidia-smi lists."""
        return query_devices()

    def allocated(self, env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
        """The devices that Slurm's numbers mean, by this node's gres.conf."""
        return resolve_allocation(env, devices, read_gres_conf(env))

    def visible(self, env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
        """The devices that CUDA would show a command."""
        return resolve_visible(env, devices)

    def sources(
        self, devices: Sequence[Device], settings: GpuSettings, spool: str | None
    ) -> list[GpuSource]:
        """NVML, and then DCGM and its exporter where they are configured."""
        sources = [GpuSource("nvml", Provenance.NVML_FALLBACK, partial(NvmlRows, devices))]
        if settings.dcgm and spool:  # Only the hooks' samplers can share the node's one dmon.
            from .dcgm_sources import dmon_source

            sources.append(dmon_source(devices, settings.dcgmi, spool))
        if url := settings.exporter_url:
            from .dcgm_sources import exporter_source

            sources.append(exporter_source(devices, url, settings.exporter_timeout_seconds))
        return sources

    def time_calls(self, timed: CallTimer) -> bool:
        """Replace pynvml's queries with timed ones, for the rest of this process's life."""
        with nvml_session() as nvml:
            for name, call in list(vars(nvml).items()):
                if name.startswith(_TIMED_CALLS) and callable(call):
                    setattr(nvml, name, timed(name, call))
        return True


VENDOR = Nvidia()


def _import_pynvml_lightly() -> None:
    """Import pynvml without ctypes.util, which it does not use and which loads 0.7 MiB more."""
    name = "ctypes.util"
    if name in sys.modules:
        return
    deferred = sys.modules[name] = ModuleType(name)
    vars(deferred)["find_library"] = lambda library: import_module(name).find_library(library)
    try:
        with suppress(ImportError):  # nvml_session reports it.
            import_module("pynvml")
    finally:
        del sys.modules[name]
