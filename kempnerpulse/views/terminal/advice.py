"""Findings and the corrected #SBATCH block, in the terminal."""

from __future__ import annotations

from kempnerpulse.reports.finding_model import FindingJson
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.suggestion_model import Suggestion
from kempnerpulse.views import phrases

from .grid import REMARK, Column, Grid
from .screen import Screen


def show_findings(findings: list[FindingJson], currency: str | None, screen: Screen) -> None:
    """Print a numbered list of findings."""
    table = Grid(Column("right", "bold"), REMARK, gap=1)
    for rank, finding in enumerate(findings, 1):
        is_nodes_fault = finding["fault"] == "node"
        blame = f" This is {phrases.NODES_FAULT}." if is_nodes_fault else ""
        heading = screen.text(finding["title"], "bold red" if is_nodes_fault else "bold yellow")
        screen.row(table, f"{rank}.", heading + screen.text(f"  [{finding['id']}]", "dim"))
        screen.row(table, "", finding["evidence"] + blame)
        if wasted := phrases.waste(finding["waste"], currency):
            screen.row(table, "", f"Wasted: {wasted}")
        screen.row(table, "→", finding["action"], style="cyan")
    screen.line()
    screen.show(table)


def show_suggestion(suggestion: Suggestion | None, screen: Screen) -> None:
    """Print the `#SBATCH` block, if there is one."""
    if suggestion:
        from kempnerpulse.views import sbatch_block

        screen.line()
        screen.line(sbatch_block.sbatch_heading(suggestion))
        for line in sbatch_block.sbatch_lines(suggestion):  # Never wrapped, since it is pasted.
            screen.print(screen.text(line, "green"), soft_wrap=True)


def show_advice(report: Report, screen: Screen) -> None:
    """Print a run's findings and its suggestion, or say why it has none."""
    if report["findings"]:
        show_findings(report["findings"], report["cost"]["currency"], screen)
        show_suggestion(report["suggestion"], screen)
    else:
        screen.line()
        screen.line(phrases.no_findings(report), "green" if report["judged"] else "dim")
