"""Nodes' parts, copied into one job file. A partial job file can itself serve as a part."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py

from kempnerpulse.archive.store.atomic import open_to_owner, replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.user_index import index_run
from kempnerpulse.core.job import Job
from kempnerpulse.core.record_terms import SCHEMA_VERSION
from kempnerpulse.core.version import __version__
from kempnerpulse.summary.joining import summarise
from kempnerpulse.summary.model import VERSION, NodeSummary, Part, fill_defaults

from . import hdf5, header
from .resummarise import measure, names_phases, phases_to_lend
from .write import note_parts


class Parts:
    """The parts of one run, read without their samples, and ready to be merged."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._nodes: dict[str, tuple[Path, Part]] = {}
        self._jobs: list[Job] = []
        for path in paths:
            with hdf5.read(path) as file:
                self._jobs.append(json.loads(file.attrs["job"]))
                for part in json.loads(file.attrs["parts"]):
                    fill_defaults(part["node"])
                    self._nodes.setdefault(part["node"]["name"], (path, part))

    @property
    def nodes(self) -> dict[str, NodeSummary]:
        return {name: part["node"] for name, (_, part) in self._nodes.items()}

    @property
    def step_names(self) -> set[str]:
        """The names of the steps that the parts kept."""
        return {step["name"] for _, part in self._nodes.values() for step in part["steps"]}

    @property
    def job(self) -> Job:
        """The run as its nodes saw it, from the first prolog to the last epilog."""
        job = self._jobs[0].copy()
        job["start_unix_seconds"] = start = min(j["start_unix_seconds"] for j in self._jobs)
        job["end_unix_seconds"] = end = max(j["end_unix_seconds"] for j in self._jobs)
        job["elapsed_seconds"] = end - start
        return job

    def publish(
        self, job: Job, store: Store, private: bool, tag: str = "", patterns: Sequence[str] = ()
    ) -> Path:
        """Write the job file into the store, and return its path. `patterns` are of tasks."""
        names = [name for name in job["nodes"] if name in self._nodes]
        if partial := len(names) < len(job["nodes"]):
            tag += f".partial{len(names)}"  # A new name, since a job file never changes.
        summary = summarise(job, self._with_phases(names))
        encoded, path = header.encode(summary), store.job_file(job, tag)
        if path.exists():
            path = store.job_file(job, f"{tag}.{os.urandom(4).hex()}")
        with replacing(path) as temporary:
            temporary.touch(0o640 if private else 0o644)
            with hdf5.create(temporary, header.size_for(encoded)) as file:
                hdf5.set_attributes(file, _attributes(job))
                hdf5.write_text(file, "summary", header.compact_json(summary))
                if partial:
                    note_parts(file, job, [self._nodes[name][1] for name in names])
                nodes = file.create_group("nodes")
                for group in self._groups(names):
                    nodes.copy(group, nodes)
            header.write(temporary, encoded)
            hdf5.verify(temporary)
            if private and job["uid"] is not None:
                open_to_owner(temporary, job["uid"])
            store.link(job, path)
        index_run(store, job, path, private, patterns)
        return path

    def _with_phases(self, names: Sequence[str]) -> list[Part]:
        """Each node's part, measured again where it needs the phases that another node named."""
        parts = [self._nodes[name][1] for name in names]
        if lent := phases_to_lend(self._groups(names)):
            for at, group in enumerate(self._groups(names)):
                if not names_phases(group):
                    again = measure(group, lent)
                    parts[at] = parts[at] | {
                        "phases": again["phases"],
                        "unseen_of_phases": again["unseen_of_phases"],
                    }
        return parts

    def _groups(self, names: Sequence[str]) -> Iterator[h5py.Group]:
        """The nodes' groups. Each stays open until the next is asked for."""
        for name in names:
            with hdf5.read(self._nodes[name][0]) as file:
                yield file["nodes"][name]


def _attributes(job: Job) -> dict[str, object]:
    return {
        "format": "kpulse-job",
        "format_version": VERSION,
        "kpulse_version": __version__,
        "record_schema_version": SCHEMA_VERSION,
        "record_slurm_job_id": job["raw_id"],
        "record_slurm_array_job_id": job["array_job_id"],
        "record_slurm_array_task_id": job["array_task_id"],
        "record_slurm_restart_count": job["restart_count"],
    }
