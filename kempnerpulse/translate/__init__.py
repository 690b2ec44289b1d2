"""From each source's vocabulary to one canonical record."""

from typing import TYPE_CHECKING, Any

from .context import SourceContext, make_source_context
from .differencer import EnergyDifferencer
from .terms import SCHEMA_VERSION, AggregationMode, Provenance, TranslateError
from .translator import Translator, make_translator

if TYPE_CHECKING:
    from .schema import CanonicalRecord, canonical_field_names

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


def __getattr__(name: str) -> Any:
    # Making the record's class takes most of a mebibyte, and the sampler writes only rows.
    if name not in ("CanonicalRecord", "canonical_field_names"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import schema

    return getattr(schema, name)
