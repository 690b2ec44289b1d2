"""Several reports: each on its own, or an array's, a heterogeneous or a requeued job's as one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kempnerpulse.core import units
from kempnerpulse.core.job import whole_id
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.reports import arrays
from kempnerpulse.reports.finding_model import Waste
from kempnerpulse.reports.footprint import energy_total
from kempnerpulse.reports.model import Report
from kempnerpulse.views import energy_marks, phrases
from kempnerpulse.views.phrases import Efficiency
from kempnerpulse.views.sections.runs import accounting_notes, members_section, requeued_section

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
    noun = "task" if is_array else "component"
    kind = "Array" if is_array else "Heterogeneous job"
    title = f"{kind} {whole_id(first['job']['id'])}  {first['job']['name'] or ''}".strip()
    show_heading(title, _states(members), any(member["simulated"] for member in members), screen)
    if owner := phrases.owner(first):
        screen.line(owner)
    count = units.count(len({member["job"]["id"] for member in members}), noun)
    screen.line(f"{count}, each with {' · '.join(phrases.resources(first))}" if is_array else count)

    totals = arrays.totals(members)
    screen.line()
    screen.show(efficiency_bars(_efficiencies(totals), screen))
    screen.line()
    show_section(members_section(members, noun), screen)
    _show_total(members, totals, screen)

    if findings := arrays.common_findings(members):
        show_findings(findings, first["cost"]["currency"], screen)
    if is_array:
        show_suggestion(arrays.common_suggestion(members), screen)
    screen.line()
    if unprofiled := sum(not member["profiled"] for member in members):
        screen.line(f"{unprofiled:,} NOT PROFILED: from accounting, with modelled energy.", "dim")
    worst = arrays.worst_first(members)[0]
    command = f"kpulse report {worst['job']['id']}"
    if worst["several_clusters"] and worst["job"]["cluster"]:
        command += f" --cluster {worst['job']['cluster']}"
    screen.line(f"For one {noun} in full: {command}", "dim")


def _states(members: list[Report]) -> str:
    """The state that all members are in, or else how many are in each."""
    counts = arrays.states(members).most_common()
    if len(counts) == 1:
        return counts[0][0]
    return ", ".join(f"{count:,} {state}" for state, count in counts)


def _efficiencies(totals: arrays.Figures) -> Iterator[Efficiency]:
    core_hours = units.figure(totals.core_hours)
    yield Efficiency("CPU", totals.cpu_efficiency, f"of {core_hours} core-hours")
    peak = units.size(totals.memory_peak_bytes)
    yield Efficiency("Memory", totals.memory_efficiency, f"largest peak {peak}")
    if totals.gpu_hours:
        gpu_hours = units.figure(totals.gpu_hours)
        mark = energy_marks.gpu_mark(totals.gpu_from_accounting)
        yield Efficiency("GPU", totals.gpu_busy_fraction, f"of {gpu_hours} GPU-hours", mark)
    yield Efficiency("Time", totals.time_efficiency, "of the limits")


def _show_total(runs: list[Report], totals: arrays.Figures, screen: Screen) -> None:
    """Print what the runs used together, in the words that a finding has for its waste."""
    used: Waste = {
        "gpu_hours": totals.gpu_hours,
        "core_hours": totals.core_hours,
        "memory_gib_hours": None,
        "energy_kwh": ratio(totals.energy.joules, JOULES_PER_KWH),
        "co2_grams": totals.co2_grams,
        "cost": totals.cost,
        "unsampled_kwh": totals.energy.unsampled_joules / JOULES_PER_KWH,
        "energy_leaves_out": list(totals.energy.leaves_out),
        "cost_leaves_out": list(totals.cost_leaves_out),
    }
    amounts = phrases.amounts(used, runs[0]["cost"]["currency"])
    screen.line(f"In all: {amounts or 'nothing'}")
    energies = [totals.energy, *(energy_total(run["energy"]) for run in runs)]
    for sentence in [*energy_marks.legend(energies), *accounting_notes(runs)]:
        screen.line(sentence, "yellow")
