"""Find a job's GPUs, and choose what reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ..devices import Device, NvmlUnavailable, nvml_session
from ..identification import query_devices
from ..reader.base import BackendKind, ReaderConfig
from ..reader.nvml import NvmlReader
from .gpus import GpuPlan, Source

_SHORTEST_PAUSE_SECONDS = 0.09  # Steps can start by the thousand; 10 Hz must still fit.


@contextmanager
def plan_gpus(choose: Callable[[list[Device]], Sequence[Device]]) -> Iterator[GpuPlan]:
    with ExitStack() as stack:
        # Without persistence mode, each fresh start of the driver takes seconds.
        with suppress(NvmlUnavailable):
            stack.enter_context(nvml_session())
        devices = choose(query_devices())
        uuids = tuple(device.uuid for device in devices)
        config = ReaderConfig(BackendKind.NVML_DIRECT, _SHORTEST_PAUSE_SECONDS, gpu_ids=uuids)
        yield GpuPlan(devices, [Source("nvml", NvmlReader(), config)])
