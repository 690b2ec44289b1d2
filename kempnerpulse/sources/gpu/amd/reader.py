"""Reading Instinct GPUs: from their tables, or from the plain files where a table is unknown."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from kempnerpulse.core.gpu_models import AMD_HEAT_BIT, AMD_POWER_BIT
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import Field
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.rows import in_canonical_order
from kempnerpulse.sources.gpu.vendor import GpuRow
from kempnerpulse.sources.host.kernel_file import names_in, text_of

from .table import Table, parse_table
from .topology import Gpu, hwmon_of, text_in

_MIB = 2**20
_UNITS_PER_JOULE = 65536
_MOST_MEAN_PERCENT = 105  # The sums run a little ahead of their count. More is a reset.
# The sums' 32 bits last for twelve hours, so a longer pause could hide that they wrapped.
_LONGEST_WINDOW_SECONDS = 3600
_LEAST_THROTTLED_CELSIUS = 80  # Cool chips have been seen to set a bit for heat.


class SysfsRows:
    """An open source of these GPUs. It holds no file open, so it never keeps one from a reset."""

    def __init__(self, gpus: Sequence[Gpu], sys_root: str) -> None:
        self._gpus = gpus
        self._processes_directory = f"{sys_root}/class/kfd/kfd/proc"
        self._earlier: dict[Device, tuple[float, Table]] = {}

    def read(self, slow: bool, last: bool) -> list[GpuRow]:
        """A row for each GPU."""
        tables: dict[str, Table] = {}  # Each reading asks the firmware, so none is made twice.
        return [self._row(gpu, tables, slow) for gpu in self._gpus]

    def processes(self, device: Device) -> dict[int, float | None] | None:
        """The MiB that each process holds on a GPU. One that holds none has only opened it."""
        kfd_id = next(gpu.kfd_id for gpu in self._gpus if gpu.device == device)
        pids = filter(str.isdecimal, names_in(self._processes_directory))
        held = (
            (pid, _number(f"{self._processes_directory}/{pid}", f"vram_{kfd_id}")) for pid in pids
        )
        return {int(pid): size / _MIB for pid, size in held if size > 0} if kfd_id else None

    def close(self) -> None:
        """Do nothing, since nothing is open."""

    def _row(self, gpu: Gpu, tables: dict[str, Table], slow: bool) -> GpuRow:
        now, wallclock = time.monotonic(), time.time()
        try:
            for directory in filter(None, (gpu.directory, gpu.meter_directory)):
                if directory not in tables:
                    tables[directory] = _table_in(directory)
        except OSError as error:
            cause = f"{gpu.device.bus_id} does not answer: {error.strerror}"
            return GpuRow(in_canonical_order({}), now, wallclock, error=cause)
        table = tables[gpu.directory]
        then, earlier = self._earlier.get(gpu.device, (-math.inf, Table()))
        self._earlier[gpu.device] = now, table
        if now - then > _LONGEST_WINDOW_SECONDS:
            earlier = Table()
        readings = _of_socket(table, earlier)
        if gpu.meter_directory:
            readings |= _of_meter(gpu, gpu.meter_directory, tables[gpu.meter_directory], slow)
        window_seconds = 0.0
        if gpu.device.board is None:  # The socket's activity and memory are not one partition's.
            readings |= _of_work(gpu.directory, table, earlier)
            if not math.isnan(_mean(table, earlier, "busy_sum", _MOST_MEAN_PERCENT)):
                window_seconds = now - then
        return GpuRow(in_canonical_order(readings), now, wallclock, 1e6 * window_seconds)


def _table_in(directory: str) -> Table:
    """A device's table, or what its plain files give in place of one. OSError during a reset."""
    with suppress(FileNotFoundError):
        if table := parse_table(text_of(f"{directory}/gpu_metrics")):
            return table
    text_of(f"{directory}/vendor")  # This raises if the device has left the bus.
    hwmon = hwmon_of(directory)
    labelled = {text_in(hwmon, f"temp{n}_label"): f"temp{n}_input" for n in (1, 2, 3)}
    microwatts = _number(hwmon, "power1_average")
    return Table(
        hotspot_celsius=_number(hwmon, labelled.get("junction", "")) / 1000,
        memory_celsius=_number(hwmon, labelled.get("mem", "")) / 1000,
        watts=(_number(hwmon, "power1_input") if math.isnan(microwatts) else microwatts) / 1e6,
        busy_percent=_number(directory, "gpu_busy_percent"),
        memory_busy_percent=_number(directory, "mem_busy_percent"),
    )


def _number(directory: str, name: str) -> float:
    text = text_in(directory, name)
    return float(text) if text.isdecimal() else math.nan


def _mean(table: Table, earlier: Table, name: str, most: float) -> float:
    """What one of the sums gained in each tick since the earlier table. NaN if that is unknown."""
    ticks = (table.ticks - earlier.ticks) % 2**32
    gain: float = (getattr(table, name) - getattr(earlier, name)) % 2**32
    is_sound = 0 < ticks < 2**31 and gain <= most * ticks  # A count that fell was reset.
    return gain / ticks if is_sound else math.nan


def _of_work(directory: str, table: Table, earlier: Table) -> dict[Field, float]:
    def fraction(name: str, now_percent: float) -> float:
        mean_percent = _mean(table, earlier, name, _MOST_MEAN_PERCENT)
        return (now_percent if math.isnan(mean_percent) else mean_percent) / 100

    total_mebibytes = _number(directory, "mem_info_vram_total") / _MIB
    used_mebibytes = _number(directory, "mem_info_vram_used") / _MIB
    return {
        fields.BUSY: fraction("busy_sum", table.busy_percent),
        fields.MEMORY_BUSY: fraction("memory_busy_sum", table.memory_busy_percent),
        fields.MEMORY_USED: used_mebibytes,
        fields.MEMORY_FREE: total_mebibytes - used_mebibytes,
        fields.MEMORY_TOTAL: total_mebibytes,
    }


def _of_meter(gpu: Gpu, directory: str, table: Table, slow: bool) -> dict[Field, float]:
    """Power and energy, of which 0 means that there is no meter."""
    readings = {fields.POWER: table.watts or math.nan}
    if "MI100" not in gpu.device.model:  # The width of its counter is not known.
        readings[fields.ENERGY] = table.energy_units / _UNITS_PER_JOULE or math.nan
    if slow:
        readings[fields.POWER_LIMIT] = _number(hwmon_of(directory), "power1_cap") / 1e6 or math.nan
    return readings


def _of_socket(table: Table, earlier: Table) -> dict[Field, float]:
    return {
        fields.TEMPERATURE: table.hotspot_celsius,
        fields.MEMORY_TEMPERATURE: table.memory_celsius or math.nan,
        fields.SM_CLOCK: table.megahertz,
        fields.MEMORY_CLOCK: table.memory_megahertz,
        fields.PCIE_REPLAYS: table.pcie_replays,
        fields.CLOCK_EVENTS: _throttling(table, earlier),
    }


def _throttling(table: Table, earlier: Table) -> float:
    """The bits for power and for heat. From the sums, one is set if it mostly held."""
    if not math.isnan(table.throttle_bits):
        bits = int(table.throttle_bits)
        celsius = table.hotspot_celsius, table.memory_celsius
        is_hot = bool(bits >> 32) and any(one >= _LEAST_THROTTLED_CELSIUS for one in celsius)
        return AMD_POWER_BIT * bool(bits & 0xFFFFFFFF) | AMD_HEAT_BIT * is_hot
    causes = "prochot", "hot_socket", "hot_regulator", "hot_memory"
    power, *heats = (
        _mean(table, earlier, f"{one}_ticks", 1.05) for one in ("power_capped", *causes)
    )
    if math.isnan(power):
        return math.nan
    return AMD_POWER_BIT * (power > 0.5) | AMD_HEAT_BIT * any(heat > 0.5 for heat in heats)
