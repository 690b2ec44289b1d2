"""Several reports: each on its own, or an array's, a heterogeneous or a requeued job's as one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.table import Table

from kempnerpulse.core import units
from kempnerpulse.core.job import whole_id
from kempnerpulse.reports import arrays
from kempnerpulse.reports.model import Report, Waste
from kempnerpulse.views import phrases

from .advice import show_findings, show_suggestion
from .job import bars, show_heading, show_report
from .outliers import Column, Row, add_rows, add_spread
from .screen import Screen

_MOST_IN_FULL, _MOST_LISTED, _MOST_WORST = 3, 8, 5
_COLUMNS = (
    Column("Time", "elapsed_seconds", units.duration),
    Column("CPU", "cpu_efficiency", units.percent),
    Column("Memory", "memory_efficiency", units.percent),
    Column("GPU", "gpu_busy_fraction", units.percent),
    Column("Energy", "total_joules", units.energy),
)


def show_reports(reports: Sequence[Report], screen: Screen) -> None:
    for at, (kind, runs) in enumerate(arrays.group_runs(reports)):
        if at:
            screen.rule(style="dim")
        if kind == "single":
            show_report(runs[0], screen)
        elif kind == "requeued":
            _show_requeued(runs, screen)
        else:
            _show_members(kind, runs, screen)


def _row(name: str, report: Report) -> Row:
    return [name, report["job"]["state"] or "unknown"], arrays.figures(report)._asdict()


def _table(noun: str, reports: Sequence[Report], screen: Screen) -> tuple[Table, list[Column]]:
    gpus = any(report["job"]["gpus"] or report["gpus"] for report in reports)
    columns = [column for column in _COLUMNS if gpus or column.header != "GPU"]
    return screen.table(noun, "State", *(column.header for column in columns), left=2), columns


def _footprint(whole: arrays.Figures, currency: str | None) -> str:
    spent: Waste = {
        "gpu_hours": whole.gpu_hours,
        "core_hours": whole.core_hours,
        "memory_gib_hours": None,
        "energy_kwh": (whole.total_joules or 0) / 3.6e6,
        "co2_grams": whole.co2_grams,
        "cost": whole.cost,
    }
    return f"In all: {phrases.waste(spent, currency) or 'nothing'}"


def _show_requeued(runs: list[Report], screen: Screen) -> None:
    for report in runs if len(runs) <= _MOST_IN_FULL else runs[-1:]:
        show_report(report, screen)
        screen.rule(style="dim")
    whole, (table, columns) = arrays.totals(runs), _table("Run", runs, screen)
    screen.line(f"All {len(runs)} runs of job {runs[0]['job']['id']}", "bold")
    add_rows(table, columns, [_row(str(at), run) for at, run in enumerate(runs, 1)], screen)
    screen.row(table, "total", "", *(c.spell(getattr(whole, c.key)) for c in columns), style="bold")
    screen.show(table)
    screen.line(_footprint(whole, runs[0]["cost"]["currency"]))


def _show_members(kind: arrays.GroupKind, members: list[Report], screen: Screen) -> None:
    first, whole = members[0], arrays.totals(members)
    job_id, noun = whole_id(first["job"]["id"]), "task" if kind == "array" else "component"
    what = "Array" if kind == "array" else "Heterogeneous job"
    title = f"{what} {job_id}  {first['job']['name'] or ''}"
    states = arrays.states(members)
    state = (
        ", ".join(f"{n:,} {name}" for name, n in states.most_common())
        if len(states) > 1
        else next(iter(states))
    )
    show_heading(
        title.strip(), state, {**first, "simulated": any(m["simulated"] for m in members)}, screen
    )
    count = units.count(len({member["job"]["id"] for member in members}), noun)
    screen.line(
        f"{count}, each with {' · '.join(phrases.resources(first))}" if kind == "array" else count
    )
    screen.line()
    screen.show(bars(_efficiencies(whole), screen))
    screen.line()
    screen.show(_members(noun, members, screen))
    screen.line(_footprint(whole, first["cost"]["currency"]))
    if findings := arrays.common_findings(members):
        show_findings(findings, first["cost"]["currency"], screen)
    if kind == "array":
        show_suggestion(arrays.common_suggestion(members), screen)
    screen.line()
    if unprofiled := sum(not member["profiled"] for member in members):
        screen.line(f"{unprofiled:,} NOT PROFILED: from accounting, with modelled energy.", "dim")
    screen.line(
        f"For one {noun} in full: kpulse report {arrays.worst_first(members)[0]['job']['id']}",
        "dim",
    )


def _efficiencies(whole: arrays.Figures) -> Iterator[tuple[str, float | None, str]]:
    yield "CPU", whole.cpu_efficiency, f"of {units.figure(whole.core_hours)} core-hours"
    yield (
        "Memory",
        whole.memory_efficiency,
        f"largest peak {units.size(whole.memory_peak_bytes)}",
    )
    if whole.gpu_hours:
        yield "GPU", whole.gpu_busy_fraction, f"of {units.figure(whole.gpu_hours)} GPU-hours"
    yield "Time", whole.time_efficiency, "of the limits"


def _members(noun: str, members: list[Report], screen: Screen) -> Table:
    table, columns = _table(noun.title(), members, screen)
    if len(members) > _MOST_LISTED:
        started = [member for member in members if member["job"]["elapsed_seconds"]] or members
        add_spread(table, columns, [_row("", member) for member in started], screen)
        screen.row(table, "Worst", style="bold")
        members = arrays.worst_first(members)[:_MOST_WORST]
    add_rows(table, columns, [_row(member["job"]["id"], member) for member in members], screen)
    return table
