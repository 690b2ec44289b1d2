"""NVML's calls for one device. None uses a profiling counter, so none disturbs a user's Nsight."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable, Sequence

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import Field
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.vendor import GpuRow

from .driver import LASTING_ERRORS, Handle, Nvml
from .gpm import Gpm
from .readings import READ_FIELDS, READ_POSITION

Probe = Callable[[list[float]], None]  # It puts its readings into a list of READ_FIELDS.

_MIB = 2**20
_GPU_IS_LOST = 15
_XID_EVENT = 0x8
_NO_INSTANCE = 0xFFFFFFFF

# For nvmlDeviceGetFieldValues: the member that holds each type of value, and the ids to ask for.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_MEMORY_TEMPERATURE_IDS = [82]
_NVLINK_KIB_IDS = [(138, 0xFFFFFFFF), (139, 0xFFFFFFFF)]  # Sent and received, over all links.

# These are unpacked whole, since pynvml runs Python code for each attribute of a structure.
_MEMORY_V2 = struct.Struct("8xQQQQ")
_UTILIZATION = struct.Struct("II")

# The positions that every tick writes.
_POWER = READ_POSITION[fields.POWER]
_BUSY = READ_POSITION[fields.BUSY]
_MEMORY_BUSY = READ_POSITION[fields.MEMORY_BUSY]
_USED = READ_POSITION[fields.MEMORY_USED]
_FREE = READ_POSITION[fields.MEMORY_FREE]
_RESERVED = READ_POSITION[fields.MEMORY_RESERVED]
_TOTAL = READ_POSITION[fields.MEMORY_TOTAL]
_XID_CODE = READ_POSITION[fields.XID_CODE]
_NVLINK = READ_POSITION[fields.NVLINK]


class DeviceProbes:
    """Reads one device. Each probe fails alone, and is dropped once the driver says it cannot."""

    def __init__(self, nvml: Nvml, device: Device, handle: Handle, board: Handle) -> None:
        self.device = device
        self.handle = handle
        self._nvml = nvml
        self._board = board
        self._held = [math.nan] * len(READ_FIELDS)  # What every row starts from: the Xids so far.
        self._window_microseconds = 0
        self._error: str | None = None
        self._lost = False
        self._new_hardware_xid: int | None = None  # The first such code since the last row.
        self._nvlink_before: tuple[float, float] | None = None  # When, and its KiB then.
        self._gpm = Gpm.where_supported(nvml, board, device.gpu_instance)

        clock_events = self._number(fields.CLOCK_EVENTS, "CurrentClocksEventReasons")
        temperature = self._number(fields.TEMPERATURE, "Temperature", 0)
        self._power = [self._number(fields.POWER, "PowerUsage", factor=0.001)]
        self._energy = [self._number(fields.ENERGY, "TotalEnergyConsumption", factor=0.001)]
        self._fast = [
            temperature,
            self._number(fields.SM_CLOCK, "ClockInfo", 1),
            clock_events,
            self._memory,
        ]
        self._slow = [
            self._number(fields.MEMORY_CLOCK, "ClockInfo", 2),
            self._number(fields.POWER_LIMIT, "EnforcedPowerLimit", factor=0.001),
            self._number(fields.DEFAULT_POWER_LIMIT, "PowerManagementDefaultLimit", factor=0.001),
            self._number(fields.PCIE_REPLAYS, "PcieReplayCounter"),
            self._memory_temperature,
            self._remapped_rows,
        ]
        self._blocking: list[Probe] = []
        self._substitutes = {  # For drivers that are too old, or too new, for a probe.
            clock_events: self._number(fields.CLOCK_EVENTS, "CurrentClocksThrottleReasons"),
            self._memory: self._memory_v1,
        }
        if hasattr(nvml, "nvmlDeviceGetTemperatureV"):  # Older releases of pynvml lack it.
            self._substitutes[temperature] = self._number(fields.TEMPERATURE, "TemperatureV", 0)
        if self._gpm:
            self._fast.append(self._activity)
        if device.board is None:
            self._fast.append(self._utilization)
        if device.board is None and not self._gpm:
            self._fast.append(self._nvlink)
            # Each blocks for 20 ms. NVML's PCIe byte counters wrap too fast to replace them.
            self._blocking = [
                self._number(fields.PCIE_TX, "PcieThroughput", 0, factor=1024),
                self._number(fields.PCIE_RX, "PcieThroughput", 1, factor=1024),
            ]

    def read(self, energy: bool) -> GpuRow:
        """The readings of every tick, as a row of `READ_FIELDS` in canonical units.

        The counter is read only if `energy` asks for it, or if there is no power to stand in.
        """
        values = self._held.copy()
        if self._new_hardware_xid is not None:
            # A row has one code. The clean-up that follows a fault must not take its place.
            values[_XID_CODE] = self._new_hardware_xid
            self._new_hardware_xid = None
        self._window_microseconds = 0
        self._error = None
        self._lost = False
        now, wallclock = time.monotonic(), time.time()
        self._run(self._power, values)
        if energy or not values[_POWER] > 0:
            self._run(self._energy, values)
        self._run(self._fast, values)
        return GpuRow(values, now, wallclock, self._window_microseconds, 0, self._error, self._lost)

    def read_slow(self, values: list[float], blocking: bool) -> None:
        """Add what rarely changes to a row's values, and if `blocking`, what must be waited for."""
        self._run(self._slow, values)
        if blocking:
            self._run(self._blocking, values)

    def count_xids(self, event_set: object) -> None:
        """Have the board's Xid errors sent to `event_set`. If that fails, they stay unknown."""
        try:
            self._nvml.nvmlDeviceRegisterEvents(self._board, _XID_EVENT, event_set)
        except self._nvml.NVMLError:
            return
        self._held[READ_POSITION[fields.XIDS]] = 0

    def note_xid(self, board: Handle, gpu_instance: int, code: int) -> None:
        """Count an Xid error, if it is of this device or of its whole board."""
        count = self._held[READ_POSITION[fields.XIDS]]
        if bytes(board) != bytes(self._board) or math.isnan(count):
            return
        if self.device.board is None or gpu_instance in (self.device.gpu_instance, _NO_INSTANCE):
            self._held[READ_POSITION[fields.XIDS]] = count + 1
            self._held[_XID_CODE] = code
            if self._new_hardware_xid is None and code not in fields.PROGRAM_XIDS:
                self._new_hardware_xid = code

    def close(self) -> None:
        """Free what the driver holds for this device."""
        if self._gpm:
            self._gpm.close()

    def _run(self, probes: list[Probe], values: list[float]) -> None:
        """Run the probes, and remove from their list those that the driver will never answer."""
        queue = probes.copy()
        for probe in queue:
            try:
                probe(values)
            except self._nvml.NVMLError as error:
                if error.value not in LASTING_ERRORS:
                    self._error = str(error)
                    self._lost |= error.value == _GPU_IS_LOST
                    continue
                probes.remove(probe)
                if substitute := self._substitutes.get(probe):
                    probes.append(substitute)
                    queue.append(substitute)

    def _number(self, field: Field, call: str, *options: int, factor: float = 1) -> Probe:
        """The probe of a call that gives one number for the board."""
        function = getattr(self._nvml, f"nvmlDeviceGet{call}")
        arguments = self._board, *options
        position = READ_POSITION[field]

        def probe(values: list[float]) -> None:
            values[position] = function(*arguments) * factor

        return probe

    def _field_values(self, ids: Sequence[int | tuple[int, int]]) -> list[float]:
        found = []
        for item in self._nvml.nvmlDeviceGetFieldValues(self._board, ids):
            if item.nvmlReturn:
                raise self._nvml.NVMLError(item.nvmlReturn)
            found.append(getattr(item.value, _VALUE_MEMBERS[item.valueType]))
        return found

    def _activity(self, values: list[float]) -> None:
        assert self._gpm
        self._window_microseconds = self._gpm.read(values)

    def _utilization(self, values: list[float]) -> None:
        rates = self._nvml.nvmlDeviceGetUtilizationRates(self.handle)
        gpu_percent, memory_percent = _UTILIZATION.unpack_from(rates)
        values[_BUSY] = gpu_percent * 0.01
        values[_MEMORY_BUSY] = memory_percent * 0.01

    def _memory(self, values: list[float]) -> None:
        memory = self._nvml.nvmlDeviceGetMemoryInfo(self.handle, self._nvml.nvmlMemory_v2)
        total, reserved, free, used = _MEMORY_V2.unpack_from(memory)
        values[_USED] = used / _MIB
        values[_FREE] = free / _MIB
        values[_RESERVED] = reserved / _MIB
        values[_TOTAL] = total / _MIB

    def _memory_v1(self, values: list[float]) -> None:
        memory = self._nvml.nvmlDeviceGetMemoryInfo(self.handle)
        values[_USED] = memory.used / _MIB
        values[_FREE] = memory.free / _MIB
        values[_TOTAL] = memory.total / _MIB

    def _memory_temperature(self, values: list[float]) -> None:
        (celsius,) = self._field_values(_MEMORY_TEMPERATURE_IDS)
        values[READ_POSITION[fields.MEMORY_TEMPERATURE]] = celsius

    def _remapped_rows(self, values: list[float]) -> None:
        correctable, uncorrectable, _, failed = self._nvml.nvmlDeviceGetRemappedRows(self._board)
        values[READ_POSITION[fields.CORRECTABLE_ROWS]] = correctable
        values[READ_POSITION[fields.UNCORRECTABLE_ROWS]] = uncorrectable
        values[READ_POSITION[fields.REMAP_FAILURE]] = failed

    def _nvlink(self, values: list[float]) -> None:
        now = time.monotonic()
        kib = sum(self._field_values(_NVLINK_KIB_IDS))
        before = self._nvlink_before
        self._nvlink_before = now, kib
        if before is not None:
            then, kib_then = before
            if kib >= kib_then:
                values[_NVLINK] = (kib - kib_then) * 1024 / (now - then)
