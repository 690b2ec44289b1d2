"""The events that tell a journal's reader what a further stream or table holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from kempnerpulse.core.metrics.model import Metric, Stream, Table

if TYPE_CHECKING:
    from .events import MetricDescription, StreamEvent, TableEvent


def describe(metric: Metric) -> MetricDescription:
    return cast("MetricDescription", metric._asdict())


def stream_event(stream: Stream, metrics: Sequence[Metric], entities: Sequence[str]) -> StreamEvent:
    """`metrics` are the stream's, with the cadence at which they are read."""
    return {
        "kind": "stream",
        "number": stream.number,
        "name": stream.name,
        "metrics": [describe(metric) for metric in metrics],
        "entities": entities,
    }


def table_event(table: Table) -> TableEvent:
    return {
        "kind": "table",
        "name": table.name,
        "columns": {
            name: "text" if kind is str else "number" for name, kind in table.columns.items()
        },
        "max_rows": table.max_rows,
        "key": table.key,
    }
