"""Public: the translator from `RawRecord`s to `CanonicalRecord`s."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, Unpack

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
        self._rows = RowTranslator()
        known = canonical_field_names()
        self._metadata = {key: value for key, value in ctx.slurm_metadata.items() if key in known}

    def translate(self, raw: RawRecord) -> CanonicalRecord | None:
        """The validated record, or None for an entity that is not a GPU."""
        try:
            index = int(raw.entity_id)
        except (TypeError, ValueError):
            return None
        board, instance = entity_key(raw)
        if board == raw.entity_id:  # The record names no UUID.
            board = self.ctx.gpu_uuid_by_index.get(index, "")
        window_microseconds, mode = self.ctx.window_microseconds, self.ctx.aggregation_mode
        if (stated := raw.fields.get(WINDOW_KEY)) is not None:
            window_microseconds = int(stated)
            mode = AggregationMode.for_window(window_microseconds)
        readings = zip(FIELDS, self._rows.values(raw), strict=False)
        # The caller's metadata, of any names and types, may overrule what comes before it.
        columns: dict[str, Any] = {
            "record_schema_version": SCHEMA_VERSION,
            "record_timestamp_monotonic_seconds": raw.timestamp,
            "record_timestamp_wallclock_unix_seconds": raw.wallclock,
            "record_aggregation_mode": mode,
            "record_window_microseconds": window_microseconds,
            "record_freshness_microseconds": int(raw.fields.get(FRESHNESS_KEY) or 0),
            "record_provenance": self.ctx.provenance,
            "record_hostname": self.ctx.hostname,
            "entity_gpu_index": index,
            "entity_gpu_uuid": board,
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


class _ContextOptions(TypedDict, total=False):
    """The keywords of `make_source_context`."""

    hostname: str | None
    gpu_uuid_by_index: Mapping[int, str] | None
    gpu_model_by_index: Mapping[int, str] | None
    slurm_metadata: Mapping[str, object] | None


def make_translator(backend: BackendKind, **context_kwargs: Unpack[_ContextOptions]) -> Translator:
    """A Translator for `backend`; the keywords are those of make_source_context."""
    return Translator(make_source_context(backend, **context_kwargs))
