"""Running the host's collectors. Each has its own `try`, record of gaps and timer."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from kempnerpulse.core.metrics.host import BUILT_IN_METRICS
from kempnerpulse.core.metrics.model import Metric, Row
from kempnerpulse.sources.host import registry
from kempnerpulse.sources.host.collector import (
    AnyCollector,
    Collector,
    PartialReading,
    Roots,
    StreamCollector,
    TableCollector,
    Wrapping,
)
from kempnerpulse.sources.host.scope import JobScope

from .declarations import describe, stream_event, table_event
from .gaps import Gaps
from .journal import GPU, Journal

if TYPE_CHECKING:
    from .events import MetricDescription, WrappingEvent

_TAKEN_NAMES = frozenset(
    {"host", "gpu", "steps", "annotations", "gaps", "processes", "tasks", "programs", "traffic"}
)


class _Running:
    """An open collector, with the function that reads it and puts the reading in its place."""

    def __init__(self, collector: AnyCollector, record: Callable[[], None], gaps: Gaps) -> None:
        self.collector = collector
        self.slow = collector.slow
        self.record = record
        self.gaps = gaps
        self.seconds = 0.0


class HostCollectors:
    """All of the registry's collectors that this node has something for."""

    def __init__(self, journal: Journal, job: JobScope, roots: Roots) -> None:
        self._journal = journal
        # The built-in columns are there even on a node without RAPL. The sealer and the publisher
        # of the first release need them, and may still be running after an upgrade.
        self.metrics: list[Metric] = list(BUILT_IN_METRICS)
        self._values: list[float] = []
        self._names = set(_TAKEN_NAMES)
        self._stream_numbers: set[int] = set()
        self._running: dict[str, _Running] = {}
        self._all_gaps: list[Gaps] = []
        for name in registry.COLLECTORS:
            self._all_gaps.append(gaps := Gaps(journal, name))
            try:
                if collector := registry.open_collector(name, job, roots):
                    self._running[name] = _Running(collector, self._prepare(collector), gaps)
            except Exception as error:
                gaps.failed(error)

    @property
    def descriptions(self) -> list[MetricDescription]:
        """Of the host's columns that are not built in."""
        return [describe(metric) for metric in self.metrics[len(BUILT_IN_METRICS) :]]

    @property
    def seconds(self) -> dict[str, float]:
        """How long each collector has taken so far."""
        return {name: round(one.seconds, 6) for name, one in self._running.items()}

    def read(self, slow_too: bool) -> list[float]:
        """The host's values, in the order of `metrics`. Other streams go to the journal at once."""
        self._values = [math.nan] * len(self.metrics)
        for running in self._running.values():
            if slow_too or not running.slow:
                began = time.monotonic()
                try:
                    running.record()
                    running.gaps.succeeded()
                except Exception as error:
                    running.gaps.failed(error)
                running.seconds += time.monotonic() - began
        return self._values

    def close(self) -> None:
        for running in self._running.values():
            with suppress(Exception):  # The journal must still get its end.
                running.collector.close()
        for gaps in self._all_gaps:
            gaps.close()

    def _prepare(self, collector: AnyCollector) -> Callable[[], None]:
        if isinstance(collector, TableCollector):
            return self._prepare_table(collector)
        if isinstance(collector, StreamCollector):
            return self._prepare_stream(collector)
        return self._prepare_columns(collector)

    def _prepare_columns(self, collector: Collector) -> Callable[[], None]:
        metrics = self._claim_metrics(collector.metrics, collector.slow)
        self.metrics += [metric for metric in metrics if metric not in BUILT_IN_METRICS]
        positions = [self.metrics.index(metric) for metric in metrics]
        wrapping: Sequence[Wrapping] = getattr(collector, "wrapping", ())
        for total in wrapping:
            self._journal.event(cast("WrappingEvent", {"kind": "wrapping", **total._asdict()}))

        def keep(values: Sequence[float]) -> None:
            for position, value in zip(positions, _numbers(values, len(positions)), strict=True):
                self._values[position] = value

        def record() -> None:
            try:
                keep(collector.read())
            except PartialReading as partial:
                keep(partial.values)
                raise

        return record

    def _prepare_stream(self, collector: StreamCollector) -> Callable[[], None]:
        stream = collector.stream
        if not GPU < stream.number < 256 or stream.number in self._stream_numbers:
            raise ValueError(f"the stream number {stream.number} is not free")
        self._claim(stream.name)
        metrics = self._claim_metrics(stream.metrics, collector.slow)
        self._stream_numbers.add(stream.number)
        entities: list[str] = []

        def record() -> None:
            if not entities:
                entities.extend(collector.entities)
                if not entities:
                    return
                self._journal.declare(stream_event(stream, metrics, entities))
            values = _numbers(collector.read(), len(metrics) * len(entities))
            self._journal.row(stream.number, (time.monotonic(), time.time(), *values))

        return record

    def _prepare_table(self, collector: TableCollector) -> Callable[[], None]:
        table = collector.table
        self._claim(table.name)
        self._journal.declare(table_event(table))
        known_keys: set[object] = set()

        def has_room(row: Row) -> bool:
            key = tuple(row[name] for name in table.key) or len(known_keys)
            if table.max_rows is None or key in known_keys:
                return True
            if len(known_keys) >= table.max_rows:
                return False
            known_keys.add(key)
            return True

        def record() -> None:
            rows = [
                {
                    name: None if row[name] is None else kind(row[name])
                    for name, kind in table.columns.items()
                }
                for row in collector.read()
            ]
            if kept := [row for row in rows if has_room(row)]:
                self._journal.event({"kind": "rows", "table": table.name, "rows": kept})
            if len(kept) < len(rows):
                raise ValueError(f"its table is full, at {table.max_rows:,} rows")

        return record

    def _claim_metrics(self, metrics: Sequence[Metric], slow: bool) -> list[Metric]:
        """The metrics with their collector's cadence. ValueError if one is declared wrongly."""
        if isinstance(metrics, Metric):
            raise TypeError("its metrics must be a tuple of them: is a comma missing?")
        claimed = [metric._replace(slow=slow) for metric in metrics]
        built_in_names = {metric.name for metric in BUILT_IN_METRICS}
        for metric in claimed:
            metric.check()
            if metric.name in built_in_names and metric not in BUILT_IN_METRICS:
                raise ValueError(f"the name {metric.name!r} is taken")
            self._claim(metric.name)
        return claimed

    def _claim(self, name: str) -> None:
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"the name {name!r} must be letters, digits and underscores")
        if name in self._names or name.startswith("record_"):
            raise ValueError(f"the name {name!r} is taken")
        self._names.add(name)


def _numbers(values: Sequence[float], expected: int) -> list[float]:
    """A reading as floats, so that a wrong one fails here and not when the whole row is packed."""
    if isinstance(values, float | int):
        raise TypeError("it must give a sequence, with one value for each metric")
    if len(values) != expected:
        raise ValueError(f"it gave {len(values)} values where {expected} were declared")
    return [math.nan if value is None else float(value) for value in values]
