"""Public: from each source's vocabulary to one canonical record."""

from kempnerpulse.core.record import CanonicalRecord, canonical_field_names
from kempnerpulse.core.record_terms import (
    SCHEMA_VERSION,
    AggregationMode,
    Provenance,
    TranslateError,
)
from kempnerpulse.sources.gpu.energy_counter import EnergyDifferencer

from . import mapping as mapping
from . import schema as schema
from .context import SourceContext, make_source_context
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
