"""Runs side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from rich.text import Text

from kempnerpulse.core import units
from kempnerpulse.reports.compare import Change, Compared, Comparison
from kempnerpulse.reports.footprint import energy_total
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.scaling import ComparedRun
from kempnerpulse.views import energy_marks, phrases
from kempnerpulse.views.sections.compared import runs_sections, scaling_section
from kempnerpulse.views.sections.runs import accounting_notes
from kempnerpulse.views.sections.steps import per_work_mark, work_pace_mark

from .grid import Column
from .screen import Screen
from .tables import show_section

_Kind = Literal["request", "efficiency", "amount", "pace"]


class _Figure(NamedTuple):
    """One row of the table."""

    label: str
    key: Compared
    spell: Callable[[float | None], str]


# More of an efficiency or a pace is better, less of an amount is, and a request is neither.
_FIGURES: dict[_Kind, tuple[_Figure, ...]] = {
    "request": (
        _Figure("Nodes", "nodes", units.quantity),
        _Figure("CPUs", "cpus", units.quantity),
        _Figure("GPUs", "gpus", units.quantity),
        _Figure("Memory", "memory_bytes", units.size),
        _Figure("Time limit", "time_limit_seconds", units.duration),
    ),
    "efficiency": (
        _Figure("CPU efficiency", "cpu_efficiency", units.percent),
        _Figure("Memory efficiency", "memory_efficiency", units.percent),
        _Figure("Time efficiency", "time_efficiency", units.percent),
        _Figure("GPU busy", "gpu_busy_fraction", units.percent),
        _Figure("SM activity", "sm_fraction", units.percent),
        _Figure("Tensor activity", "tensor_fraction", units.percent),
    ),
    "amount": (
        _Figure("Elapsed", "elapsed_seconds", units.duration),
        _Figure("Peak memory", "memory_peak_bytes", units.size),
        _Figure("Core-hours", "core_hours", units.figure),
        _Figure("GPU-hours", "gpu_hours", units.figure),
        _Figure("Energy", "total_joules", units.energy),
        _Figure("CO₂", "co2_grams", units.mass),
        _Figure("Cost", "cost", units.money),
        _Figure("Joules per token", "joules_per_token", units.figure),
        _Figure("Joules per step", "joules_per_step", units.figure),
        _Figure("Seconds per step", "seconds_per_step", units.figure),
    ),
    "pace": (_Figure("Tokens per second", "tokens_per_second", units.figure),),
}
_LEAST_CHANGE_FRACTION = 0.02
_FROM_ENERGY: tuple[Compared, ...] = ("total_joules", "co2_grams")
_PER_WORK: dict[Compared, Literal["tokens", "steps"]] = {
    "joules_per_token": "tokens",
    "joules_per_step": "steps",
}
_PACES: dict[Compared, Literal["tokens", "steps"]] = {
    "tokens_per_second": "tokens",
    "seconds_per_step": "steps",
}


def show_comparison(comparison: Comparison, screen: Screen) -> None:
    """Print the figures of both runs with their changes, and then what became of the findings."""
    a, b = comparison["a"], comparison["b"]
    if a["simulated"] or b["simulated"]:
        screen.line(phrases.SIMULATED, "bold magenta")
    table = screen.table("", f"Job {a['job']['id']}", f"Job {b['job']['id']}", "Change")
    table.columns[1:3] = [Column("right", wraps=True)] * 2  # Names can be long.
    screen.row(table, "Name", *(run["job"]["name"] or units.UNKNOWN for run in (a, b)))
    if a["several_clusters"] or a["job"]["cluster"] != b["job"]["cluster"]:
        screen.row(table, "Cluster", *(run["job"]["cluster"] or units.UNKNOWN for run in (a, b)))
    screen.row(table, "State", phrases.state(a), phrases.state(b))
    for kind, figures in _FIGURES.items():
        if kind != "pace":
            screen.row(table, "")
        for label, key, spell in figures:
            change = comparison["changes"][key]
            if change["a"] or change["b"]:
                difference = _difference(change, kind, screen)
                cells = [
                    spell(value) if value is None else _mark(run, key) + spell(value)
                    for run, value in ((a, change["a"]), (b, change["b"]))
                ]
                if not _are_alike(a, b, key):
                    difference = screen.text("")
                screen.row(table, label, *cells, difference)
    screen.show(table)
    for note in _notes_on_marks(a, b):
        screen.line(note, "yellow")
    if any(row["speed_up"] for row in comparison["runs"]):
        screen.line()
        show_section(scaling_section(comparison["runs"], [[a], [b]]), screen)
    _show_findings(comparison, screen)
    if any(a["energy"][part]["basis"] != b["energy"][part]["basis"] for part in ("gpu", "cpu")):
        screen.line("The two energy figures do not have the same basis: see each report.", "yellow")


def show_runs(
    rows: Sequence[ComparedRun], groups: Sequence[Sequence[Report]], screen: Screen
) -> None:
    """Print a row for each of any number of runs or arrays."""
    if any(row["simulated"] for row in rows):
        screen.line(phrases.SIMULATED, "bold magenta")
    for at, section in enumerate(runs_sections(rows, groups)):
        if at:
            screen.line()
        show_section(section, screen)


def _notes_on_marks(a: Report, b: Report) -> Iterator[str]:
    for run in (a, b):
        if remark := energy_marks.remark(energy_total(run["energy"])):
            yield f"Energy of job {run['job']['id']}: {remark}."
        if any(_mark(run, key) for key in _PER_WORK):
            yield f"Phases of job {run['job']['id']} were measured only in part."
    yield from accounting_notes([a, b])


def _mark(run: Report, key: Compared) -> str:
    """The sign to put before one of a run's figures. It is empty unless that is incomplete."""
    if work := _PER_WORK.get(key):
        return per_work_mark([phase for phase in run["phases"] if phase[work]])
    if work := _PACES.get(key):
        return work_pace_mark([phase for phase in run["phases"] if phase[work]])
    if key in _FROM_ENERGY:
        return energy_marks.mark(energy_total(run["energy"]))
    if key == "cost":
        return energy_marks.cost_mark(run["cost"]["leaves_out"])
    return energy_marks.gpu_mark(key == "gpu_busy_fraction" and run["gpu"]["from_accounting"])


def _are_alike(a: Report, b: Report, key: Compared) -> bool:
    """False if the two runs' figures are not of the same things, so that they show no change."""
    if key in _FROM_ENERGY:
        return a["energy"]["leaves_out"] == b["energy"]["leaves_out"]
    if key == "cost":
        return a["cost"]["leaves_out"] == b["cost"]["leaves_out"]
    return _mark(a, key) == _mark(b, key)


def _difference(change: Change, kind: _Kind, screen: Screen) -> Text:
    """An efficiency's change in points, and any other in per cent. A small one is left blank."""
    if kind == "efficiency" and change["a"] is not None and change["b"] is not None:
        difference = change["b"] - change["a"]
        text = f"{100 * difference:+.0f} points"
        colour = "green" if difference > 0 else "red"
    elif change["ratio"] is not None:
        difference = change["ratio"] - 1
        text = f"{difference:+,.0%}"
        colour = "green" if (difference > 0) == (kind == "pace") else "red"
    else:
        return screen.text("")
    if abs(difference) < _LEAST_CHANGE_FRACTION:
        return screen.text("")
    return screen.text(text, "" if kind == "request" else colour)


def _show_findings(comparison: Comparison, screen: Screen) -> None:
    a, b = comparison["a"], comparison["b"]
    titles = {finding["id"]: finding["title"] for run in (a, b) for finding in run["findings"]}
    outcomes = dict.fromkeys((finding["id"] for finding in b["findings"]), ("Still", "yellow"))
    outcomes |= dict.fromkeys(comparison["findings_new"], ("New", "red"))
    outcomes |= dict.fromkeys(comparison["findings_resolved"], ("Resolved", "green"))
    if outcomes:
        screen.line()
    for finding_id, (outcome, colour) in outcomes.items():
        screen.line(f"{outcome + ':':10}{titles[finding_id]}  [{finding_id}]", colour)
