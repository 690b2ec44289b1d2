"""Reading job files from Python."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Self, get_args

import h5py

from kempnerpulse.archive.jobfile import hdf5, read
from kempnerpulse.archive.jobfile.columns import Columns, TableName, joined, node_columns
from kempnerpulse.archive.jobfile.header import damaged, read_summary
from kempnerpulse.archive.jobfile.records import (
    GpuProcessRow,
    counted_annotations,
    gpu_processes,
    node_records,
)
from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import require_one_member
from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.record import CanonicalRecord
from kempnerpulse.sampler.events import Annotation
from kempnerpulse.summary.phases import StepRow
from kempnerpulse.summary.series import Array

from .build import build_report
from .model import Report
from .profiled import find_profiled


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

    def columns(self, table: TableName = "gpu") -> Columns:
        """A table of all nodes, as `pandas.DataFrame` takes it: gpu, host, tasks or processes."""
        return joined(list(self._blocks(table)))

    def _blocks(self, table: TableName) -> Iterator[Columns]:
        if table not in get_args(TableName):
            raise KpulseError(f"There is no table {table!r}, but {', '.join(get_args(TableName))}.")
        start = self._summary["job"]["start_unix_seconds"]
        for node in self.nodes:
            with self._reading():
                yield from node_columns(self._node(node), node, table, start)

    def _repr_html_(self) -> str:
        """The report, as Jupyter shows it."""
        # This class is public under its present name, so it cannot move above the views.
        html: str = import_module("kempnerpulse.views.notebook").report_html(self.report())
        return html

    def steps(self, node: str) -> list[StepRow]:
        """Each step's name, with its start and end on the node's monotonic clock."""
        with self._reading():
            return read.step_rows(self._node(node))

    def processes(self, node: str) -> list[GpuProcessRow]:
        """The job's GPU processes. `gpu` is a column of the GPU arrays."""
        with self._reading():
            return gpu_processes(self._node(node))

    def annotations(self, node: str) -> list[Annotation]:
        """What the job said of itself: the whole state after each change, at monotonic times."""
        with self._reading():
            return counted_annotations(self._node(node))

    def records(self) -> Iterator[CanonicalRecord]:
        """Every GPU reading, by node, then time, then GPU. Memory does not grow with the file."""
        return (record for record, _ in self._records_with_extras())

    def _records_with_extras(self) -> Iterator[tuple[CanonicalRecord, Row]]:
        for node in self.nodes:
            with self._reading():
                yield from node_records(self._node(node))

    def _node(self, name: str) -> h5py.Group:
        if name not in self.nodes:
            raise KpulseError(f"{self.path} has no node {name!r}; it has {', '.join(self.nodes)}.")
        return self._file["nodes"][name]

    def _arrays(self, node: str, stream_name: str) -> dict[str, Array]:
        with self._reading():
            return read.arrays(self._node(node), stream_name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            raise damaged(self.path, error) from error


def open_job(
    job: str | int | os.PathLike[str],
    *,
    store: str | None = None,
    config: str | None = None,
    cluster: str | None = None,
) -> JobFile:
    """Open a job file by its path, or the latest run of a job id.

    Of several jobs with that id, it takes the caller's own, then this cluster's, then the latest.
    """
    settings = load_settings(config, store and os.fspath(store))
    name = os.path.abspath(job) if isinstance(job, os.PathLike) else str(job)
    runs = find_profiled(name, settings, cluster, lambda _: None)
    require_one_member(name, (summary["job"]["id"] for _, summary in runs))
    opened = JobFile(runs[-1][0])
    opened._settings = settings
    return opened
