"""Several reports: each on its own, or an array's, a heterogeneous or a requeued job's as one."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.reports import arrays
from kempnerpulse.reports.model import Report
from kempnerpulse.views import phrases, together
from kempnerpulse.views.sections.runs import members_section, requeued_section

from .advice import show_findings, show_suggestion
from .job import efficiency_bars, show_heading, show_report
from .screen import Screen
from .tables import show_section

_MOST_RUNS_IN_FULL = 3


def show_grouped(reports: Sequence[Report], screen: Screen) -> None:
    """Print each job of these reports, with a rule between one and the next."""
    for at, (kind, runs) in enumerate(arrays.group_runs(reports)):
        if at:
            screen.rule(style="dim")
        if kind == "single":
            show_report(runs[0], screen)
        elif kind == "requeued":
            _show_requeued(runs, screen)
        else:
            _show_members(runs, screen, is_array=kind == "array")


def _show_requeued(runs: list[Report], screen: Screen) -> None:
    for report in runs if len(runs) <= _MOST_RUNS_IN_FULL else runs[-1:]:
        show_report(report, screen)
        screen.rule(style="dim")
    screen.line(f"All {len(runs)} runs of job {runs[0]['job']['id']}", "bold")
    show_section(requeued_section(runs), screen)
    _show_total(runs, arrays.totals(runs), screen)


def _show_members(members: list[Report], screen: Screen, is_array: bool) -> None:
    """Print an array's tasks, or a heterogeneous job's components, as one job."""
    first = members[0]
    noun = together.noun(is_array)
    simulated = any(member["simulated"] for member in members)
    show_heading(together.title(members, is_array), together.states(members), simulated, screen)
    if owner := phrases.owner(first):
        screen.line(owner)
    screen.line(together.allocation(members, is_array))
    for sentence in together.failures(members):
        screen.line(sentence, "red")

    totals = arrays.totals(members)
    screen.line()
    screen.show(efficiency_bars(together.efficiencies(totals), screen))
    screen.line()
    show_section(members_section(members, noun), screen)
    _show_total(members, totals, screen)

    if findings := arrays.common_findings(members):
        show_findings(findings, first["cost"]["currency"], screen)
    if is_array:
        show_suggestion(arrays.common_suggestion(members), screen)
    screen.line()
    for sentence in *together.unprofiled(members), *together.unread(members):
        screen.line(sentence, "dim")
    worst = arrays.worst_first(members)[0]
    command = f"kpulse report {worst['job']['id']}"
    if worst["several_clusters"] and worst["job"]["cluster"]:
        command += f" --cluster {worst['job']['cluster']}"
    screen.line(f"For one {noun} in full: {command}", "dim")


def _show_total(runs: list[Report], totals: arrays.Figures, screen: Screen) -> None:
    screen.line(together.in_all(runs, totals))
    for sentence in together.warnings(runs, totals):
        screen.line(sentence, "yellow")
