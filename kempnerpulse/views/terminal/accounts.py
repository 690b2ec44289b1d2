"""Statements and lists of jobs in the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.ledger.queries import ListedRun
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.sections.accounts import statement_sections
from kempnerpulse.views.sections.job_list import job_list_section
from kempnerpulse.views.statement import Statement, unknown_energy

from .screen import Screen
from .tables import show_section


def show_statement(statement: Statement, screen: Screen) -> None:
    """Print a statement's tables, its warnings and its notes. An empty one prints nothing."""
    if not statement.groups:
        return
    total = statement.total().row()
    if total["simulated"]:
        screen.line(SIMULATED, "bold magenta")
    for section in statement_sections(statement):
        show_section(section, screen)
        screen.line()
    for warning in unknown_energy(statement.total()):
        screen.line(warning, "yellow")
    screen.line("CPU, Mem and GPU are efficiencies, weighted by resource-hours.", "dim")
    for note in statement.notes():
        screen.line(note, "dim")


def show_jobs(
    runs: Sequence[ListedRun], sorted_by: str, several_clusters: bool, screen: Screen
) -> None:
    """Print a line for each run. Long names are cut, but never an id."""
    if not runs:
        return
    if any(run["simulated"] for run in runs):
        screen.line(SIMULATED, "bold magenta")
    widest_name = 12 + max(0, screen.width - 100) // 3
    section = job_list_section(runs, sorted_by, several_clusters, screen.width, widest_name)
    table = screen.table(*section.headers, left=section.left)
    for row in section.rows:
        cells = [screen.text(cell) for cell in row.cells]
        for name in cells[1 : section.left]:
            name.truncate(widest_name, overflow="ellipsis")
        screen.row(table, *cells)
    screen.show(table)
    for note in section.notes:
        screen.line(note, "yellow")
