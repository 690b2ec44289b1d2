"""A run's report on one screen."""

from __future__ import annotations

from collections.abc import Iterable

from rich.text import Text

from kempnerpulse.core import units
from kempnerpulse.reports.model import Report
from kempnerpulse.views import phrases
from kempnerpulse.views.sections.energy import ENERGY_TITLE
from kempnerpulse.views.sections.hardware import GPUS_TITLE
from kempnerpulse.views.sections.job import job_sections
from kempnerpulse.views.sections.model import Section

from .advice import show_advice
from .grid import REMARK, Column, Grid
from .screen import Screen
from .tables import show_section
from .trends import trends_table

_BAR_CELLS = 20
_MOST_WORKLOAD_CLASSES = 4
_MOST_UNHEALTHY_GPUS = 3
_STATE_COLOURS = {"COMPLETED": "green", "RUNNING": "cyan"}


def show_report(report: Report, screen: Screen) -> None:
    """Print one run in full."""
    show_heading(phrases.title(report), phrases.state(report), report["simulated"], screen)
    if owner := phrases.owner(report):
        screen.line(owner)
    screen.line(phrases.allocation(report))
    if cancellation := phrases.cancellation(report):
        screen.line(cancellation, "bold red")
    _show_paragraph(efficiency_bars(phrases.efficiencies(report), screen), screen)
    _show_paragraph(trends_table(report, screen), screen)
    for section in job_sections(report, brief=True):
        screen.line()
        if section.title == ENERGY_TITLE:
            screen.show(_energy_table(section, screen))
        else:
            show_section(section, screen)
        if section.title == GPUS_TITLE:
            _show_paragraph(_gpu_remarks(report, screen), screen)
    show_advice(report, screen)
    screen.line()
    screen.line(phrases.provenance(report), "dim")
    if overhead := phrases.overhead(report):
        screen.line(overhead, "dim")
    for note in phrases.notes(report):
        screen.line(note, "yellow")


def show_heading(title: str, state: str, simulated: bool, screen: Screen) -> None:
    """Print the first line of a report, and the warning if any GPU was simulated."""
    colour = _STATE_COLOURS.get(state, "yellow")
    screen.show(screen.text(title, "bold") + "  " + screen.text(state, colour))
    if simulated:
        screen.line(phrases.SIMULATED, "bold magenta")


def efficiency_bars(efficiencies: Iterable[phrases.Efficiency], screen: Screen) -> Grid:
    """A line with a bar for each efficiency."""
    table = _grid()
    for label, fraction, detail, mark in efficiencies:
        # To use little of the time limit wastes nothing, so that bar has no warning colour.
        bar = _bar(fraction, screen, coloured=label != "Time")
        screen.row(table, screen.text(label, "bold"), bar, mark + units.percent(fraction), detail)
    return table


def _show_paragraph(table: Grid, screen: Screen) -> None:
    if table.rows:
        screen.line()
        screen.show(table)


def _grid() -> Grid:
    """A table without headers: a heading, a label or bar, a figure, and a remark that may wrap."""
    return Grid(Column(), Column(), Column("right"), REMARK)


def _bar(fraction: float | None, screen: Screen, coloured: bool) -> Text:
    if fraction is None:
        return screen.text(" " * _BAR_CELLS)
    filled = round(min(1.0, fraction) * _BAR_CELLS)
    colour = {"good": "green", "warn": "yellow", "bad": "red"}[phrases.grade(fraction)]
    bar = screen.text("█" * filled, colour if coloured else "cyan")
    return bar + screen.text("░" * (_BAR_CELLS - filled), "dim")


def _energy_table(section: Section, screen: Screen) -> Grid:
    table = _grid()
    for row in section.rows:
        heading, label, amount, remark = row.cells
        amount_text = screen.text(amount, "bold" if row.kind == "total" else "")
        screen.row(table, screen.text(heading, "bold"), label, amount_text, remark)
    return table


def _gpu_remarks(report: Report, screen: Screen) -> Grid:
    """What the brief table of GPUs has no room for: Real Utilization, workload and health."""
    table = Grid(Column(style="bold"), REMARK)
    means = report["gpu"]
    if means["real_utilization"] is not None:
        weights = "SM {sm:.2g}, tensor {tensor:.2g}, DRAM {dram:.2g}, engine {engine:.2g}"
        score = units.percent(means["real_utilization"])
        weighted = f"{score} (weights: {weights.format_map(means['weights'])})"
        screen.row(table, "Real Utilization", weighted)
        classes = [
            f"{label} {units.percent(share)}"
            for label, share in means["workload_classes"].items()
            if share >= 0.01
        ]
        screen.row(table, "Workload", "; ".join(classes[:_MOST_WORKLOAD_CLASSES]))
    elif means["busy_fraction"] is not None:
        activities = {
            "SM": means["sm_fraction"],
            "tensor": means["tensor_fraction"],
            "DRAM": means["dram_fraction"],
        }
        lacking = ", ".join(name for name, fraction in activities.items() if fraction is None)
        busy = f"Busy time is {units.percent(means['busy_fraction'])}; any kernel counts as busy."
        screen.row(
            table, "Real Utilization", f"unknown: no {lacking} activity was measured. {busy}"
        )
    unhealthy = [gpu for gpu in report["gpus"] if phrases.health_needs_a_word(gpu["health"])]
    for gpu in unhealthy[:_MOST_UNHEALTHY_GPUS]:
        status = f"{gpu['health']['status']} on GPU {phrases.gpu_label(report, gpu)}"
        screen.row(
            table, "Health", screen.text(f"{status}: {phrases.health(gpu['health'])}", "red")
        )
    if more := len(unhealthy[_MOST_UNHEALTHY_GPUS:]):
        screen.row(table, "", screen.text(f"and on {more:,} more: see --format json", "red"))
    return table
