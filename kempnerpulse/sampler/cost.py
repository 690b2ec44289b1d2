"""What a sampler costs, as its journal, a summary and a report all state it."""

from typing import NotRequired, TypedDict


class TuningDescription(TypedDict):
    """A `Tuning` as JSON."""

    placement: str
    scheduling: str
    slow_seconds: float


class SamplerCost(TypedDict):
    """What the sampler itself has cost so far, and how it was set."""

    cpu_seconds: float
    ticks: int
    missed_ticks: int
    slowed: bool
    settings: TuningDescription
    settings_source: str
    collector_seconds: NotRequired[dict[str, float]]  # Of each host collector and survey.
