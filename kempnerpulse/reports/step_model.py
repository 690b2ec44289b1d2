"""The types of a report's steps and phases."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import TypedDict

from kempnerpulse.core.slurm_records import StepOutcome
from kempnerpulse.ledger.pricing.energy_total import Hardware


class StretchReport(TypedDict):
    """What the whole job used on the nodes of a step or a phase, while that ran."""

    name: str
    start_unix_seconds: float
    seconds: float
    nodes: int
    cpu_efficiency: float | None
    gpu_busy_fraction: float | None
    gpu_joules: float | None
    total_joules: float | None
    complete: bool  # False: it began or ended unseen, so these are the figures of a part of it.
    energy_leaves_out: list[Hardware]
    suspended_seconds: float | None  # None: unknown, and so not taken out of the efficiencies.


class StepReport(StretchReport, StepOutcome):
    """A step, with what Slurm says of it. Its `name` is "batch" or its number."""


class PhaseReport(StretchReport):
    """A phase that the job named, with the work that it counted."""

    tokens: int | None
    joules_per_token: float | None
    steps: int | None
    joules_per_step: float | None
    tokens_per_second: float | None
    seconds_per_step: float | None
