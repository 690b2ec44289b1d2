"""RawRecord in, CanonicalRecord out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kempnerpulse.core.metrics.gpu import FIELDS, typed
from kempnerpulse.core.record import CanonicalRecord, canonical_field_names
from kempnerpulse.core.record_terms import SCHEMA_VERSION, AggregationMode
from kempnerpulse.sources.gpu.backend import RawRecord
from kempnerpulse.sources.gpu.nvidia.dcgm_rows import RowTranslator, entity_key
from kempnerpulse.sources.gpu.terms import FRESHNESS_KEY, WINDOW_KEY, BackendKind

from .context import SourceContext, make_source_context


class Translator:
    """Translates one source's records. It follows each entity's energy counter and Xid codes."""

    def __init__(self, ctx: SourceContext) -> None:
        self.ctx = ctx
        self._rows, known = RowTranslator(), canonical_field_names()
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
        readings = zip(FIELDS, self._rows.values(raw), strict=False)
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


def make_translator(backend: BackendKind, **context_kwargs: Any) -> Translator:
    """A Translator for `backend`; the keywords are those of make_source_context."""
    return Translator(make_source_context(backend, **context_kwargs))
