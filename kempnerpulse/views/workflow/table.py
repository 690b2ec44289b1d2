"""A workflow as tables for people, and as rows for programs."""

from __future__ import annotations

from typing import TextIO

from kempnerpulse.reports.workflow.model import (
    TaskRow,
    task_row,
)
from kempnerpulse.views.export import as_csv, as_json
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.statement import unknown_energy
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.tables import show_section

from .model import WorkflowOutput
from .sections import heading, task_sections


def write_json(output: WorkflowOutput, out: TextIO) -> None:
    """Write a row for each kind of task."""
    as_json.write_json(list(map(task_row, output.workflow.tasks)), out)


def write_csv(output: WorkflowOutput, out: TextIO) -> None:
    """Write the same rows as CSV."""
    as_csv.write_csv(list(TaskRow.__annotations__), map(task_row, output.workflow.tasks), out)


def write_text(output: WorkflowOutput, out: TextIO) -> None:
    """Print what the tasks used, what they wasted, and what they should ask for."""
    screen = Screen(out)
    workflow = output.workflow
    total = workflow.total()
    screen.line(heading(workflow), "bold")
    if total.row()["simulated"]:
        screen.line(SIMULATED, "bold magenta")
    for section in task_sections(workflow, max(20, screen.width - 60)):
        if section.rows:
            screen.line()
            show_section(section, screen)
    screen.line()
    for warning in unknown_energy(total):
        screen.line(warning, "yellow")
    for note in output.statement.notes():
        if not note.startswith("Period: all time"):
            screen.line(note, "dim")
