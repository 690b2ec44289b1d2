"""A node's journal, streamed into its part of the job file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.core.job import Job
from kempnerpulse.core.metrics.gpu import FRESHNESS, PROCESS, SHARE, STORED_FIELDS, WINDOW
from kempnerpulse.sampler.journal import GPU, HOST
from kempnerpulse.summary.model import Part
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.series import Array, Span

from . import hdf5
from .chunks import ChunkWriter
from .header import compact_json
from .journal_reader import JournalContents

_UNITS = {field.name: field.unit for field in STORED_FIELDS} | {
    WINDOW: "microseconds",
    FRESHNESS: "microseconds",
    PROCESS: "pid",
    SHARE: "fraction",
    "oom_kills": "count",
}
_SINGLE_PRECISION_UNITS = {"fraction", "B/s", "W", "celsius", "MHz", "MiB", "flag"}

# With so few distinct values, whole ones compress better than their shuffled bytes.
_WHOLE_PERCENTS = {field.name for field in STORED_FIELDS if field.factor == 0.01}

_INTERVAL = {"start": float, "end": float}  # Monotonic seconds, like the samples.
_STEPS = {"step": str} | _INTERVAL
_GAPS = {"source": str, "cause": str} | _INTERVAL
_ANNOTATIONS = {"at": float, "phase": str, "request_id": str} | dict.fromkeys(
    ("step", "iteration", "tokens", "steps"), float
)
_PROCESSES = {
    "gpu": float,
    "pid": float,
    "executable": str,
    "step": str,
    "mpi_rank": float,
    "peak_mebibytes": float,
} | _INTERVAL


def seal(journal: BinaryIO, job: Job, node: NodeFacts, part: Path) -> None:
    """Write `part`. An empty journal gives an empty part, which says that the node took part."""
    contents = JournalContents(journal)
    host, gpu = contents.latest.get("host", {}), contents.latest.get("gpu", {})
    facts = contents.facts(node)
    span = *contents.sampled_span(node.start_unix_seconds), host.get("longest_gap_seconds", 0)
    totals = NodeTotals(facts, Span(*span))
    contents.outline(totals)
    # With the samples, all that it takes to compute the summary again.
    recipe = {"facts": asdict(facts), "span": span, "to_unix_seconds": contents.to_unix_seconds}

    with replacing(part) as temporary:
        with hdf5.create(temporary) as file:
            group = file.create_group(f"nodes/{node.name}")
            _write_samples(group, contents, totals)
            hdf5.write_table(group, "steps", _STEPS, contents.steps)
            hdf5.write_table(group, "annotations", _ANNOTATIONS, contents.annotations)
            hdf5.write_table(group, "gaps", _GAPS, contents.gaps)
            hdf5.write_table(group, "processes", _PROCESSES, list(contents.processes.values()))
            listed = job["source"] == "hooks" and node.name in job["nodes"]
            hdf5.set_attributes(
                group,
                {
                    "record_hostname": node.name,
                    "record_node_index_in_job": job["nodes"].index(node.name) if listed else None,
                    "record_capture_clock_offset_microseconds": host.get(
                        "clock_offset_microseconds"
                    ),
                    "record_provenance": gpu.get("provenance"),
                    "recipe": compact_json(recipe),
                },
            )
            note_parts(file, job, [totals.part()])
        hdf5.verify(temporary)


def note_parts(file: h5py.File, job: Job, parts: Sequence[Part]) -> None:
    """What a merge needs of a file, beside its nodes."""
    hdf5.set_attributes(file, {"job": compact_json(job), "parts": compact_json(parts)})


def _write_samples(node: h5py.Group, contents: JournalContents, totals: NodeTotals) -> None:
    tables = {
        stream: _Table(node.create_group(name), contents.rows(stream))
        for stream, name in ((HOST, "host"), (GPU, "gpu"))
        if contents.rows(stream)
    }
    for stream, block in contents.blocks():
        columns = contents.feed(totals, stream, block)
        tables[stream].append({hdf5.MONOTONIC: block[:, 0], hdf5.WALLCLOCK: block[:, 1]} | columns)
    if GPU in tables:
        _describe_gpus(tables[GPU], contents.latest["gpu"], contents.sources)


def _describe_gpus(
    table: _Table, declared: Mapping[str, Any], sources: Mapping[str, list[str]]
) -> None:
    devices = declared["devices"]
    instances = [-1 if d["mig_instance"] is None else d["mig_instance"] for d in devices]
    hdf5.set_attributes(
        table.group,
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
        if field.name in table.writers:
            source = ",".join(sources.get(field.name) or [declared["source"]])
            hdf5.set_attributes(table.writers[field.name].dataset, {"source": source})


class _Table:
    """Datasets that share a time axis. One that was never measured is never made."""

    def __init__(self, group: h5py.Group, rows: int) -> None:
        self.group = group
        self.writers: dict[str, ChunkWriter] = {}
        self._rows, self._written = rows, 0

    def append(self, columns: Mapping[str, Array]) -> None:
        for name, values in columns.items():
            if np.isnan(values).all():
                continue
            if name not in self.writers:
                self.writers[name] = ChunkWriter(self._create(name, values.shape[1:]))
            self.writers[name].write(self._written, values)
        self._written += len(columns[hdf5.MONOTONIC])

    def _create(self, name: str, width: tuple[int, ...]) -> h5py.Dataset:
        unit = _UNITS.get(name) or name.rpartition("_")[2]
        dtype = np.float32 if unit in _SINGLE_PRECISION_UNITS else np.float64
        shuffle = name not in _WHOLE_PERCENTS
        dataset = hdf5.series(self.group, name, (self._rows, *width), dtype, shuffle)
        hdf5.set_attributes(dataset, {"units": unit})
        return dataset
