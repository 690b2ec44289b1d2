"""The parts of a run that its samples miss, and the energy that its meters missed meanwhile.

These rules are applied when a summary is read, so they also hold for files of earlier releases.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import ratio, total
from kempnerpulse.sampler.gaps import DIED, RESPAWNED_EARLY, SAMPLER

from .gpu_model import GpuSummary
from .model import Gap, Metered, MeterReading, NodeSummary, Summary

# Samples begin a moment after a run does, and Slurm counts whole seconds. So a run may lack this
# share of its time, within these bounds, and still count as sampled throughout.
SLACK_FRACTION = 0.05
LEAST_SLACK_SECONDS = 5
MOST_SLACK_SECONDS = 60


def wall_seconds(job: Job) -> float:
    """The time from a run's start to its end, which includes any time that it was suspended."""
    return job["end_unix_seconds"] - job["start_unix_seconds"]


def slack_seconds(job: Job) -> float:
    """How much of the run a healthy sampler may miss."""
    return min(MOST_SLACK_SECONDS, max(LEAST_SLACK_SECONDS, SLACK_FRACTION * wall_seconds(job)))


def outages_of(node: NodeSummary) -> list[Gap]:
    """How long a node was without a sampler, for each cause. It is empty if none died."""
    return [gap for gap in node["gaps"] if gap["source"] == SAMPLER]


def missed_seconds(covered_seconds: float, job: Job, node: NodeSummary | None = None) -> float:
    """How much of the run these seconds leave uncovered, or 0 if that is only the usual slack.

    What an outage of the `node` explains is not the usual slack, however short it is.
    """
    missed = wall_seconds(job) - covered_seconds
    tolerated = slack_seconds(job)
    for outage in outages_of(node) if node else ():
        at_an_end = outage["cause"].startswith((RESPAWNED_EARLY, DIED))  # No counter bridges it.
        tolerated = 0.0 if at_an_end else min(tolerated, outage["seconds"])
    return missed if missed > tolerated else 0.0


def covered_fraction(covered_seconds: float, job: Job) -> float:
    """The share of the run that these seconds cover. It is 1 if only the usual slack is missed."""
    missed = missed_seconds(covered_seconds, job)
    return 1 - missed / wall_seconds(job) if missed else 1.0


def unsampled_joules(
    summary: Summary, quantity: Metered, hour_seconds: Sequence[float]
) -> list[float] | None:
    """By the hour, what one kind of meter would have counted in the time that it was not read.

    Each meter is taken to have gone on at its own mean power. None: they missed nothing. An
    imported log is not filled in, since nothing says that its GPUs ran while it was silent.
    """
    job = summary["job"]
    measured = summary["hourly"]["amounts"].get(quantity)
    if measured is None or job["source"] == "import":
        return None
    joules = sum(
        meter["watts"] * missed_seconds(meter["seconds"], job, node)
        for meter, node in _meters(summary, quantity)
    )
    if not joules:
        return None
    # It goes to the hours that lack energy at the run's mean power, as much as each lacks.
    watts = (sum(measured) + joules) / sum(hour_seconds)
    lacking = [
        max(0.0, watts * seconds - has) for seconds, has in zip(hour_seconds, measured, strict=True)
    ]
    share = ratio(joules, sum(lacking)) or 0.0
    return [share * amount for amount in lacking]


def _meters(
    summary: Summary, quantity: Metered
) -> Iterator[tuple[MeterReading, NodeSummary | None]]:
    """Each meter of one kind, with its node unless the first release summarised that."""
    nodes = summary["nodes"]
    if quantity == "gpu_joules":
        for node in nodes:
            for gpu in node["gpus"]:
                if gpu["energy_joules"] is not None and (watts := gpu["power_watts"]) is not None:
                    yield MeterReading(watts=watts, seconds=gpu["metered_seconds"]), node
        return
    kept = [(node["meters"][quantity], node) for node in nodes if quantity in node["meters"]]
    yield from kept
    older = [node for node in nodes if quantity not in node["meters"] and _has(node, quantity)]
    joules = sum(summary["hourly"]["amounts"][quantity])
    joules -= sum(meter["watts"] * meter["seconds"] for meter, _ in kept)
    for meter in _older_meters(older, joules):
        yield meter, None


def _has(node: NodeSummary, quantity: Metered) -> bool:
    return node["memory_metered"] if quantity == "memory_joules" else node["rapl_basis"] is not None


def _older_meters(nodes: Sequence[NodeSummary], joules: float) -> Iterator[MeterReading]:
    """The RAPL meters of nodes that the first release summarised, which counted `joules` in all.

    It kept neither a node's own joules nor its meter's time. But RAPL is read in the same rows as
    CPU time, and the nodes are taken to have drawn the same power.
    """
    times = [max(node["cpu_counted_seconds"], node["sampled_seconds"]) for node in nodes]
    if all(times):
        for seconds in times:
            yield MeterReading(watts=max(0.0, joules) / sum(times), seconds=seconds)


def unmodelled_gpus(job: Job, gpus: Sequence[GpuSummary]) -> float:
    """How many GPUs lack energy that no model fills in. Half of the time counts as half a GPU.

    They are those of an imported log, and shards, which Slurm does not count among a job's GPUs.
    """
    if job["source"] != "import":
        shards = max(0, len(gpus) - (job["gpus"] or 0))
        return float(min(shards, sum(gpu["energy_joules"] is None for gpu in gpus)))
    return sum(
        1.0 if gpu["energy_joules"] is None else 1 - covered_fraction(gpu["metered_seconds"], job)
        for gpu in gpus
    )


def unknown_cpu_energy_fraction(job: Job, nodes: Sequence[NodeSummary]) -> float:
    """The share of the run's CPUs and time for which samples have neither RAPL nor CPU time."""

    def unknown(node: NodeSummary) -> float:
        if node["rapl_basis"] is not None:
            return 0.0
        if node["cpu_seconds"] is None:
            return 1.0
        return 0.0 if node["complete"] else 1 - covered_fraction(node["cpu_counted_seconds"], job)

    silent_nodes = len(job["nodes"]) - len(nodes)
    return (silent_nodes + sum(map(unknown, nodes))) / len(job["nodes"])


def base_watts(job: Job, nodes: Sequence[NodeSummary]) -> tuple[float | None, float | None]:
    """The job's share of its nodes' rest: what meters read, and what they missed, over the run.

    Each is its joules over the run's whole length. None: there is none.
    """
    measured, unsampled = [], []
    for node in nodes:
        meter = node["node_meter"]
        if meter and meter["rest_watts"] is not None and wall_seconds(job) > 0:
            watts = meter["rest_watts"] / wall_seconds(job)
            measured.append(watts * min(meter["seconds"], wall_seconds(job)))
            unsampled.append(watts * missed_seconds(meter["seconds"], job, node))
    return total(measured), total(unsampled) or None
