"""NVML's calls. None uses a profiling counter, so none disturbs a user's Nsight."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from kempnerpulse.sources.gpu.device import (
    Device,
    NvmlUnavailable,
    ask,
    enumerate_devices,
    nvml_session,
    running_processes,
)
from kempnerpulse.sources.gpu.terms import (
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    ReaderError,
    Sample,
)

from .gpm import Gpm

Fields = dict[str, Any]
Probe = Callable[[Fields], None]  # It adds its readings.

_MIB = 2**20
_SLOW_SECONDS = 9.5  # For what rarely changes or costs much; just under the late cadence.
_NEVER_AGAIN = (3, 13)  # Not supported; function not found.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_MEMORY_TEMPERATURE = 82
_NVLINK_KIB = [(138, 0xFFFFFFFF), (139, 0xFFFFFFFF)]  # Sent and received, over all links.
# Unpacked whole, since pynvml runs Python code for each attribute of a structure.
_MEMORY_V2, _RATES = struct.Struct("8xQQQQ"), struct.Struct("II")
_XID_EVENT = 0x8
_NO_INSTANCE = 0xFFFFFFFF


class NvmlProbes:
    """Of the devices that `gpu_ids` names by index or UUID, or else of every board."""

    def __init__(self, gpu_ids: Sequence[str] | None) -> None:
        self._resources = ExitStack()
        self._gpus: list[_Gpu] = []
        self._slow_read_at = -math.inf
        try:
            self._open(gpu_ids)
        except BaseException:
            self.close()
            raise

    def _open(self, gpu_ids: Sequence[str] | None) -> None:
        try:
            nvml = self._nvml = self._resources.enter_context(nvml_session())
        except NvmlUnavailable as error:
            raise ReaderError(f"NVML: {error}", "Check the driver with nvidia-smi.") from error
        self.driver_version: str = ask(nvml, nvml.nvmlSystemGetDriverVersion) or ""
        self._xids = ask(nvml, nvml.nvmlEventSetCreate)
        if self._xids is not None:
            self._resources.callback(ask, nvml, nvml.nvmlEventSetFree, self._xids)
        handles = enumerate_devices(nvml)
        named = {str(d.index): d for d in handles if not d.board}
        wanted = named if gpu_ids is None else gpu_ids
        named = named | {d.uuid: d for d in handles}
        for device in (named[name] for name in wanted if name in named):
            gpu = _Gpu(nvml, device, handles[device], handles[device.board or device])
            if self._xids is not None:
                gpu.count_xids(self._xids)
            self._resources.callback(gpu.close)
            self._gpus.append(gpu)

    def read(self, last: bool = False, slow_seconds: float = _SLOW_SECONDS) -> list[Sample]:
        """A `last` read brings the error counters up to date, and waits for nothing."""
        if slow := last or time.monotonic() - self._slow_read_at >= slow_seconds:
            self._slow_read_at = time.monotonic()
            self._drain_xids()
        samples = [gpu.read() for gpu in self._gpus]
        if slow:  # Last, since some of these block, and the counters belong to one moment.
            for gpu, sample in zip(self._gpus, samples, strict=True):
                gpu.read_slow(sample.fields, blocking=not last)
        return samples

    def processes(self, uuid: str) -> dict[int, float | None] | None:
        handle = next(gpu.handle for gpu in self._gpus if gpu.device.uuid == uuid)
        return running_processes(self._nvml, handle)

    def close(self) -> None:
        self._resources.close()
        self._gpus = []

    def _drain_xids(self) -> None:
        for _ in range(0 if self._xids is None else 64):  # A dying GPU can report without end.
            event = ask(self._nvml, self._nvml.nvmlEventSetWait_v2, self._xids, 0)
            if event is None:
                return
            for gpu in self._gpus:
                gpu.note_xid(event)


class _Gpu:
    """One device's probes. Each fails alone, and is dropped once the driver says it cannot."""

    def __init__(self, nvml: Any, device: Device, handle: Any, board: Any) -> None:
        self.device, self.handle = device, handle
        self._nvml, self._board, self._index = nvml, board, str(device.index)
        self._held: Fields = {UUID_LABEL: device.board_uuid, WINDOW_KEY: 0}
        if device.gpu_instance is not None:
            self._held[INSTANCE_LABEL] = str(device.gpu_instance)
        self._nvlink_before: tuple[float, float] | None = None
        self._error: str | None = None
        self._gpm = gpm = Gpm.where_supported(nvml, board, device.gpu_instance)

        def plain(field: str, call: str, *args: int, factor: float = 1) -> Probe:
            function, name = getattr(nvml, f"nvmlDeviceGet{call}"), f"DCGM_FI_{field}"
            arguments = board, *args

            def probe(fields: Fields) -> None:
                fields[name] = function(*arguments) * factor

            return probe

        clock_events = plain("DEV_CLOCKS_EVENT_REASONS", "CurrentClocksEventReasons")
        self._fast = [
            plain("DEV_TOTAL_ENERGY_CONSUMPTION", "TotalEnergyConsumption"),
            plain("DEV_POWER_USAGE", "PowerUsage", factor=0.001),
            plain("DEV_GPU_TEMP", "Temperature", 0),
            plain("DEV_SM_CLOCK", "ClockInfo", 1),
            clock_events,
            self._memory,
        ]
        self._slow = [
            plain("DEV_MEM_CLOCK", "ClockInfo", 2),
            plain("DEV_ENFORCED_POWER_LIMIT", "EnforcedPowerLimit", factor=0.001),
            plain("DEV_POWER_MGMT_LIMIT_DEF", "PowerManagementDefaultLimit", factor=0.001),
            plain("DEV_PCIE_REPLAY_COUNTER", "PcieReplayCounter"),
            self._memory_temperature,
            self._remapped_rows,
        ]
        self._blocking: list[Probe] = []
        self._fallbacks = {
            clock_events: plain("DEV_CLOCKS_EVENT_REASONS", "CurrentClocksThrottleReasons"),
            self._memory: self._memory_v1,
        }
        if gpm:
            self._fast.append(gpm.read)
        if device.board is None:
            self._fast.append(self._utilization)
            if not gpm:
                self._fast.append(self._nvlink)
                # Each blocks for 20 ms. NVML's PCIe byte counters wrap too fast to replace them.
                self._blocking.append(plain("PROF_PCIE_TX_BYTES", "PcieThroughput", 0, factor=1024))
                self._blocking.append(plain("PROF_PCIE_RX_BYTES", "PcieThroughput", 1, factor=1024))

    def read(self) -> Sample:
        fields = self._held.copy()
        monotonic, wallclock, self._error = time.monotonic(), time.time(), None
        self._run(self._fast, fields)
        return Sample(monotonic, wallclock, self._index, fields, self._error)

    def read_slow(self, fields: Fields, blocking: bool) -> None:
        self._run(self._slow, fields)
        if blocking:
            self._run(self._blocking, fields)

    def count_xids(self, event_set: Any) -> None:
        try:
            self._nvml.nvmlDeviceRegisterEvents(self._board, _XID_EVENT, event_set)
            self._held["NVML_XID_COUNT"] = 0
        except self._nvml.NVMLError:
            pass

    def note_xid(self, event: Any) -> None:
        if bytes(event.device) != bytes(self._board) or "NVML_XID_COUNT" not in self._held:
            return
        if self.device.board is None or event.gpuInstanceId in (
            self.device.gpu_instance,
            _NO_INSTANCE,
        ):
            self._held["NVML_XID_COUNT"] += 1
            self._held["DCGM_FI_DEV_XID_ERRORS"] = event.eventData

    def close(self) -> None:
        if self._gpm:
            self._gpm.close()

    def _run(self, probes: list[Probe], fields: Fields) -> None:
        for probe in (queue := probes.copy()):
            try:
                probe(fields)
            except self._nvml.NVMLError as error:
                if error.value not in _NEVER_AGAIN:
                    self._error = str(error)
                    continue
                probes.remove(probe)
                if fallback := self._fallbacks.get(probe):
                    probes.append(fallback)
                    queue.append(fallback)

    def _field_values(self, ids: list[Any]) -> list[float]:
        values = []
        for item in self._nvml.nvmlDeviceGetFieldValues(self._board, ids):
            if item.nvmlReturn:
                raise self._nvml.NVMLError(item.nvmlReturn)
            values.append(getattr(item.value, _VALUE_MEMBERS[item.valueType]))
        return values

    def _utilization(self, fields: Fields) -> None:
        gpu, memory = _RATES.unpack_from(self._nvml.nvmlDeviceGetUtilizationRates(self.handle))
        fields["DCGM_FI_DEV_GPU_UTIL"], fields["DCGM_FI_DEV_MEM_COPY_UTIL"] = gpu, memory

    def _memory(self, fields: Fields) -> None:
        memory = self._nvml.nvmlDeviceGetMemoryInfo(self.handle, self._nvml.nvmlMemory_v2)
        total, reserved, free, used = _MEMORY_V2.unpack_from(memory)
        _framebuffer(fields, total, free, used)
        fields["DCGM_FI_DEV_FB_RESERVED"] = reserved / _MIB

    def _memory_v1(self, fields: Fields) -> None:
        memory = self._nvml.nvmlDeviceGetMemoryInfo(self.handle)
        _framebuffer(fields, memory.total, memory.free, memory.used)

    def _memory_temperature(self, fields: Fields) -> None:
        # Boards without the sensor can answer 0.
        fields["DCGM_FI_DEV_MEMORY_TEMP"] = self._field_values([_MEMORY_TEMPERATURE])[0] or None

    def _remapped_rows(self, fields: Fields) -> None:
        correctable, uncorrectable, _, failed = self._nvml.nvmlDeviceGetRemappedRows(self._board)
        fields |= {
            "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS": correctable,
            "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": uncorrectable,
            "DCGM_FI_DEV_ROW_REMAP_FAILURE": failed,
        }

    def _nvlink(self, fields: Fields) -> None:
        now, kib = time.monotonic(), sum(self._field_values(_NVLINK_KIB))
        before, self._nvlink_before = self._nvlink_before, (now, kib)
        if before is None or kib < before[1]:
            return
        # DCGM's field counts thousands of KiB a second.
        fields["DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL"] = (kib - before[1]) / 1000 / (now - before[0])


def _framebuffer(fields: Fields, total: int, free: int, used: int) -> None:
    fields["DCGM_FI_DEV_FB_USED"] = used / _MIB
    fields["DCGM_FI_DEV_FB_FREE"] = free / _MIB
    fields["DCGM_FI_DEV_FB_TOTAL"] = total / _MIB
