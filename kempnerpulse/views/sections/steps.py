"""The sections with a row for each of Slurm's steps, and for each phase that the job named."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from kempnerpulse.core import units
from kempnerpulse.ledger.pricing.energy_total import EnergyTotal
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.step_model import PhaseReport, StepReport
from kempnerpulse.summary.phases import NO_PHASE
from kempnerpulse.views.energy_marks import ABOUT, AT_LEAST, legend

from .model import Column, Section, brief_columns, section_of
from .shorten import ranked_section

S = TypeVar("S", bound=StepReport)

_MOST_BRIEF_STEPS = 5
_MOST_BRIEF_PHASES = 8
_NEGLIGIBLE_FRACTION = 0.01  # Of the run, for the time before the first phase.


def steps_section(report: Report, brief: bool) -> Section:
    """The steps. A brief report leaves out a lone batch step, which repeats the job's figures."""

    def start_seconds(step: StepReport) -> float:
        seconds = _seconds_into_run(report, step)
        return round(seconds) if brief else seconds

    columns: list[Column[StepReport]] = [
        Column("Step", lambda step: step["name"], left=True),
        Column("Nodes", lambda step: step["nodes"], str),
        Column("Starts at", start_seconds, units.duration, brief_header="After"),
        *_use_columns(report),
    ]
    steps = report["steps"]
    if not brief:
        section = ranked_section("Steps", columns, steps, _rank, "longest", report["step_count"])
        return _with_legend(section, steps)
    if [step["name"] for step in steps] == ["batch"]:
        steps = []
    return _longest("Steps", columns, steps, _MOST_BRIEF_STEPS, report["step_count"] or 0)


def phases_section(report: Report, brief: bool) -> Section:
    """The phases, with the tokens and training steps that they counted."""
    phases = report["phases"]
    if brief:
        least_seconds = _NEGLIGIBLE_FRACTION * (report["job"]["elapsed_seconds"] or 0)
        phases = [p for p in phases if p["name"] != NO_PHASE or p["seconds"] > least_seconds]
    no_tokens = not any(phase["tokens"] for phase in phases)
    no_steps = not any(phase["steps"] for phase in phases)

    def mark(phase: PhaseReport) -> str:
        return per_work_mark([phase])

    columns: list[Column[PhaseReport]] = [
        Column("Phase", lambda phase: phase["name"], left=True),
        Column("Starts at", lambda p: _seconds_into_run(report, p), units.duration, detail=True),
        *_use_columns(report),
        Column("Tokens", lambda phase: phase["tokens"], units.quantity, detail=no_tokens),
        Column("J/token", lambda phase: phase["joules_per_token"], detail=no_tokens, mark=mark),
        Column("Steps", lambda phase: phase["steps"], units.quantity, detail=no_steps),
        Column("J/step", lambda phase: phase["joules_per_step"], detail=no_steps, mark=mark),
    ]
    if not brief:
        return _with_legend(ranked_section("Phases", columns, phases, _rank, "longest"), phases)
    return _longest("Phases", columns, phases, _MOST_BRIEF_PHASES, len(phases))


def per_work_mark(phases: Sequence[PhaseReport]) -> str:
    """The sign to put before these phases' joules per token or step. It may be empty.

    A phase that was not seen whole may lack work as well as energy, so its figure is no bound.
    """
    if not all(phase["complete"] for phase in phases):
        return ABOUT
    return AT_LEAST if any(phase["energy_leaves_out"] for phase in phases) else ""


def _time_mark(part: StepReport) -> str:
    return "" if part["complete"] else AT_LEAST


def _efficiency_mark(part: StepReport) -> str:
    return AT_LEAST if part["suspended_seconds"] is None else ""


def _energy_mark(part: StepReport) -> str:
    return AT_LEAST if part["energy_leaves_out"] else _time_mark(part)


def _with_legend(section: Section, parts: Sequence[StepReport]) -> Section:
    """The section with a sentence for each reason why its parts have marks."""
    notes = legend(
        EnergyTotal(part["total_joules"], leaves_out=tuple(part["energy_leaves_out"]))
        for part in parts
    )
    if not all(part["complete"] for part in parts):
        notes.append(f"A row whose time is marked {AT_LEAST} has only the part that was sampled.")
    if any(part["suspended_seconds"] is None for part in parts):
        notes.append(f"A percentage marked {AT_LEAST} may include time spent suspended.")
    return section._replace(notes=[*section.notes, *notes])


def _use_columns(report: Report) -> list[Column[StepReport]]:
    """The columns that steps and phases share."""
    some_unmetered = any(gpu["energy_joules"] is None for gpu in report["gpus"])

    def gpu_energy_mark(part: StepReport) -> str:
        lacking = some_unmetered or "gpu" in part["energy_leaves_out"]
        return AT_LEAST if lacking else _time_mark(part)

    return [
        Column("Time", lambda part: part["seconds"], units.duration, mark=_time_mark),
        Column(
            "CPU use",
            lambda part: part["cpu_efficiency"],
            units.percent,
            brief_header="CPU",
            mark=_efficiency_mark,
        ),
        Column(
            "GPU busy",
            lambda part: part["gpu_busy_fraction"],
            units.percent,
            brief_header="GPU",
            detail=not report["gpus"],
            mark=_efficiency_mark,
        ),
        Column(
            "GPU energy",
            lambda part: part["gpu_joules"],
            units.energy,
            detail=True,
            mark=gpu_energy_mark,
        ),
        Column("Energy", lambda part: part["total_joules"], units.energy, mark=_energy_mark),
    ]


def _seconds_into_run(report: Report, part: StepReport) -> float:
    job_start = report["job"]["start_unix_seconds"]
    assert job_start is not None, "a run that has steps or phases has started"
    return max(0, part["start_unix_seconds"] - job_start)


def _rank(part: StepReport) -> float:
    """The longest rank first."""
    return -part["seconds"]


def _longest(
    title: str, columns: Sequence[Column[S]], parts: Sequence[S], most: int, total_count: int
) -> Section:
    """A brief table of the longest parts, in their order in time."""
    kept = sorted(parts, key=_rank)[:most]
    first, *others = brief_columns(columns)
    if len(kept) < total_count:
        first = first._replace(header=f"{first.header} ({len(kept)} longest of {total_count:,})")
    section = section_of(title, [first, *others], [part for part in parts if part in kept])
    return _with_legend(section, kept)
