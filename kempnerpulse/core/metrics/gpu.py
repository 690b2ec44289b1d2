"""The table of GPU fields. It drives translation, validation, storage and docs/fields.md."""

from __future__ import annotations

from typing import NamedTuple


class Source(NamedTuple):
    """A raw field, under DCGM's name where DCGM has one."""

    id: int | None
    names: tuple[str, ...]  # The usual name, then its spelling from DCGM 4.6 on.
    dmon: tuple[str, ...] = ()  # Column names: the real one, then those of hand-made logs.


class Field(NamedTuple):
    name: str
    unit: str
    source: Source | None
    factor: float  # From the source's unit to ours.
    nvml: str
    gpus: str
    per_instance: bool  # With MIG, whether the value is the slice's rather than the board's.


def _dcgm(field_id: int, names: str, dmon: str) -> Source:
    return Source(field_id, tuple(f"DCGM_FI_{n}" for n in names.split()), tuple(dmon.split()))


def _activity(name: str, source: Source | None, gpm: int | None, gpus: str = "") -> Field:
    if not name.endswith("_fraction"):
        name += "_active_cycle_fraction"
    gpus = gpus or "Volta on with DCGM; Hopper on with NVML"
    return Field(f"gpu_{name}", "fraction", source, 1, f"GPM {gpm}" if gpm else "", gpus, True)


def _board(
    name: str, unit: str, source: Source, nvml: str, gpus: str = "all", factor: float = 1
) -> Field:
    return Field(f"gpu_{name}", unit, source, factor, nvml, gpus, False)


def _framebuffer(part: str, field_id: int, dmon: str, gpus: str = "all") -> Field:
    source = _dcgm(field_id, f"DEV_FB_{part.upper()}", dmon)
    return Field(f"gpu_framebuffer_{part}_mebibytes", "MiB", source, 1, "MemoryInfo", gpus, True)


NVLINK_TX = _dcgm(1011, "PROF_NVLINK_TX_BYTES", "NVLTX")
NVLINK_RX = _dcgm(1012, "PROF_NVLINK_RX_BYTES", "NVLRX")

# fmt: off
SM = _activity("streaming_multiprocessor", _dcgm(1002, "PROF_SM_ACTIVE PROF_SM_UTIL_RATIO", "SMACT"), 2)
TENSOR = _activity("tensor_core_pipe", _dcgm(1004, "PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO", "TENSO"), 5)
FP64 = _activity("cuda_core_floating_point_64bit_pipe", _dcgm(1006, "PROF_PIPE_FP64_ACTIVE PROF_FP64_UTIL_RATIO", "FP64A"), 11)
ENGINE = _activity("graphics_compute_engine", _dcgm(1001, "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO", "GRACT"), 1)
DRAM = _activity("dram_controller", _dcgm(1005, "PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO", "DRAMA DRACT"), 10)
PCIE_TX = _board("pcie_transmit_throughput_bytes_per_second", "B/s", _dcgm(1009, "PROF_PCIE_TX_BYTES", "PCITX"), "GPM 20, else PcieThroughput", "Maxwell on")
PCIE_RX = _board("pcie_receive_throughput_bytes_per_second", "B/s", _dcgm(1010, "PROF_PCIE_RX_BYTES", "PCIRX"), "GPM 21, else PcieThroughput", "Maxwell on")
PCIE_REPLAYS = _board("pcie_replay_count", "count", _dcgm(202, "DEV_PCIE_REPLAY_COUNTER DEV_PCIE_REPLAY_TOTAL", "RPCTR PCIRP"), "PcieReplayCounter", "Kepler on")
NVLINK = _board("nvlink_aggregate_throughput_bytes_per_second", "B/s", _dcgm(449, "DEV_NVLINK_BANDWIDTH_TOTAL DEV_NVLINK_THROUGHPUT_TOTAL", "NBWLT NVLBW"), "GPM 60 + 61, else fields 138 + 139", "NVLink boards", 1_024_000)
POWER = _board("board_power_draw_watts", "W", _dcgm(155, "DEV_POWER_USAGE DEV_BOARD_POWER_WATTS", "POWER"), "PowerUsage")
ENERGY = _board("board_total_energy_joules", "J", _dcgm(156, "DEV_TOTAL_ENERGY_CONSUMPTION", "TOTEC"), "TotalEnergyConsumption", "Volta on", 0.001)
TEMPERATURE = _board("die_temperature_celsius", "celsius", _dcgm(150, "DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS", "TMPTR GTMP"), "Temperature")
MEMORY_TEMPERATURE = _board("memory_die_temperature_celsius", "celsius", _dcgm(140, "DEV_MEMORY_TEMP DEV_MEMORY_TEMP_CELSIUS", "MMTMP MTMP"), "field 82", "HBM boards")
MEMORY_USED = _framebuffer("used", 252, "FBUSD")
MEMORY_FREE = _framebuffer("free", 251, "FBFRE")
MEMORY_RESERVED = _framebuffer("reserved", 253, "FBRSV", "driver 510 on")
MEMORY_TOTAL = _framebuffer("total", 250, "FBTTL")
BUSY = _board("nvml_busy_time_fraction", "fraction", _dcgm(203, "DEV_GPU_UTIL DEV_GPU_UTIL_RATIO", "GPUTL"), "UtilizationRates", "all, without MIG", 0.01)
XIDS = Field("gpu_xid_error_count", "count", Source(None, ("NVML_XID_COUNT",)), 1, "Xid events", "all", True)
UNCORRECTABLE_ROWS = _board("uncorrectable_remapped_row_count", "count", _dcgm(393, "DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", "URMPS"), "RemappedRows", "Ampere on, without MIG")
REMAP_FAILURE = _board("row_remap_failure_flag", "flag", _dcgm(395, "DEV_ROW_REMAP_FAILURE DEV_ROW_REMAP_FAILED", "RRF"), "RemappedRows", "Ampere on, without MIG")

FIELDS = (
    SM,
    _activity("streaming_multiprocessor_warp_occupancy_fraction", _dcgm(1003, "PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO", "SMOCC"), 3),
    TENSOR,
    _activity("tensor_core_half_precision_mma", _dcgm(1014, "PROF_PIPE_TENSOR_HMMA_ACTIVE PROF_HMMA_UTIL_RATIO", "THMMA"), 7),
    _activity("tensor_core_integer_mma", _dcgm(1013, "PROF_PIPE_TENSOR_IMMA_ACTIVE PROF_IMMA_UTIL_RATIO", "TIMMA"), 9),
    _activity("tensor_core_double_precision_fma", _dcgm(1015, "PROF_PIPE_TENSOR_DFMA_ACTIVE PROF_DFMA_UTIL_RATIO", "TDFMA"), 6),
    _activity("tensor_core_double_mma", Source(None, ("NVML_GPM_DMMA_TENSOR_ACTIVE",)), 8, "Hopper on"),
    _activity("tensor_core_quarter_mma", None, None, "none"),
    FP64,
    _activity("cuda_core_floating_point_32bit_pipe", _dcgm(1007, "PROF_PIPE_FP32_ACTIVE PROF_FP32_UTIL_RATIO", "FP32A"), 12),
    _activity("cuda_core_floating_point_16bit_pipe", _dcgm(1008, "PROF_PIPE_FP16_ACTIVE PROF_FP16_UTIL_RATIO", "FP16A"), 13),
    ENGINE,
    DRAM,
    _board("memory_copy_engine_busy_time_fraction", "fraction", _dcgm(204, "DEV_MEM_COPY_UTIL", "MCUTL"), "UtilizationRates", "all, without MIG", 0.01),
    PCIE_TX,
    PCIE_RX,
    PCIE_REPLAYS,
    NVLINK,
    POWER,
    ENERGY,
    _board("board_enforced_power_limit_watts", "W", _dcgm(164, "DEV_ENFORCED_POWER_LIMIT DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", "EPLMT"), "EnforcedPowerLimit", "Kepler on"),
    _board("board_default_power_limit_watts", "W", _dcgm(163, "DEV_POWER_MGMT_LIMIT_DEF DEV_BOARD_POWER_LIMIT_DEFAULT_WATTS", "PMDEF"), "PowerManagementDefaultLimit", "Kepler on"),
    TEMPERATURE,
    MEMORY_TEMPERATURE,
    _board("streaming_multiprocessor_clock_frequency_megahertz", "MHz", _dcgm(100, "DEV_SM_CLOCK", "SMCLK"), "ClockInfo"),
    _board("memory_clock_frequency_megahertz", "MHz", _dcgm(101, "DEV_MEM_CLOCK", "MMCLK"), "ClockInfo"),
    MEMORY_USED,
    MEMORY_FREE,
    MEMORY_RESERVED,
    MEMORY_TOTAL,
    BUSY,
    XIDS,
    UNCORRECTABLE_ROWS,
    _board("correctable_remapped_row_count", "count", _dcgm(394, "DEV_CORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_CORRECTABLE_TOTAL", "CRMPS"), "RemappedRows", "Ampere on, without MIG"),
    REMAP_FAILURE,
)

# Stored beside the canonical fields, though a CanonicalRecord has no place for them.
CLOCK_EVENTS = Field("clock_event_reasons", "bits", _dcgm(112, "DEV_CLOCKS_EVENT_REASONS DEV_CLOCK_THROTTLE_REASONS", "DVCCTR"), 1, "CurrentClocksEventReasons", "all", False)
XID_CODE = Field("last_xid_code", "code", _dcgm(230, "DEV_XID_ERRORS DEV_XID_ERROR", "XIDER"), 1, "Xid events", "all", True)
# fmt: on

STORED_FIELDS = (*FIELDS, CLOCK_EVENTS, XID_CODE)
POSITION = {field.name: position for position, field in enumerate(STORED_FIELDS)}

_SOURCES = [*(field.source for field in STORED_FIELDS if field.source), NVLINK_TX, NVLINK_RX]
DCGM_IDS = sorted(source.id for source in _SOURCES if source.id)
DMON_NAMES = {column: source.names[0] for source in _SOURCES for column in source.dmon}

# These describe a reading rather than the GPU, and end each row of the journal.
WINDOW, FRESHNESS = "record_window_microseconds", "record_freshness_microseconds"
PROCESS, SHARE = "entity_process_id", "device_share"
COLUMNS = (*(field.name for field in STORED_FIELDS), WINDOW, FRESHNESS, PROCESS, SHARE)
