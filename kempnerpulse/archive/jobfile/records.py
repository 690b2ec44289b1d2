"""A node's stored GPU samples, as canonical records."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, cast

import h5py

from kempnerpulse.core.metrics.catalogue import GPU_PROCESSES, GPU_STREAM
from kempnerpulse.core.metrics.gpu import (
    FIELDS,
    FRESHNESS,
    PROCESS,
    SHARE,
    STORED_FIELDS,
    WINDOW,
    typed,
)
from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.record import CanonicalRecord
from kempnerpulse.core.record_terms import AggregationMode, Provenance
from kempnerpulse.sampler.events import Annotation

from . import hdf5, read

_EXTRA_FIELDS = STORED_FIELDS[len(FIELDS) :]
# What a file holds of a reading beyond its canonical record.
EXTRA_COLUMNS = ("model", "board_share", SHARE, *(f.name for f in _EXTRA_FIELDS), "simulated")

_Keywords = dict[str, Any]  # Arguments of CanonicalRecord, whose names come from the file.


class GpuProcessRow(TypedDict):
    """One process on one of the job's GPUs. `gpu` is a column of the GPUs' arrays."""

    gpu: int
    pid: int
    executable: str | None
    step: str | None
    mpi_rank: int | None
    peak_mebibytes: float | None
    start: float
    end: float | None


def gpu_processes(node: h5py.Group) -> list[GpuProcessRow]:
    """The node's GPU processes, with their whole numbers as integers."""
    rows = _with_integers(read.table(node, GPU_PROCESSES.name), "gpu", "pid", "mpi_rank")
    return cast(list[GpuProcessRow], rows)


def counted_annotations(node: h5py.Group) -> list[Annotation]:
    """The node's annotations, with their counts as integers."""
    rows = _with_integers(read.annotation_rows(node), "step", "iteration", "tokens", "steps")
    return cast(list[Annotation], rows)


def node_records(node: h5py.Group) -> Iterator[tuple[CanonicalRecord, Row]]:
    """Each GPU reading by time and then by GPU, with its `EXTRA_COLUMNS`."""
    if GPU_STREAM.name not in node:
        return
    gpus = hdf5.attributes(node[GPU_STREAM.name])
    entities = _entities(node)
    processes: defaultdict[float, list[GpuProcessRow]] = defaultdict(list)
    for process in gpu_processes(node):
        processes[process["pid"]].append(process)
    said = counted_annotations(node)
    for monotonic, wallclock, column, values in _readings(node):
        window = int(values[WINDOW])
        readings: _Keywords = {f.name: typed(f, values[f.name]) for f in FIELDS if f.name in values}
        record = CanonicalRecord(
            record_timestamp_monotonic_seconds=monotonic,
            record_timestamp_wallclock_unix_seconds=wallclock,
            record_aggregation_mode=AggregationMode.for_window(window),
            record_window_microseconds=window,
            record_freshness_microseconds=int(values[FRESHNESS]),
            **entities[column],
            **_annotation_at(monotonic, said),
            **_process_at(monotonic, processes.get(values.get(PROCESS, math.nan), ())),
            **readings,
        )
        extras = (
            gpus["model"][column],
            gpus["board_share"][column],
            values[SHARE],
            *(typed(field, values.get(field.name, math.nan)) for field in _EXTRA_FIELDS),
            bool(gpus["simulated"]),
        )
        yield record, dict(zip(EXTRA_COLUMNS, extras, strict=True))


def _with_integers(rows: Sequence[Row], *keys: str) -> list[Row]:
    return [
        {
            key: int(value) if key in keys and isinstance(value, float) else value
            for key, value in row.items()
        }
        for row in rows
    ]


def _entities(node: h5py.Group) -> list[_Keywords]:
    """For each GPU, the fields that are the same in all its records."""
    attributes = hdf5.attributes(node.file) | hdf5.attributes(node)
    constant = {name: value for name, value in attributes.items() if name.startswith("record_")}
    constant["record_provenance"] = Provenance(constant["record_provenance"])
    gpus = hdf5.attributes(node[GPU_STREAM.name])
    identities = (
        gpus[f"entity_{name}"] for name in ("gpu_index", "gpu_uuid", "mig_instance_index")
    )
    return [
        constant
        | {
            "entity_gpu_index": index,
            "entity_gpu_uuid": uuid,
            "entity_mig_instance_index": None if instance < 0 else instance,
        }
        for index, uuid, instance in zip(*identities, strict=True)
    ]


def _readings(node: h5py.Group) -> Iterator[tuple[float, float, int, dict[str, float]]]:
    """The two times, the GPU's column and its values, wherever anything was read."""
    for block in read.blocks(node, read.streams(node)[GPU_STREAM.name]):
        measured = [field.name for field in STORED_FIELDS if field.name in block.columns]
        times = zip(block.monotonic.tolist(), block.wallclock.tolist(), strict=True)
        for row, (monotonic, wallclock) in enumerate(times):
            tick = {name: values[row].tolist() for name, values in block.columns.items()}
            for column in range(block.entities or 0):
                cell = {name: values[column] for name, values in tick.items()}
                if not all(math.isnan(cell[name]) for name in measured):
                    yield monotonic, wallclock, column, cell


def _annotation_at(monotonic: float, said: Sequence[Annotation]) -> _Keywords:
    earlier = bisect_right(said, monotonic, key=lambda state: state["at"])
    if not earlier:
        return {}
    state = said[earlier - 1]
    return {
        "record_user_annotation_phase_label": state["phase"],
        "record_user_annotation_step_count": state["step"],
        "record_user_annotation_iteration_index": state["iteration"],
        "record_user_annotation_token_count": state["tokens"],
        "record_user_annotation_request_id": state["request_id"],
    }


def _process_at(monotonic: float, same_pid: Sequence[GpuProcessRow]) -> _Keywords:
    """The fields of the process that had a pid at that time, since pids are reused."""
    if not same_pid:
        return {}
    living = (p for p in same_pid if p["end"] is None or monotonic <= p["end"])
    process = next(living, same_pid[-1])
    return {
        "entity_process_id": process["pid"],
        "entity_process_command_line_truncated": process["executable"],
        "record_slurm_step_id": process["step"],
        "record_mpi_rank": process["mpi_rank"],
    }
