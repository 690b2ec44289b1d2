"""Readings as rows of numbers, which is all of a translation that gets stored."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from kempnerpulse.core.metrics.gpu import ENERGY, POSITION, POWER, XID_CODE, XIDS

from .energy_counter import EnergyDifferencer
from .nvidia.dcgm_names import normalise
from .terms import INSTANCE_LABEL, UUID_LABEL, Sample

if TYPE_CHECKING:
    from .backend import RawRecord

_ENERGY, _POWER, _XIDS, _XID_CODE = (POSITION[f.name] for f in (ENERGY, POWER, XIDS, XID_CODE))


def entity_key(raw: RawRecord | Sample) -> tuple[str, int | None]:
    """What tells entities apart: the board's UUID or else its id, and the MIG instance."""
    instance = str(raw.fields.get(INSTANCE_LABEL, ""))
    uuid = raw.fields.get(UUID_LABEL) or raw.fields.get("uuid") or raw.entity_id
    return str(uuid), int(instance) if instance.isdecimal() else None


class RowTranslator:
    """For one source. It follows each entity's energy counter and Xid codes."""

    def __init__(self) -> None:
        self._xids: dict[tuple[str, int | None], tuple[float, int]] = {}
        self._counters: dict[object, EnergyDifferencer] = defaultdict(EnergyDifferencer)

    def values(self, raw: RawRecord | Sample) -> list[float]:
        """The readings in the order of STORED_FIELDS, NaN where missing."""
        row, get = normalise(raw.fields), raw.fields.get
        if row[_ENERGY] >= 0:
            counter = self._counters[raw.entity_id, get(UUID_LABEL), get(INSTANCE_LABEL)]
            row[_ENERGY] = counter.advance(raw.timestamp, row[_ENERGY], row[_POWER])
        if row[_XIDS] != row[_XIDS] and row[_XID_CODE] == row[_XID_CODE]:
            row[_XIDS] = self._count_xids(raw, row[_XID_CODE])
        return row

    def _count_xids(self, raw: RawRecord | Sample, code: float) -> int:
        """DCGM gives only the latest code, so changes to a new one are a lower bound."""
        key = entity_key(raw)
        before, count = self._xids.get(key, (0.0, 0))
        count += code not in (0, before)
        self._xids[key] = code, count
        return count
