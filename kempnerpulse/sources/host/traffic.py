"""The survey of the node's networks and network file systems. Other jobs have a part in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from kempnerpulse.core.metrics.model import Metric, Row, Stream, Table

from . import fabrics, file_systems
from .collector import Roots, Survey
from .scope import JobScope

_Reader = Callable[[Roots], Sequence[float]]


def _counter(name: str, unit: str, label: str) -> Metric:
    return Metric(f"node_{name}", unit, "counter", label, "node", ("detail", "plot"))


def _of_network(name: str, label: str) -> tuple[Metric, ...]:
    return (
        _counter(f"{name}_received_bytes", "bytes", f"{label} in"),
        _counter(f"{name}_sent_bytes", "bytes", f"{label} out"),
    )


def _of_file_system(name: str, label: str) -> tuple[Metric, ...]:
    return (
        _counter(f"{name}_read_bytes", "bytes", f"{label} read"),
        _counter(f"{name}_write_bytes", "bytes", f"{label} written"),
        _counter(f"{name}_metadata_operations", "count", f"{label} metadata operations"),
    )


_SOURCES: dict[_Reader, tuple[Metric, ...]] = {
    fabrics.infiniband: _of_network("infiniband", "InfiniBand"),
    fabrics.slingshot: _of_network("slingshot", "Slingshot, at least,"),
    fabrics.ethernet: _of_network("ethernet", "Ethernet"),
    file_systems.lustre: _of_file_system("lustre", "Lustre"),
    file_systems.nfs: _of_file_system("nfs", "NFS"),
}


class Traffic:
    """Reads the kernel's running totals. Some ask a card's firmware, and so may block."""

    entity = "node"
    from_zero = False
    stream = Stream(18, "traffic", tuple(one for some in _SOURCES.values() for one in some))
    table: Table | None = None

    def __init__(self, roots: Roots) -> None:
        self._roots = roots

    def carry_on(self, values: Mapping[str, float], rows: Sequence[Row]) -> None:
        """The kernel has gone on counting."""

    def read(self) -> Sequence[float]:
        values: list[float] = []
        for reader, metrics in _SOURCES.items():
            values += reader(self._roots) or [math.nan] * len(metrics)
        return values

    def rows(self, last: bool) -> Sequence[Row]:
        return ()


def open_survey(job: JobScope, roots: Roots) -> Survey:
    return Traffic(roots)
