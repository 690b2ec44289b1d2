"""The sections with a row for each of Slurm's steps, and for each phase that the job named."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

from kempnerpulse.core import units
from kempnerpulse.ledger.pricing.energy_total import EnergyTotal
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.step_model import PhaseReport, StepReport, StretchReport
from kempnerpulse.reports.step_outcomes import exit_cause
from kempnerpulse.summary.model import NO_PHASE
from kempnerpulse.views.energy_marks import ABOUT, AT_LEAST, legend

from .model import Column, Section, brief_columns, known_columns, section_of
from .shorten import ranked_section

S = TypeVar("S", bound=StretchReport)

_MOST_BRIEF_STEPS = 5
_MOST_BRIEF_PHASES = 8
_LONGEST_BRIEF_NAME = 12
_SAMPLED_BY_SLURM = "A step's peak memory is Slurm's, whose samples can miss a short step's."
_NEGLIGIBLE_FRACTION = 0.01  # Of the run, for the time before the first phase.


def steps_section(report: Report, brief: bool) -> Section:
    """The steps. A brief report leaves out a lone batch step, which repeats the job's figures."""

    def start_seconds(step: StepReport) -> float:
        seconds = _seconds_into_run(report, step)
        return round(seconds) if brief else seconds

    def name(step: StepReport) -> str | None:
        text = step["slurm_name"]
        if text == step["name"]:
            return None if text is None else ""
        too_long = brief and text and len(text) > _LONGEST_BRIEF_NAME
        return f"{text[: _LONGEST_BRIEF_NAME - 1]}…" if text and too_long else text

    steps = report["steps"]
    from_srun = [step for step in steps if step["name"] != "batch"]
    has_outcomes = any(step["state"] for step in from_srun)
    names: list[Column[StepReport]] = [Column("Name", name, left=True)]
    state: list[Column[StepReport]] = [
        Column("State", _brief_state if brief else _state, left=True, detail=not has_outcomes)
    ]
    tasks: list[Column[StepReport]] = [Column("Tasks", lambda s: s["tasks"], str, detail=True)]
    memory: list[Column[StepReport]] = [
        Column(
            "Peak memory",
            lambda step: step["memory_peak_bytes"],
            units.size,
            brief_header="Memory",
            detail=not has_outcomes,
        )
    ]
    columns: list[Column[StepReport]] = [
        Column("Step", lambda step: step["name"], left=True),
        *known_columns(names, from_srun),
        *known_columns(state, steps),
        # Where names and states need the room, a brief table does without these two.
        Column("Nodes", lambda step: step["nodes"], str, detail=has_outcomes),
        *known_columns(tasks, steps),
        Column(
            "Starts at", start_seconds, units.duration, brief_header="After", detail=has_outcomes
        ),
        *_use_columns(report),
        *known_columns(memory, steps),
    ]
    total_count = max(report["step_count"] or 0, len(steps))
    if totals := report["job"]["step_totals"]:
        total_count = totals["count"] + len(steps) - len(from_srun)
    any_failed = any(step["failed"] for step in from_srun)
    which = "failed or longest" if any_failed else "longest"

    def rank(step: StepReport) -> float:
        """Failed steps rank first, and of those the earliest."""
        return -math.inf if step["failed"] else _rank(step)

    if not brief:
        section = ranked_section("Steps", columns, steps, rank, which, total_count)
        notes = [_SAMPLED_BY_SLURM] if any(s["memory_peak_bytes"] for s in from_srun) else []
        return _with_legend(section._replace(notes=[*section.notes, *notes]), steps)
    kept = sorted(steps, key=rank)[:_MOST_BRIEF_STEPS] if from_srun else []
    shown = [step for step in steps if step in kept]
    # With names and states, the table has no room for a long header.
    return _brief("Steps", columns, shown, total_count, "" if has_outcomes else " longest")


def _state(step: StepReport) -> str | None:
    """A step's state, with its exit code or signal if it has one."""
    cause = exit_cause(step)
    return f"{step['state']} ({cause})" if cause else step["state"]


def _brief_state(step: StepReport) -> str | None:
    """The same in a word or two."""
    if step["state"] == "OUT_OF_MEMORY":
        return "OOM"
    return (exit_cause(step) if step["failed"] else None) or step["state"]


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

    def pace_mark(phase: PhaseReport) -> str:
        return work_pace_mark([phase])

    columns: list[Column[PhaseReport]] = [
        Column("Phase", lambda phase: phase["name"], left=True),
        Column("Starts at", lambda p: _seconds_into_run(report, p), units.duration, detail=True),
        *_use_columns(report),
        # A terminal has no room for both counts beside all their rates.
        Column("Tokens", lambda p: p["tokens"], units.quantity, detail=no_tokens or not no_steps),
        Column("Tokens/s", lambda p: p["tokens_per_second"], detail=no_tokens, mark=pace_mark),
        Column("J/token", lambda phase: phase["joules_per_token"], detail=no_tokens, mark=mark),
        Column("Steps", lambda phase: phase["steps"], units.quantity, detail=no_steps),
        Column("s/step", lambda p: p["seconds_per_step"], detail=no_steps, mark=pace_mark),
        Column(
            "J/step", lambda p: p["joules_per_step"], detail=no_steps or not no_tokens, mark=mark
        ),
    ]
    if not brief:
        return _with_legend(ranked_section("Phases", columns, phases, _rank, "longest"), phases)
    kept = sorted(phases, key=_rank)[:_MOST_BRIEF_PHASES]
    shown = [phase for phase in phases if phase in kept]
    return _brief("Phases", columns, shown, len(phases), " longest")


def per_work_mark(phases: Sequence[PhaseReport]) -> str:
    """The sign to put before these phases' joules per token or step. It may be empty.

    A phase that was not seen whole may lack work as well as energy, so its figure is no bound.
    """
    if not all(phase["complete"] for phase in phases):
        return ABOUT
    return AT_LEAST if any(phase["energy_leaves_out"] for phase in phases) else ""


def work_pace_mark(phases: Sequence[PhaseReport]) -> str:
    """The sign to put before these phases' tokens a second or seconds a step. It may be empty."""
    is_exact = all(one["complete"] and one["suspended_seconds"] is not None for one in phases)
    return "" if is_exact else ABOUT


def _time_mark(part: StretchReport) -> str:
    return "" if part["complete"] else AT_LEAST


def _efficiency_mark(part: StretchReport) -> str:
    return AT_LEAST if part["suspended_seconds"] is None else ""


def _energy_mark(part: StretchReport) -> str:
    return AT_LEAST if part["energy_leaves_out"] else _time_mark(part)


def _with_legend(section: Section, parts: Sequence[StretchReport]) -> Section:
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


def _use_columns(report: Report) -> list[Column[StretchReport]]:
    """The columns that steps and phases share."""
    some_unmetered = any(gpu["energy_joules"] is None for gpu in report["gpus"])

    def gpu_energy_mark(part: StretchReport) -> str:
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


def _seconds_into_run(report: Report, part: StretchReport) -> float:
    job_start = report["job"]["start_unix_seconds"]
    assert job_start is not None, "a run that has steps or phases has started"
    return max(0, part["start_unix_seconds"] - job_start)


def _rank(part: StretchReport) -> float:
    """The longest rank first."""
    return -part["seconds"]


def _brief(
    title: str, columns: Sequence[Column[S]], shown: Sequence[S], total_count: int, which: str
) -> Section:
    """A brief table of some parts. Its header says of how many, and `which` they are."""
    first, *others = brief_columns(columns)
    if len(shown) < total_count:
        first = first._replace(header=f"{first.header} ({len(shown)}{which} of {total_count:,})")
    return _with_legend(section_of(title, [first, *others], shown), shown)
