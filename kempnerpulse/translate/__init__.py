"""From each source's vocabulary to one canonical record."""

from typing import TYPE_CHECKING

from ..lazy import on_demand
from .differencer import EnergyDifferencer
from .terms import SCHEMA_VERSION, AggregationMode, Provenance, TranslateError

if TYPE_CHECKING:
    from .context import SourceContext, make_source_context
    from .schema import CanonicalRecord, canonical_field_names
    from .translator import Translator, make_translator
else:
    __getattr__ = on_demand(
        __name__,
        {
            ".context": ["SourceContext", "make_source_context"],
            ".schema": ["CanonicalRecord", "canonical_field_names"],
            ".translator": ["Translator", "make_translator"],
        },
    )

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
