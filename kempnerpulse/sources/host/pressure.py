"""Pressure stall information: how long tasks waited for a CPU, for I/O and for memory.

Each figure is the time in which at least one task was waiting. Cgroup v2 keeps them for the job.
Under v1, and for a command without a cgroup of its own, the kernel has only the whole node's.
"""

from __future__ import annotations

import errno
import math
from collections.abc import Callable, Sequence
from functools import partial

from kempnerpulse.core.metrics.model import Metric, Place

from .collector import Collector, Roots
from .scope import JobScope

_LABELS = {"cpu": "Waiting for a CPU", "io": "Waiting for I/O", "memory": "Waiting for memory"}
# The terminal has the job's waiting in a section of its own.
_PLACES: tuple[Place, ...] = ("detail", "plot", "ledger")
JOB_METRICS = tuple(
    Metric(f"{resource}_stall_seconds", "seconds", "counter", label, show=_PLACES)
    for resource, label in _LABELS.items()
)
_NODE_METRICS = tuple(m._replace(name=f"node_{m.name}", scope="node") for m in JOB_METRICS)

Reader = Callable[[], bytes | None]  # Gives the text of one resource's file, if there is one.


class Pressure:
    """Reads the three files of the job's cgroup, or of the node."""

    slow = True  # Running totals lose nothing by waiting.

    def __init__(self, metrics: tuple[Metric, ...], readers: Sequence[Reader]) -> None:
        self.metrics = metrics
        self._readers = readers

    def read(self) -> Sequence[float]:
        return [_stalled_seconds(reader) for reader in self._readers]

    def close(self) -> None:
        """Nothing is held open."""


def _stalled_seconds(reader: Reader) -> float:
    """The total of the first line: `some avg10=0.00 avg60=0.00 avg300=0.00 total=MICROSECONDS`."""
    try:
        text = reader()
    except OSError as error:
        # The kernel was built without the feature, or booted with it off. That is no fault.
        if error.errno in (errno.ENOENT, errno.EOPNOTSUPP):
            return math.nan
        raise
    if not text:
        return math.nan
    return int(text.partition(b"\n")[0].partition(b"total=")[2]) / 1e6


def _text_of(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(256)


def open_collector(job: JobScope, roots: Roots) -> Collector | None:
    if job.cgroup_version == 2:
        return Pressure(JOB_METRICS, [partial(job.counter, f"{r}.pressure") for r in _LABELS])
    node = Pressure(
        _NODE_METRICS, [partial(_text_of, f"{roots.proc}/pressure/{r}") for r in _LABELS]
    )
    return None if all(map(math.isnan, node.read())) else node
