"""The types of a report's findings."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import Literal, TypedDict

from kempnerpulse.ledger.pricing.energy_total import Hardware

from .suggestion_model import Suggestion

# Each has a rule in findings/rules.py and a row in docs/findings.md.
FindingId = Literal[
    "unused-node",
    "idle-gpu",
    "hang",
    "idle-start",
    "idle-tail",
    "idle-pause",
    "memory-thrashing",
    "io-bound",
    "bad-binding",
    "data-starved",
    "cpu-contention",
    "fits-mig",
    "mostly-idle-gpu",
    "periodic-stalls",
    "slowdown",
    "low-gpu",
    "low-sm-activity",
    "no-tensor-cores",
    "gpu-memory-full",
    "node-imbalance",
    "gpu-imbalance",
    "rank-imbalance",
    "serial-code",
    "low-cpu",
    "out-of-memory",
    "memory-leak",
    "near-memory-limit",
    "excess-memory",
    "failed-step",
    "timeout",
    "excess-time",
    "gpu-errors",
    "gpu-throttled",
]
Fault = Literal["job", "node"]  # Whose doing a finding is.


class Waste(TypedDict):
    """What a finding wasted. An amount that the samples cannot tell is None."""

    gpu_hours: float | None
    core_hours: float | None
    memory_gib_hours: float | None
    energy_kwh: float | None
    co2_grams: float | None
    cost: float | None
    unsampled_kwh: float | None  # The part of the energy that is modelled for time without samples.
    energy_leaves_out: list[Hardware]
    cost_leaves_out: list[Hardware]  # What the energy leaves out, if energy has a price.


class FindingJson(TypedDict):
    """One thing that went wrong, and what to do about it."""

    id: FindingId
    title: str
    fault: Fault
    evidence: str
    action: str
    waste: Waste


class NotJudged(TypedDict):
    """Why a run was not judged. The last three are None unless it missed a threshold."""

    reason: str
    setting: str | None
    value: float | None  # The run's own figure, in the unit of the setting.
    threshold: float | None


class Unchecked(TypedDict):
    """A kind of problem that could not be looked for in a run that was otherwise judged."""

    kind: str  # In words.
    reason: str
    ids: list[FindingId]  # The findings that may have been missed.


class Advice(TypedDict):
    """The keys of a report that the rules set."""

    judged: bool  # False: too little is known for an empty `findings` to mean "healthy".
    not_judged: NotJudged | None
    unchecked: list[Unchecked]
    findings: list[FindingJson]
    suggestion: Suggestion | None


def no_advice() -> Advice:
    """Those keys before any rule has looked."""
    return {
        "judged": False,
        "not_judged": None,
        "unchecked": [],
        "findings": [],
        "suggestion": None,
    }
