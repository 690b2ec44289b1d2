"""What a host collector is. docs/architecture.md shows how to add one.

Each is a file of this directory, named in `registry.py`, with one function:

    def open_collector(job: JobScope, roots: Roots) -> Collector | None

None means that this node has nothing to read. The job's cgroup may not exist yet at that moment.
A collector that raises loses only its own reading, and the report names its file. `read` runs in
the sampler's main thread, so it must not block, and may use only the standard library.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from kempnerpulse.core.metrics.model import Metric, Row, Stream, Table


class Roots(NamedTuple):
    """Where a collector finds things. Tests put trees of files in the place of /proc and /sys."""

    proc: str = "/proc"
    sys: str = "/sys"
    spool: str | None = None  # A directory that the node's samplers share. None outside the hooks.
    node_meter: bool = False  # Whether to look for a meter of the whole node.
    ipmi: str | None = None  # The program that asks IPMI, if the site wants that.


class PartialReading(Exception):
    """Raised by a `Collector` that could read only some metrics. Those are kept beside the gap."""

    def __init__(self, cause: str, values: Sequence[float]) -> None:
        super().__init__(cause)
        self.values = values


class Wrapping(NamedTuple):
    """How a total that a collector counts from zero relates to the kernel's counter, which wraps.

    With it, a sampler that is started again carries the total on over the time without one.
    """

    metric: str
    origin: float  # The kernel's counter when the total was zero.
    period: float | None  # At which it wraps, if that is known.
    most_per_second: float  # It never rises faster.


class _Source(Protocol):
    @property
    def slow(self) -> bool:
        """True to be read only every 10 to 30 s, and when a step or phase starts or ends."""

    def close(self) -> None:
        """Let go of whatever it holds open."""


class Collector(_Source, Protocol):
    """Gives one value of each metric at a time. They become columns of the host's stream.

    One that counts totals from zero may have an attribute `wrapping`, with a `Wrapping` for each.
    """

    @property
    def metrics(self) -> tuple[Metric, ...]: ...

    def read(self) -> Sequence[float]:
        """The values now, in the order of `metrics`. NaN is "not measured"."""


@runtime_checkable
class StreamCollector(_Source, Protocol):
    """Gives its metrics for each of several entities, such as cores, in a stream of its own."""

    @property
    def stream(self) -> Stream: ...

    @property
    def entities(self) -> Sequence[str]:
        """Their names: none until they are known, and then the same for the whole run."""

    def read(self) -> Sequence[float]:
        """The stream's metrics for the first entity, then for the second, and so on."""


@runtime_checkable
class TableCollector(_Source, Protocol):
    """Gives rows that come at no fixed times, such as one for each process."""

    @property
    def table(self) -> Table: ...

    def read(self) -> Sequence[Row]:
        """The rows that are new or have changed since the last call."""


class Survey(Protocol):
    """Reads what may block or take long. It runs in a thread, and has a stream of its own.

    Its file has a function `open_survey`, which takes what `open_collector` does.
    """

    stream: Stream
    entity: str  # The name of the stream's one column.
    from_zero: bool  # Its counters began with the job, so all of their first reading counts.
    table: Table | None

    def carry_on(self, values: Mapping[str, float], rows: Sequence[Row]) -> None:
        """Go on from the last values and the rows of a sampler that died."""

    def read(self) -> Sequence[float]:
        """The values now, in the order of the stream's metrics."""

    def rows(self, last: bool) -> Sequence[Row]:
        """The table's rows that are due to be written. It must not block."""


AnyCollector = Collector | StreamCollector | TableCollector
