"""RawRecord in, CanonicalRecord out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ..reader.base import (
    FRESHNESS_KEY,
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    BackendKind,
    RawRecord,
)
from . import mapping
from .context import SourceContext, make_source_context
from .mapping import FIELDS, POSITION, STORED_FIELDS
from .schema import SCHEMA_VERSION, AggregationMode, CanonicalRecord, canonical_field_names

_NVLINK, _XIDS, _XID_CODE, _USED, _FREE, _RESERVED, _TOTAL = (
    POSITION[field.name]
    for field in (
        mapping.NVLINK,
        mapping.XIDS,
        mapping.XID_CODE,
        mapping.MEMORY_USED,
        mapping.MEMORY_FREE,
        mapping.MEMORY_RESERVED,
        mapping.MEMORY_TOTAL,
    )
)
_WIDTH = len(STORED_FIELDS)
# Raw name: position, factor, first blank value, whether it is a fraction.
_RULES = {
    name: (position, field.factor, mapping.blank_from(field), field.unit == "fraction")
    for position, field in enumerate(STORED_FIELDS)
    for name in (field.source.names if field.source else ())
} | {
    source.names[0]: (_WIDTH + offset, 1, mapping.blank_from(mapping.NVLINK), False)
    for offset, source in enumerate((mapping.NVLINK_TX, mapping.NVLINK_RX))
}


def entity_key(raw: RawRecord) -> tuple[str, int | None]:
    """What tells entities apart: the board's UUID or else its id, and the MIG instance."""
    instance = str(raw.fields.get(INSTANCE_LABEL, ""))
    uuid = raw.fields.get(UUID_LABEL) or raw.fields.get("uuid") or raw.entity_id
    return str(uuid), int(instance) if instance.isdecimal() else None


class Translator:
    """Translates one source's records. It remembers each entity's Xid codes, to count them."""

    def __init__(self, ctx: SourceContext) -> None:
        self.ctx = ctx
        self._xids: dict[tuple[str, int | None], tuple[float, int]] = {}
        known = canonical_field_names()
        self._metadata = {key: value for key, value in ctx.slurm_metadata.items() if key in known}

    def translate(self, raw: RawRecord) -> CanonicalRecord | None:
        """The validated record, or None for an entity that is not a GPU."""
        try:
            index = int(raw.entity_id)
        except (TypeError, ValueError):
            return None
        board, instance = entity_key(raw)
        stated = raw.fields.get(WINDOW_KEY)
        window = self.ctx.window_microseconds if stated is None else int(stated)
        mode = self.ctx.aggregation_mode if stated is None else AggregationMode.for_window(window)
        readings = zip(FIELDS, self.values(raw), strict=False)
        columns: dict[str, Any] = {
            "record_schema_version": SCHEMA_VERSION,
            "record_timestamp_monotonic_seconds": raw.timestamp,
            "record_timestamp_wallclock_unix_seconds": raw.wallclock,
            "record_aggregation_mode": mode,
            "record_window_microseconds": window,
            "record_freshness_microseconds": int(raw.fields.get(FRESHNESS_KEY) or 0),
            "record_provenance": self.ctx.provenance,
            "record_hostname": self.ctx.hostname,
            "entity_gpu_index": index,
            "entity_gpu_uuid": (
                self.ctx.gpu_uuid_by_index.get(index, "") if board == raw.entity_id else board
            ),
            "entity_mig_instance_index": instance,
            **self._metadata,
            **{field.name: mapping.typed(field, value) for field, value in readings},
        }
        record = CanonicalRecord(**columns)
        record.validate()
        return record

    def translate_tick(self, records: Iterable[RawRecord]) -> list[CanonicalRecord]:
        """Translate one tick, leaving out what is not a GPU."""
        return [record for record in map(self.translate, records) if record is not None]

    def values(self, raw: RawRecord) -> list[float]:
        """The readings in the order of STORED_FIELDS, NaN where missing."""
        row = [math.nan] * (_WIDTH + 2)
        for name, value in raw.fields.items():
            if name in _RULES and value is not None and not isinstance(value, str):
                position, factor, blank, fraction = _RULES[name]
                if -blank < value < blank:
                    value *= factor
                    if fraction and not 0.0 <= value <= 1.0:
                        value = 1.0 if value > 1 else 0.0
                    row[position] = value
        nvlink = row.pop() + row.pop()  # These count headers too, and work where the total fails.
        if nvlink == nvlink:
            row[_NVLINK] = nvlink
        if row[_NVLINK] < 0:
            row[_NVLINK] = 0.0
        if row[_TOTAL] != row[_TOTAL]:
            row[_TOTAL] = row[_USED] + row[_FREE] + row[_RESERVED]
        if row[_XIDS] != row[_XIDS] and row[_XID_CODE] == row[_XID_CODE]:
            row[_XIDS] = self._count_xids(raw, row[_XID_CODE])
        return row

    def _count_xids(self, raw: RawRecord, code: float) -> int:
        """DCGM gives only the latest code, so changes to a new one are a lower bound."""
        key = entity_key(raw)
        before, count = self._xids.get(key, (0.0, 0))
        count += code not in (0, before)
        self._xids[key] = code, count
        return count


def make_translator(backend: BackendKind, **context_kwargs: Any) -> Translator:
    """A Translator for `backend`; the keywords are those of make_source_context."""
    return Translator(make_source_context(backend, **context_kwargs))
