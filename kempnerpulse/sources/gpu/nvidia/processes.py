"""The compute processes on a device, from any driver since 470."""

from __future__ import annotations

import ctypes
import struct

from .driver import Handle, Nvml

_MIB = 2**20
_FUNCTION_NOT_FOUND = 13
_LARGEST_PID = 2**22
_UNKNOWN_BYTES = 2**64 - 1
_MOST_PROCESSES = 1024

# Each entry of the driver's list begins with the pid and its bytes.
_ENTRY = struct.Struct("I4xQ8x")
_WIDE_ENTRY = struct.Struct("I4xQ16x")


def running_processes(nvml: Nvml, handle: Handle) -> dict[int, float | None] | None:
    """The MiB in use by each compute process of a device, or None if NVML will not say."""
    for _ in range(2):  # The list can grow between NVML's two calls.
        try:
            entries = _entries(nvml, handle)
        except nvml.NVMLError:
            continue
        return {pid: None if size is None else size / _MIB for pid, size in entries}
    return None


def _entries(nvml: Nvml, handle: Handle) -> list[tuple[int, int | None]]:
    """Each process's pid and bytes."""
    try:
        # Without a version in its name, pynvml would raise an error that is no NVMLError.
        found = nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle)
    except nvml.NVMLError as error:
        if error.value != _FUNCTION_NOT_FOUND:
            raise
        # Driver 470 has only the call's second version, which not every pynvml offers.
        return _ask_driver(nvml, handle, "v2", _ENTRY)
    entries = [(process.pid, process.usedGpuMemory) for process in found]
    if len(entries) > 1 and not _are_pids(entries):
        # Early 535 drivers write wider entries under the same name, so pynvml misreads the second.
        wide_entries = _ask_driver(nvml, handle, "v3", _WIDE_ENTRY)
        if _are_pids(wide_entries):
            return wide_entries
    return entries


def _are_pids(entries: list[tuple[int, int | None]]) -> bool:
    return all(0 < pid <= _LARGEST_PID for pid, _ in entries)


def _ask_driver(
    nvml: Nvml, handle: Handle, version: str, entry: struct.Struct
) -> list[tuple[int, int | None]]:
    """The list from one version of the driver's own function, read with this layout."""
    count = ctypes.c_uint(_MOST_PROCESSES)
    buffer = ctypes.create_string_buffer(_MOST_PROCESSES * _WIDE_ENTRY.size)
    function = nvml._nvmlGetFunctionPointer(f"nvmlDeviceGetComputeRunningProcesses_{version}")
    if status := function(handle, ctypes.byref(count), buffer):
        raise nvml.NVMLError(status)
    entries = entry.iter_unpack(buffer.raw[: count.value * entry.size])
    return [(pid, None if size == _UNKNOWN_BYTES else size) for pid, size in entries]
