"""The GPU fields: what is stored of every GPU, whoever made it, and in which units.

The order of `STORED_FIELDS` is the canonical order, in which every GPU source gives its readings.
docs/fields.md is written from this table.
"""

from __future__ import annotations

import math
from typing import NamedTuple


class Field(NamedTuple):
    """One reading of a GPU."""

    name: str  # Of its dataset, and of its attribute in a CanonicalRecord.
    unit: str
    per_instance: bool = False  # With MIG, whether the value is the slice's and not the board's.


def _activity(name: str) -> Field:
    return Field(name, "fraction", per_instance=True)


SM = _activity("gpu_streaming_multiprocessor_active_cycle_fraction")
OCCUPANCY = _activity("gpu_streaming_multiprocessor_warp_occupancy_fraction")
TENSOR = _activity("gpu_tensor_core_pipe_active_cycle_fraction")
TENSOR_HMMA = _activity("gpu_tensor_core_half_precision_mma_active_cycle_fraction")
TENSOR_IMMA = _activity("gpu_tensor_core_integer_mma_active_cycle_fraction")
TENSOR_DFMA = _activity("gpu_tensor_core_double_precision_fma_active_cycle_fraction")
TENSOR_DMMA = _activity("gpu_tensor_core_double_mma_active_cycle_fraction")
TENSOR_QMMA = _activity("gpu_tensor_core_quarter_mma_active_cycle_fraction")
FP64 = _activity("gpu_cuda_core_floating_point_64bit_pipe_active_cycle_fraction")
FP32 = _activity("gpu_cuda_core_floating_point_32bit_pipe_active_cycle_fraction")
FP16 = _activity("gpu_cuda_core_floating_point_16bit_pipe_active_cycle_fraction")
ENGINE = _activity("gpu_graphics_compute_engine_active_cycle_fraction")
DRAM = _activity("gpu_dram_controller_active_cycle_fraction")
MEMORY_BUSY = Field("gpu_memory_copy_engine_busy_time_fraction", "fraction")
PCIE_TX = Field("gpu_pcie_transmit_throughput_bytes_per_second", "B/s")
PCIE_RX = Field("gpu_pcie_receive_throughput_bytes_per_second", "B/s")
PCIE_REPLAYS = Field("gpu_pcie_replay_count", "count")
NVLINK = Field("gpu_nvlink_aggregate_throughput_bytes_per_second", "B/s")
POWER = Field("gpu_board_power_draw_watts", "W")
ENERGY = Field("gpu_board_total_energy_joules", "J")
POWER_LIMIT = Field("gpu_board_enforced_power_limit_watts", "W")
DEFAULT_POWER_LIMIT = Field("gpu_board_default_power_limit_watts", "W")
TEMPERATURE = Field("gpu_die_temperature_celsius", "celsius")
MEMORY_TEMPERATURE = Field("gpu_memory_die_temperature_celsius", "celsius")
SM_CLOCK = Field("gpu_streaming_multiprocessor_clock_frequency_megahertz", "MHz")
MEMORY_CLOCK = Field("gpu_memory_clock_frequency_megahertz", "MHz")
MEMORY_USED = Field("gpu_framebuffer_used_mebibytes", "MiB", per_instance=True)
MEMORY_FREE = Field("gpu_framebuffer_free_mebibytes", "MiB", per_instance=True)
MEMORY_RESERVED = Field("gpu_framebuffer_reserved_mebibytes", "MiB", per_instance=True)
MEMORY_TOTAL = Field("gpu_framebuffer_total_mebibytes", "MiB", per_instance=True)
BUSY = Field("gpu_nvml_busy_time_fraction", "fraction")
XIDS = Field("gpu_xid_error_count", "count", per_instance=True)
UNCORRECTABLE_ROWS = Field("gpu_uncorrectable_remapped_row_count", "count")
CORRECTABLE_ROWS = Field("gpu_correctable_remapped_row_count", "count")
REMAP_FAILURE = Field("gpu_row_remap_failure_flag", "flag")

# The GPU fields of a CanonicalRecord.
FIELDS = (
    SM,
    OCCUPANCY,
    TENSOR,
    TENSOR_HMMA,
    TENSOR_IMMA,
    TENSOR_DFMA,
    TENSOR_DMMA,
    TENSOR_QMMA,
    FP64,
    FP32,
    FP16,
    ENGINE,
    DRAM,
    MEMORY_BUSY,
    PCIE_TX,
    PCIE_RX,
    PCIE_REPLAYS,
    NVLINK,
    POWER,
    ENERGY,
    POWER_LIMIT,
    DEFAULT_POWER_LIMIT,
    TEMPERATURE,
    MEMORY_TEMPERATURE,
    SM_CLOCK,
    MEMORY_CLOCK,
    MEMORY_USED,
    MEMORY_FREE,
    MEMORY_RESERVED,
    MEMORY_TOTAL,
    BUSY,
    XIDS,
    UNCORRECTABLE_ROWS,
    CORRECTABLE_ROWS,
    REMAP_FAILURE,
)

# These are stored too, though a CanonicalRecord has no place for them.
CLOCK_EVENTS = Field("clock_event_reasons", "bits")  # Each vendor has its own bits.
XID_CODE = Field("last_xid_code", "code", per_instance=True)

# The Xid codes after which NVIDIA still counts a GPU as healthy: a program's bad instruction (13)
# or address (31), its channel's reset (43) and clean-up (45), its video (68) and its stall (109).
PROGRAM_XIDS = (13, 31, 43, 45, 68, 109)

STORED_FIELDS = (*FIELDS, CLOCK_EVENTS, XID_CODE)
POSITION = {field: position for position, field in enumerate(STORED_FIELDS)}

# No GPU gives more than these. DCGM does give a MIG instance's activity as a little over 1.
LARGEST_BY_UNIT: dict[str, float] = {
    "fraction": 2,
    "W": 5000,
    "MiB": 4 << 20,
    "celsius": 150,
    "MHz": 50_000,
}

# These describe a reading rather than the GPU, and end each GPU's part of a journal's row.
WINDOW = "record_window_microseconds"
FRESHNESS = "record_freshness_microseconds"
PROCESS = "entity_process_id"
SHARE = "device_share"
COLUMNS = (*(field.name for field in STORED_FIELDS), WINDOW, FRESHNESS, PROCESS, SHARE)


def typed(field: Field, value: float) -> float | int | bool | None:
    """A stored value as a CanonicalRecord holds it: None for NaN, and else of the field's type."""
    if math.isnan(value):
        return None
    if field.unit == "flag":
        return bool(value)
    return int(value) if field.unit in ("count", "bits", "code") else float(value)
