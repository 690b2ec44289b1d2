"""DCGM's names for the GPU fields, and the way from those to a canonical row.

`dcgmi`, dcgm-exporter, imported logs and the public `RawRecord` use these names.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.sources.gpu.rows import correct

from .readings import (
    BLANK_32_BITS,
    NVLINK_RX,
    NVLINK_TX,
    READ_FIELDS,
    READ_POSITION,
    blank_from,
    dcgm_factor,
    sum_nvlink,
)


class RawField(NamedTuple):
    """What a field is called in a `RawRecord`: by DCGM's name, where DCGM has one."""

    names: tuple[str, ...]  # The usual name, then its spelling from DCGM 4.6 on.
    dcgm_id: int | None = None
    dmon_columns: tuple[str, ...] = ()  # The real one, then those of hand-made logs.

    @property
    def name(self) -> str:
        """The usual name."""
        return self.names[0]


def _dcgm(dcgm_id: int, names: str, dmon_columns: str) -> RawField:
    full_names = tuple(f"DCGM_FI_{name}" for name in names.split())
    return RawField(full_names, dcgm_id, tuple(dmon_columns.split()))


# fmt: off
RAW_FIELDS = {
    fields.SM: _dcgm(1002, "PROF_SM_ACTIVE PROF_SM_UTIL_RATIO", "SMACT"),
    fields.OCCUPANCY: _dcgm(1003, "PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO", "SMOCC"),
    fields.TENSOR: _dcgm(1004, "PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO", "TENSO"),
    fields.TENSOR_HMMA: _dcgm(1014, "PROF_PIPE_TENSOR_HMMA_ACTIVE PROF_HMMA_UTIL_RATIO", "THMMA"),
    fields.TENSOR_IMMA: _dcgm(1013, "PROF_PIPE_TENSOR_IMMA_ACTIVE PROF_IMMA_UTIL_RATIO", "TIMMA"),
    fields.TENSOR_DFMA: _dcgm(1015, "PROF_PIPE_TENSOR_DFMA_ACTIVE PROF_DFMA_UTIL_RATIO", "TDFMA"),
    fields.TENSOR_DMMA: RawField(("NVML_GPM_DMMA_TENSOR_ACTIVE",)),
    fields.FP64: _dcgm(1006, "PROF_PIPE_FP64_ACTIVE PROF_FP64_UTIL_RATIO", "FP64A"),
    fields.FP32: _dcgm(1007, "PROF_PIPE_FP32_ACTIVE PROF_FP32_UTIL_RATIO", "FP32A"),
    fields.FP16: _dcgm(1008, "PROF_PIPE_FP16_ACTIVE PROF_FP16_UTIL_RATIO", "FP16A"),
    fields.ENGINE: _dcgm(1001, "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO", "GRACT"),
    fields.DRAM: _dcgm(1005, "PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO", "DRAMA DRACT"),
    fields.MEMORY_BUSY: _dcgm(204, "DEV_MEM_COPY_UTIL", "MCUTL"),
    fields.PCIE_TX: _dcgm(1009, "PROF_PCIE_TX_BYTES", "PCITX"),
    fields.PCIE_RX: _dcgm(1010, "PROF_PCIE_RX_BYTES", "PCIRX"),
    fields.PCIE_REPLAYS: _dcgm(202, "DEV_PCIE_REPLAY_COUNTER DEV_PCIE_REPLAY_TOTAL", "RPCTR PCIRP"),
    fields.NVLINK: _dcgm(449, "DEV_NVLINK_BANDWIDTH_TOTAL DEV_NVLINK_THROUGHPUT_TOTAL", "NBWLT NVLBW"),
    fields.POWER: _dcgm(155, "DEV_POWER_USAGE DEV_BOARD_POWER_WATTS", "POWER"),
    fields.ENERGY: _dcgm(156, "DEV_TOTAL_ENERGY_CONSUMPTION", "TOTEC"),
    fields.POWER_LIMIT: _dcgm(164, "DEV_ENFORCED_POWER_LIMIT DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", "EPLMT"),
    fields.DEFAULT_POWER_LIMIT: _dcgm(163, "DEV_POWER_MGMT_LIMIT_DEF DEV_BOARD_POWER_LIMIT_DEFAULT_WATTS", "PMDEF"),
    fields.TEMPERATURE: _dcgm(150, "DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS", "TMPTR GTMP"),
    fields.MEMORY_TEMPERATURE: _dcgm(140, "DEV_MEMORY_TEMP DEV_MEMORY_TEMP_CELSIUS", "MMTMP MTMP"),
    fields.SM_CLOCK: _dcgm(100, "DEV_SM_CLOCK", "SMCLK"),
    fields.MEMORY_CLOCK: _dcgm(101, "DEV_MEM_CLOCK", "MMCLK"),
    fields.MEMORY_USED: _dcgm(252, "DEV_FB_USED", "FBUSD"),
    fields.MEMORY_FREE: _dcgm(251, "DEV_FB_FREE", "FBFRE"),
    fields.MEMORY_RESERVED: _dcgm(253, "DEV_FB_RESERVED", "FBRSV"),
    fields.MEMORY_TOTAL: _dcgm(250, "DEV_FB_TOTAL", "FBTTL"),
    fields.BUSY: _dcgm(203, "DEV_GPU_UTIL DEV_GPU_UTIL_RATIO", "GPUTL"),
    fields.XIDS: RawField(("NVML_XID_COUNT",)),
    fields.UNCORRECTABLE_ROWS: _dcgm(393, "DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", "URMPS"),
    fields.CORRECTABLE_ROWS: _dcgm(394, "DEV_CORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_CORRECTABLE_TOTAL", "CRMPS"),
    fields.REMAP_FAILURE: _dcgm(395, "DEV_ROW_REMAP_FAILURE DEV_ROW_REMAP_FAILED", "RRF"),
    fields.CLOCK_EVENTS: _dcgm(112, "DEV_CLOCKS_EVENT_REASONS DEV_CLOCK_THROTTLE_REASONS", "DVCCTR"),
    fields.XID_CODE: _dcgm(230, "DEV_XID_ERRORS DEV_XID_ERROR", "XIDER"),
    NVLINK_TX: _dcgm(1011, "PROF_NVLINK_TX_BYTES", "NVLTX"),
    NVLINK_RX: _dcgm(1012, "PROF_NVLINK_RX_BYTES", "NVLRX"),
}
# fmt: on

DCGM_IDS = sorted(raw.dcgm_id for raw in RAW_FIELDS.values() if raw.dcgm_id)
DMON_NAMES = {column: raw.name for raw in RAW_FIELDS.values() for column in raw.dmon_columns}

_NVLINK = READ_POSITION[fields.NVLINK]
# NVLink's total is the one rate that DCGM gives in megabytes, so a 32-bit code is no reading there.
_BLANKS = {field: blank_from(field) for field in RAW_FIELDS} | {fields.NVLINK: BLANK_32_BITS}
# By name: the place in `READ_FIELDS`, the factor to its unit, and the lowest code for no value.
CONVERSIONS = {
    name: (READ_POSITION[field], dcgm_factor(field), _BLANKS[field])
    for field, raw in RAW_FIELDS.items()
    for name in raw.names
}
RAW_NAMES = frozenset(CONVERSIONS)


def converted(raw: Mapping[str, float | str | None]) -> list[float]:
    """A RawRecord's fields in the canonical order and units, with NaN where one is missing."""
    values = [math.nan] * len(READ_FIELDS)
    for name, value in raw.items():
        if name in CONVERSIONS and value is not None and not isinstance(value, str):
            position, factor, blank = CONVERSIONS[name]
            if -blank < value < blank:
                values[position] = value * factor
    sum_nvlink(values)
    return values


def normalise(raw: Mapping[str, float | str | None]) -> list[float]:
    """The `converted` fields, clamped into the ranges that a valid CanonicalRecord has."""
    values = converted(raw)
    if values[_NVLINK] < 0:
        values[_NVLINK] = 0.0
    correct(values)
    return values
