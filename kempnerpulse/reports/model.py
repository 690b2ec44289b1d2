"""The types of a report, which are also the keys of `kpulse report --format json`.

The keys are public and docs/reports.md defines them, so a change here may only add. Fractions run
from 0 to 1, and None means "not measured".
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import NotRequired, TypedDict

from kempnerpulse.ledger.pricing.energy_total import Hardware
from kempnerpulse.ledger.pricing.prices import Component
from kempnerpulse.sampler.cost import SamplerCost
from kempnerpulse.summary.gpu_model import Activity, Basis, GpuSummary
from kempnerpulse.summary.model import CoreUse, Gap, NodeMeter, Progress, Stats, Trend

from .cancellation import Cancellation
from .finding_model import Advice
from .host_model import Io, ProcessReport, Waiting
from .job_facts import JobFacts
from .stack_model import RecordedStacks
from .step_model import PhaseReport, StepReport


class Live(TypedDict):
    """What a report adds while its job is running."""

    age_seconds: float  # Of the latest samples.


class NodeGap(Gap):
    """A time without samples, with the node that it was on."""

    node: str


class Coverage(TypedDict):
    """How much of the run the samples cover."""

    fraction: float  # The lower of the next two, or 0 without samples.
    host_fraction: float | None
    gpu_fraction: float | None
    gaps: list[NodeGap]
    damaged_journal_bytes: int


class Cpu(Waiting):
    """The CPU time of all nodes."""

    seconds: float | None
    efficiency: float | None
    complete: bool  # False: `seconds` is a lower bound.
    implausible: bool  # Accounting's figure is over twice the allocation, and no total has it.


class Memory(Waiting):
    """The memory of all nodes."""

    peak_bytes: float | None
    estimated: bool  # The peak comes from accounting, and not from samples.
    limit_bytes: float | None
    efficiency: float | None
    kernel_peak_bytes: float | None  # An upper bound, since it includes page cache.
    cache_bytes: float | None
    oom_kills: float | None


class Time(TypedDict):
    """How much of its time limit the run used."""

    efficiency: float | None


class UtilizationWeights(TypedDict):
    """The weight of each activity in Real Utilization."""

    sm: float
    tensor: float
    dram: float
    engine: float


class GpuMeans(TypedDict):
    """Means over the GPUs that no other job shared."""

    sampled_seconds: float | None  # The GPU-seconds that `busy_fraction` rests on.
    busy_fraction: float | None
    # Without a profile, `busy_fraction` and all its GPUs' memory are Slurm's upper estimates.
    from_accounting: bool
    accounted_memory_bytes: int | None
    sm_fraction: float | None
    tensor_fraction: float | None
    dram_fraction: float | None
    real_utilization: float | None
    weights: UtilizationWeights
    workload_classes: dict[str, float]  # Shares of the sampled time, largest first.


class NodeReport(TypedDict):
    """One node's figures."""

    name: str
    cpus: int | None
    cpuset: list[int]
    cpu_seconds: float | None
    cpu_efficiency: float | None
    memory_peak_bytes: float | None
    memory_limit_bytes: float | None
    memory_cache_bytes: int | None
    memory_kernel_peak_bytes: int | None
    peak_cores: float | None
    activity: Activity | None
    gpu_executables: list[str]
    trends: dict[str, Trend]
    sampler: SamplerCost | None
    coverage_fraction: float
    metrics: dict[str, Stats]
    cores: CoreUse | None
    process_count: int  # How many rows it has in its file. `processes` has the most telling.
    complete: bool  # Its counters were read after the last step had ended.


class GpuReport(GpuSummary):
    """One GPU's figures."""

    node: str
    real_utilization: float | None


class ComponentEnergy(TypedDict):
    """The energy of one kind of hardware, before PUE."""

    joules: float | None
    basis: Basis | None  # The least certain of those that went into it.


class Energy(TypedDict):
    """The run's energy."""

    gpu: ComponentEnergy
    cpu: ComponentEnergy
    memory: ComponentEnergy
    base: ComponentEnergy
    pue: float | None
    total_joules: float | None  # With PUE.
    measured_fraction: float | None  # Of the total.
    # Of each kind's joules, those from a meter, and those that a meter missed and are modelled.
    # They have "base" only if a node's meter gave some of it.
    measured_joules: dict[Component, float]
    unsampled_joules: dict[Component, float]
    leaves_out: list[Hardware]  # Some or all of the energy of these is not in the total.
    slurm_joules: float | None  # What Slurm metered of its whole nodes. It is not in the total.
    node_meters: dict[str, NodeMeter]  # By node, where there is a meter of the whole node.


class Carbon(TypedDict):
    """The run's CO₂."""

    grams: float | None
    grams_per_kwh: float | None
    source: str  # Of the grid's intensity, in words.
    embodied_grams: float | None  # Not a part of `grams`.


class Cost(TypedDict):
    """The run's price at the site's rates."""

    total: float | None
    currency: str | None
    leaves_out: list[Hardware]  # What has unpriced hours, or lacks energy that has a price.
    unpriced_gpu_hours: float
    unpriced_core_hours: float
    unpriced_shard_hours: float
    mistake: str | None  # In the site's prices. Then no cost is known.


class AppliedFactors(TypedDict):
    """The `Factors` of the configuration that applied to this partition and GPU model."""

    pue: float | None
    watts_per_core: float | None
    watts_per_gib: float | None
    watts_per_gpu: float | None
    node_base_watts: float | None
    cores_per_node: float | None
    embodied_kg_per_node: float | None
    embodied_kg_per_gpu: float | None
    lifespan_years: float | None
    per_core_hour: float | None
    per_gpu_hour: float | None
    per_kwh: float | None
    per_shard_hour: float | None
    per_gib_hour: float | None
    per_billing_hour: float | None


class Overhead(TypedDict):
    """What the samplers of all nodes cost."""

    cpu_seconds: float
    cpu_fraction: float | None  # Of the job's allocation.
    ticks: int
    missed_ticks: int
    slowed: bool


class Report(Advice):
    """All that kpulse says of one run."""

    job: JobFacts
    several_clusters: bool  # Its store holds more than one, so views name the job's.
    file: str | None
    live: Live | None
    opted_out: bool
    profiled: bool
    simulated: bool
    missing_nodes: list[str]
    coverage: Coverage
    cpu: Cpu
    memory: Memory
    time: Time
    gpu: GpuMeans
    nodes: list[NodeReport]
    gpus: list[GpuReport]
    energy: Energy
    carbon: Carbon
    cost: Cost
    factors: AppliedFactors
    metrics: dict[str, Stats]  # The declared metrics, by name.
    trends: dict[str, Trend]
    step_count: int | None
    steps: list[StepReport]
    phases: list[PhaseReport]
    sampler: Overhead | None
    io: Io
    processes: list[ProcessReport]
    progress: Progress | None
    stacks: RecordedStacks | None
    job_file_missing: bool  # It was profiled, but only the ledger's row is left.
    cancelled_by_policy: Cancellation | None
    # In a large array that is shown to people: this job file was not read, and nothing was judged.
    unread_file: NotRequired[str]
