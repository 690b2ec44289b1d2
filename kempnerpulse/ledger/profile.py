"""What the ledger keeps of a job file: its profile record.

The types here also give the record's SQL types (see `schema`). A field may be added, and then
reads as None from older files of the ledger. None may be renamed or removed.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
import time
from collections.abc import Sequence
from typing import TypedDict

from kempnerpulse.core.job import Job, Source
from kempnerpulse.core.maths import mean, total
from kempnerpulse.summary.demands import demands_of
from kempnerpulse.summary.job import (
    cpu_use,
    gpu_mean,
    hours_of,
    is_simulated,
    judged_gpus,
    memory_use,
    node_memory_bytes,
)
from kempnerpulse.summary.metrics import job_metrics
from kempnerpulse.summary.model import UNSAMPLED, NodeSummary, Stats, Summary
from kempnerpulse.summary.unsampled import (
    base_watts,
    covered_fraction,
    unknown_cpu_energy_fraction,
    unmodelled_gpus,
    unsampled_joules,
)


class Hour(TypedDict):
    """What a run used in its part of one clock hour. None was not measured."""

    begins: float  # In Unix seconds, as is `stops`.
    stops: float
    gpu_joules: float | None
    cpu_joules: float | None
    memory_joules: float | None
    unmetered_cpu_seconds: float | None
    unsampled_gpu_joules: float | None
    unsampled_cpu_joules: float | None
    unsampled_memory_joules: float | None


class ClassShare(TypedDict):
    """The share of the GPUs' sampled time that one workload class had."""

    name: str
    fraction: float


class GpuStatus(TypedDict):
    """The health of one GPU board during a run."""

    uuid: str
    node: str
    model: str
    status: str


class NodeCoverage(TypedDict):
    """The share of a run that one node's samples cover."""

    node: str
    fraction: float | None  # None if the job asked not to be sampled.


class RunFacts(TypedDict):
    """The fields that a profile record and a run's row both have. None is unknown."""

    # Accounting has these too, and `AccountedRun` explains them.
    id: str
    raw_id: str | None
    cluster: str | None
    name: str | None
    user: str | None
    uid: int | None
    account: str | None
    partition: str | None
    qos: str | None
    state: str | None
    exit_code: int | None
    exit_signal: int | None
    submit_unix_seconds: float | None
    start_unix_seconds: float | None
    end_unix_seconds: float | None
    elapsed_seconds: float | None
    time_limit_seconds: float | None
    node_list: str | None
    node_count: int | None
    cpus: int | None
    gpus: int | None
    gpu_model: str | None
    memory_bytes: int | None
    cpu_seconds: float | None
    memory_peak_bytes: int | None

    file: str | None  # The job file, relative to the store's jobs/.
    complete: bool | None  # Every node reported, and read its counters after the last step.
    simulated: bool
    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    gpu_joules: float | None
    cpu_joules: float | None
    memory_joules: float | None
    unmetered_cpu_seconds: float | None  # CPU time on nodes whose CPUs have no energy meter.
    # What the meters missed of the run, modelled at their own mean power. None if nothing.
    unsampled_gpu_joules: float | None
    unsampled_cpu_joules: float | None
    unsampled_memory_joules: float | None
    hours: list[Hour] | None  # The last seven, hour by hour.


class ProfileDetails(TypedDict):
    """The fields of a profile record that a run's row does not repeat."""

    source: Source
    billing: int | None
    shards: int | None
    rule: str | None
    nodes_reported: int
    summarised_unix_seconds: float  # Of two records of one file, the later counts.
    metered_gpus: int  # How many GPUs gave their energy.
    judged_gpus: int  # How many gave their busy time, and were not shared.
    gpu_sampled_fraction: float | None  # The share of the run in which those did.
    unmodelled_gpus: float  # Shards or a log's GPUs that lack energy, weighted by time.
    unknown_cpu_energy_fraction: float  # Of the run's nodes and time.
    nodes_without_memory_energy: int  # Neither a meter nor the size of their memory is known.
    unmetered_bytes: float | None  # The job's memory on nodes whose memory has no energy meter.
    node_share: float | None  # How many nodes the job's shares of them add up to.
    metered_node_share: float | None  # The part of that whose base power a meter gave.
    base_watts: float | None  # These two are what summary/unsampled.py's `base_watts` gives.
    unsampled_base_watts: float | None
    workload_classes: list[ClassShare]
    gpu_health: list[GpuStatus]
    node_coverage: list[NodeCoverage]  # Of the nodes that reported.
    metrics: dict[str, Stats]  # By name, those that are declared to show in the ledger.
    demands: dict[str, float]  # Of a task of an array. See summary/demands.py.


class Profile(RunFacts, ProfileDetails):
    """The record that the ledger stores for a job file."""


def profile_of(file: str, summary: Summary) -> Profile:
    """The record of a job file, whose path is given relative to the store's jobs/."""
    return {**run_facts(summary, file), **profile_details(summary)}


def is_complete(job: Job, nodes: Sequence[NodeSummary]) -> bool:
    """True if every node reported, and read its counters after the last step had ended."""
    return len(nodes) == len(job["nodes"]) and all(node["complete"] for node in nodes)


def run_facts(summary: Summary, file: str | None) -> RunFacts:
    """The job's facts, and the totals of what was measured on the nodes that reported."""
    job = summary["job"]
    nodes = summary["nodes"]
    cpu = cpu_use(job, nodes)
    memory = memory_use(job, nodes)
    amounts = summary["hourly"]["amounts"]
    hours = _hours(summary)
    return RunFacts(
        id=job["id"],
        raw_id=job["raw_id"],
        cluster=job["cluster"],
        name=job["name"],
        user=job["user"],
        uid=job["uid"],
        account=job["account"],
        partition=job["partition"],
        qos=job["qos"],
        state=job["state"],
        exit_code=job["exit_code"],
        exit_signal=job["exit_signal"],
        submit_unix_seconds=job["submit_unix_seconds"],
        start_unix_seconds=job["start_unix_seconds"],
        end_unix_seconds=job["end_unix_seconds"],
        elapsed_seconds=job["elapsed_seconds"],
        time_limit_seconds=job["time_limit_seconds"],
        node_list=",".join(job["nodes"]),
        node_count=len(job["nodes"]),
        cpus=job["cpus"],
        gpus=job["gpus"],
        gpu_model=job["gpu_model"],
        memory_bytes=job["memory_bytes"],
        cpu_seconds=cpu.used,
        memory_peak_bytes=None if memory.used is None else round(memory.used),
        file=file,
        complete=is_complete(job, nodes),
        simulated=is_simulated(nodes),
        cpu_efficiency=cpu.efficiency,
        memory_efficiency=memory.efficiency,
        gpu_efficiency=gpu_mean(job, judged_gpus(nodes), lambda gpu: gpu["busy_fraction"]),
        gpu_joules=total(amounts.get("gpu_joules", ())),
        cpu_joules=total(amounts.get("cpu_joules", ())),
        memory_joules=total(amounts.get("memory_joules", ())),
        unmetered_cpu_seconds=total(amounts.get("unmetered_cpu_seconds", ())),
        unsampled_gpu_joules=total(hour["unsampled_gpu_joules"] for hour in hours),
        unsampled_cpu_joules=total(hour["unsampled_cpu_joules"] for hour in hours),
        unsampled_memory_joules=total(hour["unsampled_memory_joules"] for hour in hours),
        hours=hours,
    )


def profile_details(summary: Summary) -> ProfileDetails:
    """What the ledger needs of a job file to model its energy and to analyse it."""
    job = summary["job"]
    nodes = summary["nodes"]
    gpus = [gpu for node in nodes for gpu in node["gpus"]]
    judged = judged_gpus(nodes)
    # What was asked for, or else what was used.
    unmetered_bytes = [
        node_memory_bytes(job, node) or node["memory_peak_bytes"]
        for node in nodes
        if not node["memory_metered"]
    ]
    measured_watts, unsampled_watts = base_watts(job, nodes)
    return ProfileDetails(
        source=job["source"],
        billing=job.get("billing"),
        shards=job.get("shards"),
        rule=job.get("rule"),
        nodes_reported=len(nodes),
        summarised_unix_seconds=time.time(),
        metered_gpus=sum(gpu["energy_joules"] is not None for gpu in gpus),
        judged_gpus=len(judged),
        gpu_sampled_fraction=mean(
            covered_fraction(gpu["busy_sampled_seconds"], job) for gpu in judged
        ),
        unmodelled_gpus=unmodelled_gpus(job, gpus),
        unknown_cpu_energy_fraction=unknown_cpu_energy_fraction(job, nodes),
        nodes_without_memory_energy=len(job["nodes"]) - len(nodes) + unmetered_bytes.count(None),
        unmetered_bytes=total(unmetered_bytes),
        node_share=total(node["node_share"] for node in nodes),
        metered_node_share=total(node["node_share"] for node in nodes if _has_metered_base(node)),
        base_watts=measured_watts,
        unsampled_base_watts=unsampled_watts,
        workload_classes=_class_shares(nodes),
        gpu_health=[
            GpuStatus(
                uuid=gpu["board_uuid"],
                node=node["name"],
                model=gpu["model"],
                status=gpu["health"]["status"],
            )
            for node in nodes
            for gpu in node["gpus"]
        ],
        node_coverage=[
            NodeCoverage(node=node["name"], fraction=_coverage(job, node)) for node in nodes
        ],
        metrics={
            name: stats
            for name, stats in job_metrics(job, nodes).items()
            if "ledger" in stats["show"]
        },
        demands=demands_of(summary) if job["array_job_id"] else {},
    )


def _has_metered_base(node: NodeSummary) -> bool:
    meter = node["node_meter"]
    return meter is not None and meter["whole_node"] and meter["rest_watts"] is not None


def _coverage(job: Job, node: NodeSummary) -> float | None:
    if node["opted_out"]:
        return None
    seconds = [node["sampled_seconds"], *(gpu["sampled_seconds"] for gpu in node["gpus"])]
    return covered_fraction(min(seconds), job)


def _hours(summary: Summary) -> list[Hour]:
    spans = hours_of(summary["job"])
    hour_seconds = [stops - begins for begins, stops in spans]
    amounts: dict[str, list[float] | None] = {
        name: unsampled_joules(summary, metered, hour_seconds)
        for metered, name in UNSAMPLED.items()
    }
    amounts.update(summary["hourly"]["amounts"].items())

    def amount(name: str, at: int) -> float | None:
        by_hour = amounts.get(name)
        return None if by_hour is None else by_hour[at]

    return [
        Hour(
            begins=begins,
            stops=stops,
            gpu_joules=amount("gpu_joules", at),
            cpu_joules=amount("cpu_joules", at),
            memory_joules=amount("memory_joules", at),
            unmetered_cpu_seconds=amount("unmetered_cpu_seconds", at),
            unsampled_gpu_joules=amount("unsampled_gpu_joules", at),
            unsampled_cpu_joules=amount("unsampled_cpu_joules", at),
            unsampled_memory_joules=amount("unsampled_memory_joules", at),
        )
        for at, (begins, stops) in enumerate(spans)
    ]


def _class_shares(nodes: Sequence[NodeSummary]) -> list[ClassShare]:
    """Each class's mean share over the job's GPUs. A shared GPU's activity is not the job's."""
    own = [g["workload_classes"] for node in nodes for g in node["gpus"] if not g["shared"]]
    return [
        ClassShare(name=name, fraction=sum(shares.get(name, 0) for shares in own) / len(own))
        for name in sorted({name for shares in own for name in shares})
    ]
