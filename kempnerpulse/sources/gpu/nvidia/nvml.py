"""The source that reads NVML."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack

from kempnerpulse.core.metrics.gpu import MEMORY_TEMPERATURE
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.errors import DriverUnavailable, ReaderError
from kempnerpulse.sources.gpu.vendor import GpuRow

from .driver import Nvml, ask, driver_version, enumerate_devices, nvml_session
from .probes import DeviceProbes
from .processes import running_processes
from .readings import READ_POSITION, sum_nvlink

_MOST_XIDS_AT_ONCE = 64  # A dying GPU can report them without end.
_MEMORY_TEMPERATURE = READ_POSITION[MEMORY_TEMPERATURE]


class NvmlDevices:
    """An NVML session on the devices that `names` gives by index or UUID, or on every board.

    A name that matches nothing is left out of `probes`.
    """

    def __init__(self, names: Sequence[str] | None) -> None:
        self.probes: list[DeviceProbes] = []
        with ExitStack() as resources:
            try:
                self.nvml: Nvml = resources.enter_context(nvml_session())
            except DriverUnavailable as error:
                raise ReaderError(f"NVML: {error}", "Check the driver with nvidia-smi.") from error
            self.driver_version = driver_version(self.nvml)
            self._xid_events = ask(self.nvml, self.nvml.nvmlEventSetCreate)
            if self._xid_events is not None:
                resources.callback(ask, self.nvml, self.nvml.nvmlEventSetFree, self._xid_events)
            self._open_devices(names, resources)
            self._resources = resources.pop_all()

    def read(self, slow: bool, last: bool, energy: bool = True) -> list[GpuRow]:
        """A row of `READ_FIELDS` for each of `probes`, in canonical units but with any blanks."""
        if slow:
            self._count_xids()
        rows = [probes.read(energy) for probes in self.probes]
        if slow:  # Afterwards, since some of these block, and the counters belong to one moment.
            for probes, row in zip(self.probes, rows, strict=True):
                probes.read_slow(row.values, blocking=not last)
        return rows

    def close(self) -> None:
        """End the session."""
        self._resources.close()
        self.probes = []

    def _open_devices(self, names: Sequence[str] | None, resources: ExitStack) -> None:
        handles = enumerate_devices(self.nvml)
        boards = {str(device.index): device for device in handles if not device.board}
        by_name = boards | {device.uuid: device for device in handles}
        for name in boards if names is None else names:
            if device := by_name.get(name):
                board = handles[device.board or device]
                probes = DeviceProbes(self.nvml, device, handles[device], board)
                resources.callback(probes.close)
                if self._xid_events is not None:
                    probes.count_xids(self._xid_events)
                self.probes.append(probes)

    def _count_xids(self) -> None:
        if self._xid_events is None:
            return
        for _ in range(_MOST_XIDS_AT_ONCE):
            event = ask(self.nvml, self.nvml.nvmlEventSetWait_v2, self._xid_events, 0)
            if event is None:
                return
            for probes in self.probes:
                probes.note_xid(event.device, event.gpuInstanceId, event.eventData)


class NvmlRows:
    """The `GpuReader` of NVML."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._open = NvmlDevices([device.uuid for device in devices])
        self._handles = {probes.device.uuid: probes.handle for probes in self._open.probes}
        self._found = [device.uuid in self._handles for device in devices]

    def read(self, slow: bool, last: bool) -> Sequence[GpuRow | None]:
        """A row for each device, or None for one that NVML did not list when it was opened."""
        return self._stored(self._open.read(slow, last))

    def read_without_energy(self) -> Sequence[GpuRow | None]:
        """The same without the counter, which takes a hundred times as long as most calls."""
        return self._stored(self._open.read(slow=False, last=False, energy=False))

    def _stored(self, rows: list[GpuRow]) -> Sequence[GpuRow | None]:
        for row in rows:
            if row.values[_MEMORY_TEMPERATURE] == 0:  # Boards without the sensor can answer this.
                row.values[_MEMORY_TEMPERATURE] = math.nan
            sum_nvlink(row.values)
        if not rows or len(rows) == len(self._found):
            return rows
        in_turn = iter(rows)
        return [next(in_turn) if found else None for found in self._found]

    def processes(self, device: Device) -> dict[int, float | None] | None:
        """The MiB that each compute process holds on a device."""
        return running_processes(self._open.nvml, self._handles[device.uuid])

    def close(self) -> None:
        """End the session."""
        self._open.close()
