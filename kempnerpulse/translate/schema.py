"""Public: the canonical record."""

from kempnerpulse.core.record import CanonicalRecord, canonical_field_names
from kempnerpulse.core.record_terms import (
    SCHEMA_VERSION,
    AggregationMode,
    Provenance,
    TranslateError,
)

__all__ = [
    "SCHEMA_VERSION",
    "AggregationMode",
    "CanonicalRecord",
    "Provenance",
    "TranslateError",
    "canonical_field_names",
]
