"""The node's GPUs and MIG instances, as NVML lists them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple


class Device(NamedTuple):
    """A whole GPU or one MIG instance. An instance has its board's index, minor and bus id."""

    index: int  # type: ignore[assignment]
    uuid: str
    model: str
    minor: int | None = None
    bus_id: str = ""
    board: Device | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None
    board_share: float = 1.0
    shared: bool = False  # Other compute instances use the same GPU instance.
    simulated: bool = False

    @property
    def board_uuid(self) -> str:
        return (self.board or self).uuid


class NvmlUnavailable(Exception):
    """There is no driver, or it does not answer."""


@contextmanager
def nvml_session() -> Iterator[Any]:
    """Yield the initialised pynvml module. An open session blocks GPU resets: keep it short."""
    try:
        import pynvml
    except ImportError as error:
        raise NvmlUnavailable(str(error)) from error
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NvmlUnavailable(str(error)) from error
    try:
        yield pynvml
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def ask(nvml: Any, call: Callable[..., Any], *args: object) -> Any:
    """The result of an NVML call, or None where it fails."""
    try:
        return call(*args)
    except nvml.NVMLError:
        return None


def enumerate_devices(nvml: Any) -> dict[Device, Any]:
    """Every device and its handle, in NVML's order, with each board before its instances."""
    # A stand-in driver says so in its version, and the label follows its data everywhere.
    simulated = "simulated" in (ask(nvml, nvml.nvmlSystemGetDriverVersion) or "")
    found = {}
    for index in range(ask(nvml, nvml.nvmlDeviceGetCount) or 0):
        handle = ask(nvml, nvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None or not (uuid := ask(nvml, nvml.nvmlDeviceGetUUID, handle)):
            continue  # One lost GPU must not hide the others.
        pci = ask(nvml, nvml.nvmlDeviceGetPciInfo, handle)
        board = Device(
            index,
            uuid,
            ask(nvml, nvml.nvmlDeviceGetName, handle) or "",
            ask(nvml, nvml.nvmlDeviceGetMinorNumber, handle),
            pci.busId.upper() if pci else "",
            simulated=simulated,
        )
        found[board] = handle
        found.update(_instances(nvml, board, handle))
    return found


def _instances(nvml: Any, board: Device, parent: Any) -> Iterator[tuple[Device, Any]]:
    mode = ask(nvml, nvml.nvmlDeviceGetMigMode, parent)
    if not mode or not mode[0]:
        return
    # A board takes as many instances as it has compute slices.
    slices = ask(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, parent) or 0
    for slot in range(slices):
        handle = ask(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, parent, slot)
        if handle is None or not (uuid := ask(nvml, nvml.nvmlDeviceGetUUID, handle)):
            continue
        sizes = ask(nvml, nvml.nvmlDeviceGetAttributes, handle)
        own, whole = (
            (sizes.computeInstanceSliceCount, sizes.gpuInstanceSliceCount) if sizes else (1, 1)
        )
        instance = Device(
            board.index,
            uuid,
            ask(nvml, nvml.nvmlDeviceGetName, handle) or board.model,
            board.minor,
            board.bus_id,
            board,
            ask(nvml, nvml.nvmlDeviceGetGpuInstanceId, handle),
            ask(nvml, nvml.nvmlDeviceGetComputeInstanceId, handle),
            own / slices,
            own < whole,
            board.simulated,
        )
        yield instance, handle


def running_processes(nvml: Any, handle: Any) -> dict[int, float | None] | None:
    """MiB in use by each compute process of an open NVML device, or None if it will not say."""
    for _ in range(2):  # The list can grow between NVML's two calls.
        found = ask(nvml, nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        if found is not None:
            return {
                p.pid: None if p.usedGpuMemory is None else p.usedGpuMemory / 2**20 for p in found
            }
    return None
