"""Sealing: a node's journal, streamed into its part of the job file. `read.py` reads it back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.core.job import Job
from kempnerpulse.core.metrics.catalogue import BUILT_IN, GPU_STREAM, MONOTONIC, WALLCLOCK
from kempnerpulse.core.metrics.gpu import BUSY, MEMORY_BUSY, STORED_FIELDS
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.sampler.events import GpuEvent
from kempnerpulse.summary.model import Part
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.series import Array, Block, Span

from . import hdf5
from .header import compact_json
from .journal_reader import JournalContents
from .precision import NOISY_FIELDS, without_noise

# With so few distinct values, whole ones compress better than their shuffled bytes.
_WHOLE_PERCENTS = {BUSY.name, MEMORY_BUSY.name}


def seal(journal: BinaryIO, job: Job, node: NodeFacts, part: Path) -> None:
    """Write `part`. An empty journal gives an empty part, which says that the node took part."""
    contents = JournalContents(journal)
    facts = contents.facts(node)
    if outage := contents.last_outage(node.end_unix_seconds):
        facts.gaps.insert(0, outage)
    span = *contents.sampled_span(node.start_unix_seconds), contents.longest_gap_seconds
    totals = NodeTotals(facts, Span(*span))
    contents.outline(totals)
    # With the samples, all that it takes to compute the summary again.
    recipe = {"facts": asdict(facts), "span": span, "to_unix_seconds": contents.to_unix_seconds}
    with replacing(part) as temporary:
        with hdf5.create(temporary) as file:
            group = file.create_group(f"nodes/{node.name}")
            _write_samples(group, contents, totals, is_log=job["source"] == "import")
            for table, rows in contents.tables():
                hdf5.write_table(group, table, rows)
            _describe_node(group, job, node.name, contents)
            hdf5.set_attributes(group, {"recipe": compact_json(recipe)})
            note_parts(file, job, [totals.part()])
        hdf5.verify(temporary)


def note_parts(file: h5py.File, job: Job, parts: Sequence[Part]) -> None:
    """Store what a merge needs of a file, beside its nodes."""
    hdf5.set_attributes(file, {"job": compact_json(job), "parts": compact_json(parts)})


class _StreamWriter:
    """Writes the datasets that share a time axis. One that was never measured is never made."""

    def __init__(self, group: h5py.Group, rows: int, noisy: Collection[str]) -> None:
        self.group = group
        self._noisy = noisy
        self.datasets: dict[str, h5py.Dataset] = {}
        self._rows = rows
        self._written = 0

    def append(self, block: Block) -> None:
        self._write(MONOTONIC, block.monotonic)
        self._write(WALLCLOCK, block.wallclock)
        for metric in block.stream.metrics:
            self._write(metric, block.column(metric.name))
        self._written += len(block.monotonic)

    def _write(self, metric: Metric, values: Array) -> None:
        if np.isnan(values).all():
            return
        if metric.name not in self.datasets:
            self.datasets[metric.name] = self._create(metric, values.shape[1:])
        if metric.name in self._noisy:
            values = without_noise(values)
        self.datasets[metric.name][self._written : self._written + len(values)] = values

    def _create(self, metric: Metric, width: tuple[int, ...]) -> h5py.Dataset:
        dtype = np.float32 if metric.single_precision else np.float64
        shuffle = metric.name not in _WHOLE_PERCENTS
        dataset = hdf5.series(self.group, metric.name, (self._rows, *width), dtype, shuffle)
        hdf5.set_attributes(dataset, {"units": metric.unit or None})
        if metric.name not in BUILT_IN:  # Describing those too would add a sixth to a short file.
            description = {"kind": metric.kind, "label": metric.label, "scope": metric.scope}
            hdf5.set_attributes(
                dataset, description | {"show": ",".join(metric.show), "slow": int(metric.slow)}
            )
        return dataset


def _write_samples(
    node: h5py.Group, contents: JournalContents, totals: NodeTotals, is_log: bool
) -> None:
    noisy = () if is_log else NOISY_FIELDS  # A log keeps the digits that its author kept.
    writers = {
        number: _StreamWriter(node.create_group(layout.stream.name), contents.rows(number), noisy)
        for number, layout in contents.layouts.items()
        if contents.rows(number)
    }
    for block in contents.blocks():
        totals.add(block, contents.to_unix_seconds)
        writers[block.stream.number].append(block)
    for number, writer in writers.items():
        if number == GPU_STREAM.number and contents.gpu:
            _describe_gpus(writer, contents.gpu, contents.gpu_sources)
        elif entities := contents.layouts[number].entities:
            hdf5.set_attributes(writer.group, {"stream": number, "entities": list(entities)})


def _describe_node(group: h5py.Group, job: Job, name: str, contents: JournalContents) -> None:
    listed = job["source"] == "hooks" and name in job["nodes"]
    host, gpu = contents.host, contents.gpu
    hdf5.set_attributes(
        group,
        {
            "record_hostname": name,
            "record_node_index_in_job": job["nodes"].index(name) if listed else None,
            "record_capture_clock_offset_microseconds": (
                host.get("clock_offset_microseconds") if host else None
            ),
            "record_provenance": gpu["provenance"] if gpu else None,
        },
    )


def _describe_gpus(
    writer: _StreamWriter, declared: GpuEvent, sources: dict[str, list[str]]
) -> None:
    devices = declared["devices"]
    instances = [-1 if d["mig_instance"] is None else d["mig_instance"] for d in devices]
    hdf5.set_attributes(
        writer.group,
        {
            "entity_gpu_index": [device["index"] for device in devices],
            "entity_gpu_uuid": [device["board_uuid"] for device in devices],
            "entity_mig_instance_index": instances,
            "model": [device["model"] for device in devices],
            "board_share": [float(device["board_share"]) for device in devices],
            "simulated": int(any(device["simulated"] for device in devices)),
        },
    )
    for field in STORED_FIELDS:
        if field.name in writer.datasets:
            source = ",".join(sources.get(field.name) or [declared["source"]])
            hdf5.set_attributes(writer.datasets[field.name], {"source": source})
