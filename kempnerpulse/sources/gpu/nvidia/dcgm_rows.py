"""Canonical rows from a series of records in DCGM's names, where a row depends on those before."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING

from kempnerpulse.core.metrics.gpu import POSITION, XID_CODE, XIDS
from kempnerpulse.sources.gpu.energy_counter import EnergyDifferencer
from kempnerpulse.sources.gpu.rows import carry_energy_on
from kempnerpulse.sources.gpu.terms import INSTANCE_LABEL, UUID_LABEL, Sample

from .dcgm_names import normalise

if TYPE_CHECKING:  # Dataclasses would cost a sampler over a mebibyte.
    from kempnerpulse.sources.gpu.backend import RawRecord

_XIDS = POSITION[XIDS]
_XID_CODE = POSITION[XID_CODE]


def entity_key(raw: RawRecord | Sample) -> tuple[str, int | None]:
    """What tells entities apart: the board's UUID or else its id, and the MIG instance."""
    instance = str(raw.fields.get(INSTANCE_LABEL, ""))
    uuid = raw.fields.get(UUID_LABEL) or raw.fields.get("uuid") or raw.entity_id
    return str(uuid), int(instance) if instance.isdecimal() else None


class XidCounter:
    """Counts each entity's Xid errors. DCGM gives only the latest code, so it is a lower bound."""

    def __init__(self, counts_first_code: bool = True) -> None:
        """An entity's first code may be days old, so a sampler does not count it."""
        self._counts_first_code = counts_first_code
        self._code_and_count: dict[object, tuple[float, int]] = {}

    def fill(self, values: list[float], raw: RawRecord | Sample) -> None:
        """Where a row has a code but no count, count the changes to a new code so far."""
        code = values[_XID_CODE]
        if not math.isnan(code) and math.isnan(values[_XIDS]):
            values[_XIDS] = self.count(entity_key(raw), code)

    def count(self, entity: object, code: float) -> int:
        """The entity's errors so far, now that it shows this code."""
        at_first = 0.0 if self._counts_first_code else code
        code_before, count = self._code_and_count.get(entity, (at_first, 0))
        if code not in (0, code_before):
            count += 1
        self._code_and_count[entity] = code, count
        return count


class RowTranslator:
    """Turns one source's records into rows. It follows each entity's energy and Xid codes."""

    def __init__(self) -> None:
        self._xids = XidCounter()
        self._energy: dict[object, EnergyDifferencer] = defaultdict(EnergyDifferencer)

    def values(self, raw: RawRecord | Sample) -> list[float]:
        """The record's readings in the canonical order and units, with NaN where one is missing."""
        values = normalise(raw.fields)
        entity = raw.entity_id, raw.fields.get(UUID_LABEL), raw.fields.get(INSTANCE_LABEL)
        carry_energy_on(values, raw.timestamp, self._energy[entity])
        self._xids.fill(values, raw)
        return values
