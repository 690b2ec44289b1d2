"""What each node says of itself, so that the whole cluster can be seen without reading every job.

now/CLUSTER/NODE.jobs.json    its running jobs, from its publisher
now/CLUSTER/NODE.spool.json   what waits in its spool, from its sealer

On a private site only admins can read them. Users find their own jobs in their live files.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every command.
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict, cast
from urllib.parse import unquote

from kempnerpulse.core.version import __version__
from kempnerpulse.summary.recent_model import Recent

from .atomic import make_directory
from .paths import Store, safe_name

VERSION = 1
_Kind = Literal["jobs", "spool"]


class SickGpu(TypedDict):
    """A GPU of a running job that has shown a fault."""

    uuid: str
    model: str
    status: str


class RunNow(TypedDict):
    """A running job on one node."""

    raw_id: str
    restart_count: int
    uid: int | None
    start_unix_seconds: float
    cpus: int | None
    fresh_seconds: float  # Samples older than this are stale: an update has been missed.
    recent: Recent
    cpu_watts: float | None  # The job's recent share of the meters, where the node has them.
    memory_watts: float | None
    finding: str | None  # The main one of the whole job. Only its first node has it.
    sick_gpus: list[SickGpu]
    simulated: bool


class _NodeFile(TypedDict):
    format_version: int
    release: str
    written_unix_seconds: float


class NodeJobs(_NodeFile):
    """The jobs that run on a node."""

    runs: list[RunNow]


class NodeSpool(_NodeFile):
    """The ended runs that a node's sealer could not deliver."""

    kept_runs: int
    cause: str | None  # Of the first of them.


def write_jobs(store: Store, cluster: str, node: str, runs: list[RunNow], private: bool) -> None:
    """Replace the file of a node's running jobs."""
    _write(_path(store, cluster, node, "jobs"), NodeJobs(**_head(), runs=runs), private)


def write_spool(store: Store, cluster: str, node: str, causes: list[str], private: bool) -> None:
    """Replace the file of a node's spool. `causes` has one for each run that stays there."""
    state = NodeSpool(**_head(), kept_runs=len(causes), cause=causes[0] if causes else None)
    _write(_path(store, cluster, node, "spool"), state, private)


def read_jobs(store: Store, cluster: str, node: str) -> NodeJobs | None:
    """A node's running jobs, or None if it has written none that can be read."""
    return cast(NodeJobs | None, _read(_path(store, cluster, node, "jobs")))


def read_spool(store: Store, cluster: str, node: str) -> NodeSpool | None:
    """The state of a node's spool, or None if it has written none that can be read."""
    return cast(NodeSpool | None, _read(_path(store, cluster, node, "spool")))


def known_nodes(store: Store) -> Iterator[tuple[str, str]]:
    """The cluster and the name of each node that has written a file."""
    with suppress(FileNotFoundError):
        for cluster in sorted(os.listdir(store.now)):
            files = (name for name in os.listdir(store.now / cluster) if name.endswith(".json"))
            for node in sorted({name.rsplit(".", 2)[0] for name in files}):
                yield unquote(cluster), unquote(node)


def _head() -> _NodeFile:
    return {"format_version": VERSION, "release": __version__, "written_unix_seconds": time.time()}


def _path(store: Store, cluster: str, node: str, kind: _Kind) -> str:
    return f"{store.now}/{safe_name(cluster)}/{safe_name(node)}.{kind}.json"


def _write(name: str, contents: _NodeFile, private: bool) -> None:
    """It is not synced to disk: a file that a crash cuts short reads as none, until the next."""
    path = Path(name)
    make_directory(path.parent.parent, private)
    path.parent.mkdir(exist_ok=True)
    temporary = path.with_suffix(".tmp")
    temporary.write_text(json.dumps(contents, separators=(",", ":")))
    temporary.rename(path)


def _read(path: str) -> _NodeFile | None:
    try:
        with open(path, "rb") as file:
            contents: _NodeFile = json.loads(file.read())
    except (OSError, ValueError):
        return None
    return contents if contents["format_version"] <= VERSION else None
