"""The events of a journal: everything in it that is not a row of numbers.

These are the JSON objects as they are stored, so a key may be added but never changed. Times are
seconds on the node's monotonic clock. The sampler imports this file only for type checking.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from kempnerpulse.core.job import Job
from kempnerpulse.core.metrics.model import Kind, Place, Row, Scope
from kempnerpulse.core.setting_kinds import Weights

from .cost import SamplerCost


class MetricDescription(TypedDict):
    """A `Metric` as JSON."""

    name: str
    unit: str
    kind: Kind
    label: str
    scope: Scope
    show: Sequence[Place]
    slow: bool


class RunEvent(TypedDict):
    """The job and the node, as the prolog saw them."""

    kind: Literal["run"]
    job: Job
    node: str
    cpus: int | None
    gpus: int
    off: NotRequired[bool]  # The job asked not to be sampled.


class HostEvent(TypedDict):
    """How to read the host's rows, and the facts of the node. The latest holds for the run."""

    kind: Literal["host"]
    columns: Sequence[str]
    longest_gap_seconds: float
    metrics: NotRequired[Sequence[MetricDescription]]  # Of the columns that are not built in.
    node_cpus: NotRequired[int | None]
    clock_offset_microseconds: NotRequired[int | None]
    weights: NotRequired[Weights]
    idle_cpu_watts: NotRequired[float | None]
    idle_memory_watts: NotRequired[float | None]


class DeviceDescription(TypedDict):
    """One of the job's GPUs or MIG instances."""

    index: int
    uuid: str
    model: str
    board_uuid: str
    mig_instance: int | None
    board_share: float
    shared: bool
    simulated: bool
    vendor: NotRequired[str]  # Without it, the GPU is NVIDIA's.
    lost: NotRequired[bool]  # The GPUs are declared again when the driver loses one.
    rank: NotRequired[int]  # The journal's reader adds it, if all that ran there was of one rank.


class GpuEvent(TypedDict):
    """How to read the GPUs' rows, each of which has the columns of every device in turn."""

    kind: Literal["gpu"]
    columns: Sequence[str]
    devices: Sequence[DeviceDescription]
    source: str
    provenance: str


class StreamEvent(TypedDict):
    """How to read a further stream, whose rows have the metrics of every entity in turn."""

    kind: Literal["stream"]
    number: int
    name: str
    metrics: Sequence[MetricDescription]
    entities: Sequence[str]


class TableEvent(TypedDict):
    """A further table. Its rows come in `RowsEvent`s."""

    kind: Literal["table"]
    name: str
    columns: dict[str, Literal["text", "number"]]
    max_rows: int | None
    key: Sequence[str]


class RowsEvent(TypedDict):
    """New or changed rows of a further table."""

    kind: Literal["rows"]
    table: str
    rows: Sequence[Row]


class AllocationEvent(TypedDict):
    """The job's CPUs and memory limit, when first seen and after each change."""

    kind: Literal["allocation"]
    cpuset: list[int]
    memory_limit_bytes: int | None


class StepsEvent(TypedDict):
    """Steps that started or ended."""

    kind: Literal["steps"]
    at: float
    started: list[str]
    ended: list[str]


class Annotation(TypedDict):
    """All that the job has said of itself so far. `tokens` and `steps` are running totals."""

    at: float
    phase: str | None
    request_id: str | None
    step: int | None
    iteration: int | None
    tokens: int | None
    steps: int | None


class AnnotationEvent(Annotation):
    """The annotations after a change."""

    kind: Literal["annotation"]
    highest_step: NotRequired[int]  # From which the next sampler counts on.


class ProcessEvent(TypedDict):
    """A process on one of the job's GPUs. It is written when it appears, and again when it goes."""

    kind: Literal["process"]
    gpu: int
    pid: int
    executable: str | None
    step: str | None
    mpi_rank: int | None
    start: float
    end: float | None
    peak_mebibytes: float | None


class SuppliedEvent(TypedDict):
    """GPU fields that a source has given for the first time."""

    kind: Literal["supplied"]
    source: str
    fields: list[str]


class GapEvent(TypedDict):
    """A time in which one source could not be read."""

    kind: Literal["gap"]
    source: str
    cause: str
    start: float
    end: float


class ImpossibleEvent(TypedDict):
    """A source's impossible readings of one GPU field so far. The latest for the two holds."""

    kind: Literal["impossible"]
    source: str
    field: str
    count: int
    seconds: float  # The time that their ticks stand for.


class WrappingEvent(TypedDict):
    """A `Wrapping` as JSON. Only a later sampler of the run needs it."""

    kind: Literal["wrapping"]
    metric: str
    origin: float
    period: float | None
    most_per_second: float


class EnergyOffsetEvent(TypedDict):
    """What is added to a GPU's energy counter from now on, since it was reset.

    The rows already include it. Only a later sampler of the run needs it.
    """

    kind: Literal["energy_offset"]
    gpu: int
    joules: float


class SamplerEvent(SamplerCost):
    """The sampler's cost, written now and then, since a killed sampler has no last word."""

    kind: Literal["sampler"]


class EndEvent(TypedDict):
    """The sampler's last word. `complete`: it read the counters after the last step had ended."""

    kind: Literal["end"]
    complete: bool


Event = (
    RunEvent
    | HostEvent
    | GpuEvent
    | StreamEvent
    | TableEvent
    | RowsEvent
    | AllocationEvent
    | StepsEvent
    | AnnotationEvent
    | ProcessEvent
    | SuppliedEvent
    | GapEvent
    | ImpossibleEvent
    | WrappingEvent
    | EnergyOffsetEvent
    | SamplerEvent
    | EndEvent
)
