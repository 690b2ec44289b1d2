"""Reading job files from Python."""

from __future__ import annotations

import math
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from kempnerpulse.archive.jobfile import hdf5
from kempnerpulse.archive.jobfile.header import damaged, read_summary
from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import require_one_member
from kempnerpulse.core.metrics.gpu import FIELDS, FRESHNESS, PROCESS, SHARE, STORED_FIELDS, WINDOW
from kempnerpulse.core.record import CanonicalRecord
from kempnerpulse.core.record_terms import AggregationMode, Provenance
from kempnerpulse.sources.gpu.nvidia.dcgm_names import typed
from kempnerpulse.summary.series import Array

from .build import build_report
from .lookup import find_runs
from .model import Report

_EXTRA_FIELDS = STORED_FIELDS[len(FIELDS) :]
EXTRA_COLUMNS = ("model", "board_share", SHARE, *(f.name for f in _EXTRA_FIELDS), "simulated")
_ANNOTATED = {
    "phase": "record_user_annotation_phase_label",
    "step": "record_user_annotation_step_count",
    "iteration": "record_user_annotation_iteration_index",
    "tokens": "record_user_annotation_token_count",
    "request_id": "record_user_annotation_request_id",
}


class JobFile:
    """One run of one job. Close it, or use it in a `with` statement."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._summary = read_summary(path)
        self._settings: Settings | None = None
        with self._reading():
            self._file = hdf5.read(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    @property
    def nodes(self) -> list[str]:
        """The nodes that reported, in Slurm's order."""
        return [node["name"] for node in self._summary["nodes"]]

    def report(self) -> Report:
        """What `kpulse report --format json` prints for this run."""
        return build_report(
            self._summary, self._settings or load_settings(), file=self.path.resolve()
        )

    def gpu_arrays(self, node: str) -> dict[str, Array]:
        """The two time axes, and a (time × GPU) array for each field that was measured."""
        return self._arrays(node, "gpu")

    def host_arrays(self, node: str) -> dict[str, Array]:
        """The two time axes, and an array for each host counter that was measured."""
        return self._arrays(node, "host")

    def steps(self, node: str) -> list[dict[str, Any]]:
        """Each step's name, with its start and end on the node's monotonic clock."""
        with self._reading():
            return hdf5.read_table(self._node(node), "steps")

    def processes(self, node: str) -> list[dict[str, Any]]:
        """The job's GPU processes. `gpu` is a column of the GPU arrays."""
        with self._reading():
            rows = hdf5.read_table(self._node(node), "processes")
        return _with_integers(rows, "gpu", "pid", "mpi_rank")

    def annotations(self, node: str) -> list[dict[str, Any]]:
        """What the job said of itself: the whole state after each change, at monotonic times."""
        with self._reading():
            rows = hdf5.read_table(self._node(node), "annotations")
        return _with_integers(rows, "step", "iteration", "tokens", "steps")

    def records(self) -> Iterator[CanonicalRecord]:
        """Every GPU reading, by node, then time, then GPU. Memory does not grow with the file."""
        return (record for record, _ in self._records_with_extras())

    def _records_with_extras(self) -> Iterator[tuple[CanonicalRecord, dict[str, Any]]]:
        for node in self.nodes:
            with self._reading():
                if "gpu" in self._node(node):
                    yield from self._node_records(node)

    def _node(self, name: str) -> Any:
        if name not in self.nodes:
            raise KpulseError(f"{self.path} has no node {name!r}; it has {', '.join(self.nodes)}.")
        return self._file["nodes"][name]

    def _arrays(self, node: str, kind: str) -> dict[str, Array]:
        with self._reading():
            return {name: data[...] for name, data in self._node(node).get(kind, {}).items()}

    def _node_records(self, node: str) -> Iterator[tuple[CanonicalRecord, dict[str, Any]]]:
        group = self._node(node)["gpu"]
        attributes = hdf5.attributes(self._file) | hdf5.attributes(group.parent)
        constant = {name: value for name, value in attributes.items() if name.startswith("record_")}
        constant["record_provenance"] = Provenance(constant["record_provenance"])
        gpus = hdf5.attributes(group)
        entities: list[dict[str, Any]] = [
            constant
            | {
                "entity_gpu_index": index,
                "entity_gpu_uuid": gpus["entity_gpu_uuid"][at],
                "entity_mig_instance_index": None if instance < 0 else instance,
            }
            for at, (index, instance) in enumerate(
                zip(gpus["entity_gpu_index"], gpus["entity_mig_instance_index"], strict=True)
            )
        ]
        processes = defaultdict(list)
        for process in self.processes(node):
            processes[process["pid"]].append(process)
        annotations = self.annotations(node)
        for times, column, values in _readings(group, len(entities)):
            window = int(values[WINDOW])
            said = bisect_right(annotations, times[hdf5.MONOTONIC], key=lambda state: state["at"])
            record = CanonicalRecord(
                **entities[column],
                **times,
                record_aggregation_mode=AggregationMode.for_window(window),
                record_window_microseconds=window,
                record_freshness_microseconds=int(values[FRESHNESS]),
                **{field: annotations[said - 1][key] for key, field in _ANNOTATED.items() if said},
                **_process_fields(processes.get(values.get(PROCESS)), times[hdf5.MONOTONIC]),
                **{f.name: typed(f, values[f.name]) for f in FIELDS if f.name in values},  # type: ignore[arg-type]
            )
            extras = (
                gpus["model"][column],
                gpus["board_share"][column],
                values[SHARE],
                *(typed(field, values.get(field.name, math.nan)) for field in _EXTRA_FIELDS),
                bool(gpus["simulated"]),
            )
            yield record, dict(zip(EXTRA_COLUMNS, extras, strict=True))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            raise damaged(self.path, error) from error


def _with_integers(rows: list[dict[str, Any]], *keys: str) -> list[dict[str, Any]]:
    return [row | {key: int(row[key]) for key in keys if row[key] is not None} for row in rows]


def _readings(group: Any, gpus: int) -> Iterator[tuple[dict[str, Any], int, dict[str, float]]]:
    """Each cell of the time × GPU grid in which anything was read."""
    datasets = dict(group.items())
    clocks = {name: datasets.pop(name) for name in (hdf5.MONOTONIC, hdf5.WALLCLOCK)}
    measured = [field.name for field in STORED_FIELDS if field.name in datasets]
    for first in range(0, len(clocks[hdf5.MONOTONIC]), hdf5.BLOCK_ROWS):
        rows = slice(first, first + hdf5.BLOCK_ROWS)
        times = {name: clock[rows].tolist() for name, clock in clocks.items()}
        block = {name: data[rows] for name, data in datasets.items()}
        for row in range(len(times[hdf5.MONOTONIC])):
            tick = {name: values[row].tolist() for name, values in block.items()}
            for column in range(gpus):
                cell = {name: values[column] for name, values in tick.items()}
                if not all(math.isnan(cell[name]) for name in measured):
                    yield {name: clock[row] for name, clock in times.items()}, column, cell


def _process_fields(candidates: list[dict[str, Any]] | None, at: float) -> dict[str, Any]:
    if not candidates:
        return {}
    # Pids are reused.
    process = next((p for p in candidates if p["end"] is None or at <= p["end"]), candidates[-1])
    return {
        "entity_process_id": process["pid"],
        "entity_process_command_line_truncated": process["executable"],
        "record_slurm_step_id": process["step"],
        "record_mpi_rank": process["mpi_rank"],
    }


def open_job(
    job: str | int | os.PathLike[str], *, store: str | None = None, config: str | None = None
) -> JobFile:
    """Open a job file by its path, or the latest run of a job id."""
    settings = load_settings(config, store and os.fspath(store))
    name = os.path.abspath(job) if isinstance(job, os.PathLike) else str(job)
    runs = find_runs(name, settings)
    require_one_member(name, (summary["job"]["id"] for _, summary in runs))
    opened = JobFile(runs[-1][0])
    opened._settings = settings
    return opened
