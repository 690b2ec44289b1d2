"""Find a job's GPUs, and choose what reads them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from types import ModuleType

from kempnerpulse.core.config import GpuSettings
from kempnerpulse.sources.gpu.device import Device, NvmlUnavailable, nvml_session
from kempnerpulse.sources.gpu.nvidia.nvml import NvmlProbes
from kempnerpulse.sources.gpu.nvidia.tools import query_devices
from kempnerpulse.sources.gpu.terms import BackendKind

from .feed import Source
from .threads import GpuPlan

_SHORTEST_PAUSE_SECONDS = 0.09  # Steps can start by the thousand; 10 Hz must still fit.
_EXPORTER_PAUSE_SECONDS = 4.9  # It refreshes every 30 s unless told otherwise.


@contextmanager
def plan_gpus(
    choose: Callable[[list[Device]], Sequence[Device]], settings: GpuSettings, spool: str | None
) -> Iterator[GpuPlan]:
    """Without a spool there is no DCGM: only the hooks can share the node's one dmon."""
    _load_pynvml()
    with ExitStack() as stack:
        # Without persistence mode, each fresh start of the driver takes seconds.
        with suppress(NvmlUnavailable):
            stack.enter_context(nvml_session())
        devices = choose(query_devices())
        uuids, boards = tuple(d.uuid for d in devices), tuple(d.board_uuid for d in devices)
        kind, pause = BackendKind.NVML_DIRECT, _SHORTEST_PAUSE_SECONDS
        sources = [Source("nvml", kind, pause, lambda: closing(NvmlProbes(uuids)))]
        if settings.dcgm and spool:
            sources.append(_dcgm(boards, settings.dcgmi, spool, stack))
        if devices and (url := settings.exporter_url):
            sources.append(_exporter(boards, url, settings.exporter_timeout_seconds))
        yield GpuPlan(devices, sources)


def _dcgm(boards: tuple[str, ...], dcgmi: str, spool: str, stack: ExitStack) -> Source:
    from kempnerpulse.sampler.dmon import SharedDmon
    from kempnerpulse.sources.gpu.backend import ReaderConfig

    stack.callback((dmon := SharedDmon(spool, dcgmi)).leave)
    config = ReaderConfig(BackendKind.DCGMI, _SHORTEST_PAUSE_SECONDS, gpu_ids=boards)
    return Source.of("dcgm", dmon, config)


def _exporter(boards: tuple[str, ...], url: str, timeout_seconds: float) -> Source:
    from kempnerpulse.sources.gpu.backend import ReaderConfig
    from kempnerpulse.sources.gpu.nvidia.exporter import PrometheusReader

    kind, pause = BackendKind.PROMETHEUS, _EXPORTER_PAUSE_SECONDS
    config = ReaderConfig(kind, pause, url, boards, timeout=timeout_seconds)
    return Source.of("exporter", PrometheusReader(), config)


def _load_pynvml() -> None:
    """It imports ctypes.util without using it, and so subprocess, shutil and their 0.7 MiB."""
    name = "ctypes.util"
    if name not in sys.modules:
        deferred = sys.modules[name] = ModuleType(name)
        vars(deferred)["find_library"] = lambda library: import_module(name).find_library(library)
        try:
            with suppress(ImportError):  # nvml_session reports it.
                import_module("pynvml")
        finally:
            del sys.modules[name]
