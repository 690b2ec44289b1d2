"""NVML's session and its devices.

pynvml has no types, so its module, its handles and its answers are `Any`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.errors import DriverUnavailable

Nvml: TypeAlias = Any  # The pynvml module, initialised.
Handle: TypeAlias = Any  # Of a device.

# NVML's errors that asking again will not mend: not supported, no permission, function not found,
# a structure of another version, and deprecated.
LASTING_ERRORS = (3, 4, 13, 25, 26)


@contextmanager
def nvml_session() -> Iterator[Nvml]:
    """The initialised pynvml module. An open session blocks GPU resets, so keep it short."""
    try:
        import pynvml
    except ImportError as error:
        raise DriverUnavailable(str(error)) from error
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise DriverUnavailable(str(error)) from error
    try:
        yield pynvml
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def ask(nvml: Nvml, call: Callable[..., Any], *args: object) -> Any:
    """The result of an NVML call, or None where it fails."""
    try:
        return call(*args)
    except nvml.NVMLError:
        return None


def driver_version(nvml: Nvml) -> str:
    """The driver's version, or "" if it will not say."""
    return ask(nvml, nvml.nvmlSystemGetDriverVersion) or ""


def query_devices() -> list[Device]:
    """Every GPU and MIG instance that this process may open; without NVML, every board."""
    try:
        with nvml_session() as nvml:
            return list(enumerate_devices(nvml))
    except DriverUnavailable:
        from .tools import smi_boards  # Only now, since it loads subprocess.

        return smi_boards()


def enumerate_devices(nvml: Nvml) -> dict[Device, Handle]:
    """Every device and its handle, in NVML's order, with each board before its instances."""
    # A stand-in driver says so in its version, and the label follows its data everywhere.
    simulated = "simulated" in driver_version(nvml)
    found = {}
    for index in range(ask(nvml, nvml.nvmlDeviceGetCount) or 0):
        handle = ask(nvml, nvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None or not (uuid := ask(nvml, nvml.nvmlDeviceGetUUID, handle)):
            continue  # One lost GPU must not hide the others.
        pci = ask(nvml, nvml.nvmlDeviceGetPciInfo, handle)
        board = Device(
            index,
            uuid,
            model=ask(nvml, nvml.nvmlDeviceGetName, handle) or "",
            minor=ask(nvml, nvml.nvmlDeviceGetMinorNumber, handle),
            bus_id=pci.busId.upper() if pci else "",
            simulated=simulated,
        )
        found[board] = handle
        found.update(_instances(nvml, board, handle))
    return found


def _instances(nvml: Nvml, board: Device, board_handle: Handle) -> Iterator[tuple[Device, Handle]]:
    mode = ask(nvml, nvml.nvmlDeviceGetMigMode, board_handle)
    if not mode or not mode[0]:
        return
    # A board takes as many instances as it has compute slices.
    board_slices = ask(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, board_handle) or 0
    for slot in range(board_slices):
        handle = ask(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, board_handle, slot)
        if handle is None or not (uuid := ask(nvml, nvml.nvmlDeviceGetUUID, handle)):
            continue
        sizes = ask(nvml, nvml.nvmlDeviceGetAttributes, handle)
        own_slices = sizes.computeInstanceSliceCount if sizes else 1
        gpu_instance_slices = sizes.gpuInstanceSliceCount if sizes else 1
        instance = board._replace(
            uuid=uuid,
            model=ask(nvml, nvml.nvmlDeviceGetName, handle) or board.model,
            board=board,
            gpu_instance=ask(nvml, nvml.nvmlDeviceGetGpuInstanceId, handle),
            compute_instance=ask(nvml, nvml.nvmlDeviceGetComputeInstanceId, handle),
            board_share=own_slices / board_slices,
            shared=own_slices < gpu_instance_slices,
        )
        yield instance, handle
