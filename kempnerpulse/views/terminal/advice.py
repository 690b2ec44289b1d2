"""Findings and the corrected #SBATCH block, in the terminal."""

from __future__ import annotations

from rich.table import Table

from kempnerpulse.reports.model import FindingJson, Report, Suggestion
from kempnerpulse.views import phrases

from .screen import Screen


def show_findings(findings: list[FindingJson], currency: str | None, screen: Screen) -> None:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="bold", justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    for rank, finding in enumerate(findings, 1):
        ours = finding["fault"] == "job"
        heading = screen.text(finding["title"], "bold yellow" if ours else "bold red")
        screen.row(table, f"{rank}.", heading + screen.text(f"  [{finding['id']}]", "dim"))
        screen.row(table, "", finding["evidence"] + f" This is {phrases.NODES_FAULT}." * (not ours))
        if wasted := phrases.waste(finding["waste"], currency):
            screen.row(table, "", f"Wasted: {wasted}")
        screen.row(table, "→", finding["action"], style="cyan")
    screen.line()
    screen.show(table)


def show_suggestion(suggestion: Suggestion | None, screen: Screen) -> None:
    if suggestion:
        screen.line()
        screen.line(phrases.sbatch_heading(suggestion))
        for line in phrases.sbatch_lines(suggestion):  # Never wrapped, since it is pasted.
            screen.print(screen.text(line, "green"), soft_wrap=True)


def show_advice(report: Report, screen: Screen) -> None:
    if report["findings"]:
        show_findings(report["findings"], report["cost"]["currency"], screen)
        show_suggestion(report["suggestion"], screen)
    else:
        screen.line()
        screen.line(phrases.no_findings(report), "green" if report["judged"] else "dim")
