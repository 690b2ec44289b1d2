"""The job's own energy so far, from the file that kpulse keeps beside its sampler's socket."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import TypedDict

from .channel import addresses


class EnergySoFar(TypedDict):
    """The figures of a running job's report. Its keys are public, and None is unknown."""

    energy_kwh: float | None  # Of the whole job, with PUE.
    gpu_energy_kwh: float | None  # Without PUE.
    co2_kg: float | None
    measured_energy_fraction: float | None
    leaves_out: list[str]  # Those of gpu, cpu and memory of which some energy is missing.
    seconds: float  # How much of the run it covers, from the start.
    simulated: bool


def energy_file(address: str) -> str:
    """The path of the file, for the sampler that listens at this address."""
    return f"{address}.energy"


def energy() -> EnergySoFar | None:
    """The job's energy as of its latest live report, or None before the first. It never raises."""
    for address in addresses():
        with suppress(OSError, ValueError), open(energy_file(address), "rb") as file:
            so_far: EnergySoFar = json.load(file)
            return so_far
    return None
