"""RawRecord in, CanonicalRecord out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..fields import ENERGY, FIELDS, POSITION, POWER, XID_CODE, XIDS
from ..reader.base import (
    FRESHNESS_KEY,
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    BackendKind,
    RawRecord,
)
from .context import SourceContext, make_source_context
from .differencer import EnergyDifferencer
from .mapping import normalise, typed
from .terms import SCHEMA_VERSION, AggregationMode

if TYPE_CHECKING:
    from .schema import CanonicalRecord

_ENERGY, _POWER, _XIDS, _XID_CODE = (POSITION[f.name] for f in (ENERGY, POWER, XIDS, XID_CODE))


def _entity_key(raw: RawRecord) -> tuple[str, int | None]:
    """What tells entities apart: the board's UUID or else its id, and the MIG instance."""
    instance = str(raw.fields.get(INSTANCE_LABEL, ""))
    uuid = raw.fields.get(UUID_LABEL) or raw.fields.get("uuid") or raw.entity_id
    return str(uuid), int(instance) if instance.isdecimal() else None


class Translator:
    """Translates one source's records. It follows each entity's energy counter and Xid codes."""

    def __init__(self, ctx: SourceContext) -> None:
        self.ctx = ctx
        self._xids: dict[tuple[str, int | None], tuple[float, int]] = {}
        self._counters: dict[object, EnergyDifferencer] = defaultdict(EnergyDifferencer)

    @cached_property
    def _metadata(self) -> dict[str, object]:
        from .schema import canonical_field_names

        known = canonical_field_names()
        return {key: value for key, value in self.ctx.slurm_metadata.items() if key in known}

    def translate(self, raw: RawRecord) -> CanonicalRecord | None:
        """The validated record, or None for an entity that is not a GPU."""
        from .schema import CanonicalRecord

        try:
            index = int(raw.entity_id)
        except (TypeError, ValueError):
            return None
        board, instance = _entity_key(raw)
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
            **{field.name: typed(field, value) for field, value in readings},
        }
        record = CanonicalRecord(**columns)
        record.validate()
        return record

    def translate_tick(self, records: Iterable[RawRecord]) -> list[CanonicalRecord]:
        """Translate one tick, leaving out what is not a GPU."""
        return [record for record in map(self.translate, records) if record is not None]

    def values(self, raw: RawRecord) -> list[float]:
        """The readings in the order of STORED_FIELDS, NaN where missing."""
        row, get = normalise(raw.fields), raw.fields.get
        if row[_ENERGY] >= 0:
            counter = self._counters[raw.entity_id, get(UUID_LABEL), get(INSTANCE_LABEL)]
            row[_ENERGY] = counter.advance(raw.timestamp, row[_ENERGY], row[_POWER])
        if row[_XIDS] != row[_XIDS] and row[_XID_CODE] == row[_XID_CODE]:
            row[_XIDS] = self._count_xids(raw, row[_XID_CODE])
        return row

    def _count_xids(self, raw: RawRecord, code: float) -> int:
        """DCGM gives only the latest code, so changes to a new one are a lower bound."""
        key = _entity_key(raw)
        before, count = self._xids.get(key, (0.0, 0))
        count += code not in (0, before)
        self._xids[key] = code, count
        return count


def make_translator(backend: BackendKind, **context_kwargs: Any) -> Translator:
    """A Translator for `backend`; the keywords are those of make_source_context."""
    return Translator(make_source_context(backend, **context_kwargs))
