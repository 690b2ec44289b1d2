"""From each source's vocabulary to one canonical record."""

from .context import SourceContext, make_source_context
from .differencer import EnergyDifferencer
from .schema import (
    SCHEMA_VERSION,
    AggregationMode,
    CanonicalRecord,
    Provenance,
    TranslateError,
    canonical_field_names,
)
from .translator import Translator, make_translator

__all__ = [
    "SCHEMA_VERSION",
    "AggregationMode",
    "CanonicalRecord",
    "EnergyDifferencer",
    "Provenance",
    "SourceContext",
    "TranslateError",
    "Translator",
    "canonical_field_names",
    "make_source_context",
    "make_translator",
]
