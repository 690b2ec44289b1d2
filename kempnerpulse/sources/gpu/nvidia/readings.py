"""What NVML's and DCGM's readings have in common: their units, their blanks and NVLink's sum."""

from __future__ import annotations

import math

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import Field

# NVIDIA gives each direction of NVLink, of which only the sum is stored.
NVLINK_TX = Field("nvlink_transmit_bytes_per_second", "B/s")
NVLINK_RX = Field("nvlink_receive_bytes_per_second", "B/s")
READ_FIELDS = (*fields.STORED_FIELDS, NVLINK_TX, NVLINK_RX)
READ_POSITION = {field: position for position, field in enumerate(READ_FIELDS)}

BLANK_32_BITS = float(0x7FFFFFF0)  # The lowest of DCGM's 32-bit codes for "no value".

# From DCGM's unit to the canonical one, where the two differ.
_FACTORS = {
    fields.BUSY: 0.01,
    fields.MEMORY_BUSY: 0.01,
    fields.ENERGY: 0.001,
    fields.NVLINK: 1_024_000,  # DCGM counts thousands of KiB a second.
}
_NVLINK = READ_POSITION[fields.NVLINK]


def dcgm_factor(field: Field) -> float:
    """What a value in DCGM's unit is multiplied by to give the canonical unit."""
    return _FACTORS.get(field, 1)


def blank_from(field: Field) -> float:
    """The lowest of the codes that mean "no value", in DCGM's unit.

    Real energy counters and byte rates pass the 32-bit codes, so only the 64-bit ones count there.
    """
    return 2.0**47 if field.unit in ("J", "B/s") else BLANK_32_BITS


def sum_nvlink(values: list[float]) -> None:
    """Cut a list of `READ_FIELDS` down to the stored fields, adding up NVLink's two directions.

    The sum overrules the total, because it counts headers too and works where the total fails.
    """
    both_ways = values.pop() + values.pop()
    if not math.isnan(both_ways):
        values[_NVLINK] = both_ways
