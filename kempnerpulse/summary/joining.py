"""Joining the parts of a job's nodes into its summary."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kempnerpulse.core.gpu_models import short_model
from kempnerpulse.core.job import Job

from .job import hours_of
from .model import HOUR_SECONDS, VERSION, Hourly, Part, Quantity, Summary
from .phases import join


def summarise(job: Job, parts: Sequence[Part]) -> Summary:
    """A job's summary, from the parts of those of its nodes that reported."""
    nodes, job = [part["node"] for part in parts], job.copy()
    if job["gpus"] is None:
        # Slurm counts no GPU for a job that holds only a shard of one.
        shared = sum(gpu["shared"] for node in nodes for gpu in node["gpus"])
        job["gpus"] = sum(node["gpus_allocated"] for node in nodes) - shared
    models = {short_model(gpu["model"]).lower() for node in nodes for gpu in node["gpus"]}
    job["gpu_model"] = job["gpu_model"] or "+".join(sorted(filter(None, models))) or None
    if job["memory_bytes"] is None and len(nodes) == len(job["nodes"]):
        limits = [node["memory_limit_bytes"] for node in nodes]
        job["memory_bytes"] = sum(filter(None, limits)) if all(limits) else None

    hours = hours_of(job)
    first_hour = math.floor(hours[0][0] / HOUR_SECONDS) * HOUR_SECONDS
    amounts: dict[Quantity, list[float]] = {}
    for hourly in (part["hourly"] for part in parts):
        shift = (hourly["first_hour_unix_seconds"] - first_hour) // HOUR_SECONDS
        for quantity, values in hourly["amounts"].items():
            sums = amounts.setdefault(quantity, [0.0] * len(hours))
            for at, value in enumerate(values, shift):
                # Clocks differ; what falls outside the run is kept at its edge.
                sums[min(max(at, 0), len(hours) - 1)] += value

    steps = join((p["steps"] for p in parts), (p.get("unseen_of_steps", {}) for p in parts))
    phases = join((p["phases"] for p in parts), (p.get("unseen_of_phases", {}) for p in parts))
    return Summary(
        format_version=VERSION,
        job=job,
        nodes=nodes,
        hourly=Hourly(first_hour_unix_seconds=first_hour, amounts=amounts),
        step_count=max([len(steps), *(part["step_count"] for part in parts)]),
        steps=steps,
        phases=phases,
    )
