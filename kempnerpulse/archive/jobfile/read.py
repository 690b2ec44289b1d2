"""Reading one node's group of a job file. Whoever needs samples asks here, not h5py."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from typing import NamedTuple, cast

import h5py
import numpy as np

from kempnerpulse.core.metrics import catalogue
from kempnerpulse.core.metrics.catalogue import MONOTONIC, WALLCLOCK
from kempnerpulse.core.metrics.model import Metric, Row, Stream
from kempnerpulse.sampler.events import Annotation, GapEvent
from kempnerpulse.summary.node import NodeFacts
from kempnerpulse.summary.phases import StepRow
from kempnerpulse.summary.series import BLOCK_ROWS, Array, Block, Outages, outages_in

from . import hdf5

_BUILT_IN_STREAMS = {one.name: one for one in (catalogue.HOST_STREAM, catalogue.GPU_STREAM)}


class Clock(NamedTuple):
    """When one node sampled."""

    to_unix_seconds: float  # Add it to a monotonic time.
    first_unix_seconds: float
    last_unix_seconds: float
    longest_gap_seconds: float  # Rows further apart say nothing of the time between them.


def clock(node: h5py.Group) -> Clock:
    """The node's clock. The longest gap allows for the rows that pruning has merged."""
    recipe = json.loads(node.attrs["recipe"])
    first, last, longest_gap_seconds = recipe["span"]
    longest_gap_seconds += float(node.file.attrs.get("pruned_interval_seconds", 0))
    return Clock(recipe["to_unix_seconds"], first, last, longest_gap_seconds)


def facts(node: h5py.Group) -> NodeFacts:
    """What the seal knew of the node apart from its samples."""
    return NodeFacts(**json.loads(node.attrs["recipe"])["facts"])


def streams(node: h5py.Group) -> dict[str, Stream]:
    """The node's streams by name, each with the metrics that were measured."""
    found = {}
    for name, group in node.items():
        if isinstance(group, h5py.Group) and MONOTONIC.name in group:
            built_in = _BUILT_IN_STREAMS.get(name)
            number = built_in.number if built_in else int(group.attrs["stream"])
            metrics = (_metric(key, data) for key, data in _series(group).items())
            found[name] = Stream(number, name, tuple(metrics))
    return found


def blocks(
    node: h5py.Group, stream: Stream, names: Collection[str] | None = None
) -> Iterator[Block]:
    """One of `streams`, a block of rows at a time: all its metrics, or those in `names`."""
    group = node[stream.name]
    datasets = {m.name: group[m.name] for m in stream.metrics if names is None or m.name in names}
    entities = group.attrs.get("entities", group.attrs.get("entity_gpu_uuid"))
    named = entity_names(node, stream)
    for first in range(0, len(group[MONOTONIC.name]), BLOCK_ROWS):
        rows = slice(first, first + BLOCK_ROWS)
        yield Block(
            stream,
            group[MONOTONIC.name][rows],
            group[WALLCLOCK.name][rows],
            {name: data[rows].astype(np.float64) for name, data in datasets.items()},
            None if entities is None else len(entities),
            named,
        )


def entity_names(node: h5py.Group, stream: Stream) -> list[str]:
    """The names of a further stream's columns. The built-in streams have none."""
    group = node[stream.name]
    return list(hdf5.attributes(group)["entities"]) if "entities" in group.attrs else []


def arrays(node: h5py.Group, stream_name: str) -> dict[str, Array]:
    """A whole stream as it is stored, with its two time axes. Empty if the node has none."""
    return {name: data[...] for name, data in node.get(stream_name, {}).items()}


def table(node: h5py.Group, name: str) -> list[Row]:
    """The rows of a table, with None for what is unknown. Empty if the node has none."""
    return hdf5.read_table(node[name]) if name in node else []


def step_rows(node: h5py.Group) -> list[StepRow]:
    """The steps that ran on the node."""
    return cast(list[StepRow], table(node, catalogue.STEPS.name))


def outages(node: h5py.Group, shift_seconds: float = 0.0) -> Outages:
    """The times without a sampler, on the monotonic clock plus `shift_seconds`."""
    return outages_in(cast(list[GapEvent], table(node, catalogue.GAPS.name)), shift_seconds)


def annotation_rows(node: h5py.Group) -> list[Annotation]:
    """The job's annotations after each change."""
    return cast(list[Annotation], table(node, catalogue.ANNOTATIONS.name))


def _series(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """The datasets that run along the group's time axes, without the axes themselves."""
    rows = group[MONOTONIC.name].shape
    return {
        name: item
        for name, item in group.items()
        if isinstance(item, h5py.Dataset)
        and item.shape[:1] == rows
        and item.dtype.kind == "f"
        and name not in (MONOTONIC.name, WALLCLOCK.name)
    }


def _metric(name: str, dataset: h5py.Dataset) -> Metric:
    if name in catalogue.BUILT_IN:
        return catalogue.BUILT_IN[name]
    stored = hdf5.attributes(dataset)
    unit = stored.get("units", "")
    if "kind" not in stored:
        return catalogue.undescribed(name, unit)
    show = tuple(filter(None, stored["show"].split(",")))
    return Metric(
        name, unit, stored["kind"], stored["label"], stored["scope"], show, bool(stored["slow"])
    )
