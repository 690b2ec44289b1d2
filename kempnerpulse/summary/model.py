"""The summary as it is stored. It holds facts; prices are applied when it is read."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import Literal, NotRequired, TypedDict

from kempnerpulse.core.job import Job
from kempnerpulse.core.metrics.model import Kind, Place, Scope
from kempnerpulse.core.metrics.processes import Program
from kempnerpulse.sampler.cost import SamplerCost

from .gpu_model import Activity, Basis, GpuSummary, fill_gpu_defaults
from .health_rules import judge_old_health

VERSION = 1
NO_PHASE, OTHER_PHASES = "(none)", "(others)"
HOUR_SECONDS = 3600

Trend = list[float | None]  # Means over equal parts of the sampled span.

# What energy is made of: joules where there was a meter, and the use to model where not.
Quantity = Literal["gpu_joules", "cpu_joules", "memory_joules", "unmetered_cpu_seconds"]
QUANTITIES: tuple[Quantity, ...] = Quantity.__args__  # type: ignore[attr-defined]

# The quantities that a meter gives, each with the name of what the meter missed of a run.
Metered = Literal["gpu_joules", "cpu_joules", "memory_joules"]
Unsampled = Literal["unsampled_gpu_joules", "unsampled_cpu_joules", "unsampled_memory_joules"]
UNSAMPLED: dict[Metered, Unsampled] = {
    "gpu_joules": "unsampled_gpu_joules",
    "cpu_joules": "unsampled_cpu_joules",
    "memory_joules": "unsampled_memory_joules",
}


class MeterReading(TypedDict):
    """The job's mean power on one energy meter, and the time that the meter covers."""

    watts: float
    seconds: float


class NodeMeter(TypedDict):
    """What a meter of the whole node read during a run. The powers are means."""

    watts: float
    parts_watts: float  # Of the node's CPUs, memory and GPUs, as far as they have meters.
    seconds: float  # The time that it covers.
    whole_node: bool  # False for Grace's modules, which lack the fans, network and supplies.
    rest_watts: float | None  # The job's share of the difference. None if that is not used:
    #   below_parts  The meter read less than the parts inside it.
    #   other_gpus   It holds GPUs whose power is unknown, such as those of other jobs.
    #   gaps         It or one of the parts missed some of the run.
    unused_because: Literal["below_parts", "other_gpus", "gaps"] | None


class Hourly(TypedDict):
    """Amounts for each clock hour from the first. An absent quantity was not measured."""

    first_hour_unix_seconds: int
    amounts: dict[Quantity, list[float]]


class Gap(TypedDict):
    """The time lost from one source for one cause."""

    source: str
    cause: str
    seconds: float


class Unseen(TypedDict):
    """What the samples missed of a step or a phase."""

    cut: bool  # Its start or its end fell in a time without a sampler.
    unmetered_seconds: dict[Metered, float]  # By the worst meter of each kind.


class Stretch(TypedDict):
    """A step or a phase, with what the whole job used on its nodes meanwhile."""

    name: str
    start_unix_seconds: float
    seconds: float
    nodes: int
    node_seconds: float
    core_seconds: float | None
    cpu_seconds: float | None
    gpu_seconds: float | None
    gpu_busy_seconds: float | None
    gpu_joules: float | None
    cpu_joules: float | None
    memory_joules: float | None
    unmetered_cpu_seconds: float | None
    tokens: float | None
    steps: float | None
    # Never in a part: the first release adds up every key of its nodes' stretches as it merges.
    unseen: NotRequired[Unseen]


class Stats(TypedDict):
    """What became of one declared metric, with its description. None: its kind has no such figure.

    Of several nodes, the total and the covered seconds are sums; the rest are those of one node.
    """

    label: str
    unit: str
    kind: Kind
    scope: Scope
    show: list[Place]
    total: float | None  # How far a counter rose.
    mean: float | None  # Over time. A counter's is its rate, in its unit a second.
    peak: float | None  # A counter's is its highest rate over about ten seconds.
    last: float | None  # Of a state, where all nodes agree.
    covered_seconds: float  # The time that these figures rest on.
    coverage_fraction: float  # The same, as a share of the run.


class CoreUse(TypedDict):
    """How busy each of the job's CPUs was on one node."""

    cpus: list[int]
    busy_fractions: list[float]  # In the same order.
    scope: Scope  # "node" if they count whatever ran on those CPUs.
    covered_seconds: float


class Progress(TypedDict):
    """When the step counter that the job annotates rose. A rise is seen at most once a tick."""

    last_step: int
    rises: int
    last_rise_unix_seconds: float
    quiet_seconds: float  # From then until the last sample.
    seconds_per_step: float | None  # The median.
    usual_pause_seconds: float | None  # The median time between two rises.
    longest_pause_seconds: float | None


class NodeSummary(TypedDict):
    """The figures of one node. None is unknown."""

    name: str
    complete: bool  # The counters were read after the last step had ended.
    opted_out: bool
    held_seconds: float  # From prolog to epilog, on this node's clock.
    sampled_seconds: float
    cpus: int | None
    cpuset: list[int]
    node_share: float | None
    cpu_seconds: float | None
    cpu_counted_seconds: float  # From the job's start to the last reading of the counter.
    peak_cores: float | None
    activity: Activity | None
    memory_peak_bytes: int | None
    memory_kernel_peak_bytes: int | None
    memory_cache_bytes: int | None
    memory_limit_bytes: int | None
    oom_kills: int | None
    rapl_basis: Basis | None
    memory_metered: bool
    meters: dict[Metered, MeterReading]  # Of RAPL. It is empty in files of the first release.
    gpus_allocated: int
    gpus: list[GpuSummary]
    gpu_executables: list[str]
    gaps: list[Gap]
    damaged_journal_bytes: int
    sampler: SamplerCost | None
    trends: dict[str, Trend]
    trends_from_seconds: float  # When the trends begin and end, counted from the prolog.
    trends_until_seconds: float
    metrics: dict[str, Stats]  # By name. CPU, memory and energy have keys of their own, above.
    programs: list[Program]
    program_count: int  # Only the most telling are kept.
    cores: CoreUse | None
    progress: Progress | None
    node_meter: NodeMeter | None


class Part(TypedDict):
    """What one node adds to a summary."""

    node: NodeSummary
    hourly: Hourly
    step_count: int
    steps: list[Stretch]
    phases: list[Stretch]
    # By name. The first release lacks them.
    unseen_of_steps: NotRequired[dict[str, Unseen]]
    unseen_of_phases: NotRequired[dict[str, Unseen]]


class Summary(TypedDict):
    """All that reports and the ledger need of a run. It lies at the head of the job file."""

    format_version: int
    job: Job
    nodes: list[NodeSummary]
    hourly: Hourly
    step_count: int  # On the node that had most. Only the longest are kept.
    steps: list[Stretch]
    phases: list[Stretch]


def fill_defaults(node: NodeSummary) -> None:
    """Give a stored node's summary the keys that were added since it was written."""
    node.setdefault("metrics", {})
    judge_old_health(node)
    node.setdefault("meters", {})
    node.setdefault("programs", [])
    node.setdefault("program_count", 0)
    node.setdefault("cores", None)
    node.setdefault("progress", None)
    node.setdefault("node_meter", None)
    for gpu in node["gpus"]:
        fill_gpu_defaults(gpu)
    node.setdefault("trends_from_seconds", 0.0)
    node.setdefault("trends_until_seconds", _last_sampled_seconds(node))


def _last_sampled_seconds(node: NodeSummary) -> float:
    """When a node of the first release was last sampled, if its samples began with the run."""
    if node["cpu_seconds"] is None and any(None in points for points in node["trends"].values()):
        return node["held_seconds"]  # Without a counter, nothing says how long the gaps were.
    known_seconds = [node["sampled_seconds"], node["cpu_counted_seconds"]]
    for gpu in node["gpus"]:
        known_seconds += gpu["sampled_seconds"], gpu["metered_seconds"]
    return max(known_seconds)
