"""Public: what stays the same for every record of one source."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from kempnerpulse.core.record_terms import AggregationMode, Provenance
from kempnerpulse.sources.gpu.terms import DEFAULTS, BackendKind


@dataclass(frozen=True)
class SourceContext:
    """What a `Translator` adds to each raw record of its source."""

    backend: BackendKind
    provenance: Provenance
    aggregation_mode: AggregationMode
    window_microseconds: int
    hostname: str
    gpu_uuid_by_index: dict[int, str] = field(default_factory=dict)
    gpu_model_by_index: dict[int, str] = field(default_factory=dict)
    slurm_metadata: dict[str, object] = field(default_factory=dict)


def make_source_context(
    backend: BackendKind,
    *,
    hostname: str | None = None,
    gpu_uuid_by_index: Mapping[int, str] | None = None,
    gpu_model_by_index: Mapping[int, str] | None = None,
    slurm_metadata: Mapping[str, object] | None = None,
) -> SourceContext:
    """A context with the backend's provenance and window, and its own copies of the maps."""
    provenance, window_microseconds = DEFAULTS.get(backend, DEFAULTS[BackendKind.DCGMI])
    return SourceContext(
        backend,
        provenance,
        AggregationMode.for_window(window_microseconds),
        window_microseconds,
        hostname or os.uname().nodename,
        dict(gpu_uuid_by_index or {}),
        dict(gpu_model_by_index or {}),
        dict(slurm_metadata or {}),
    )
