"""The sections with a row for each of several runs: an array's tasks, or a requeued job's runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.reports import arrays
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.wording import listed
from kempnerpulse.views import energy_marks, phrases

from .model import Column, Link, Row, Section, brief_columns, job_link, row_of, section_of
from .shorten import ranked_section, statistic_rows

_MOST_BRIEF_MEMBERS = 8
_MOST_WORST_MEMBERS = 5


class _Run(NamedTuple):
    """One row: a run, or the total of several."""

    label: str
    state: str
    figures: arrays.Figures
    job_name: str | None = None
    main_finding: str | None = None
    rank: int = 0  # The worst run has the lowest.
    link: Link | None = None


def runs_section(reports: Sequence[Report]) -> Section:
    """The full table of any runs. Their names are shown only if they differ."""
    names_differ = len({report["job"]["name"] for report in reports}) > 1
    ranks = {id(report): rank for rank, report in enumerate(arrays.worst_first(reports))}
    runs = [
        _Run(
            phrases.run_name(report["job"]),
            phrases.state(report),
            arrays.figures(report),
            job_name=report["job"]["name"] if names_differ else None,
            main_finding=report["findings"][0]["title"] if report["findings"] else None,
            rank=ranks[id(report)],
            link=job_link(report["job"]["id"], report["job"]["cluster"]),
        )
        for report in reports
    ]
    if arrays.failed_runs(reports) and len(runs) > _MOST_BRIEF_MEMBERS:
        runs.sort(key=lambda run: run.rank)
    section = ranked_section("Runs", _columns("Job", reports), runs, lambda run: run.rank, "worst")
    legend = energy_marks.legend(run.figures.energy for run in runs)
    return section._replace(notes=[*section.notes, *legend, *accounting_notes(reports)])


def accounting_notes(reports: Sequence[Report]) -> list[str]:
    """A sentence for each kind of figure in a table of runs that accounting gives badly.

    It also names the runs that a policy cancelled, of which accounting has only the state.
    """
    notes = energy_marks.gpu_legend(any(report["gpu"]["from_accounting"] for report in reports))
    if implausible := sum(report["cpu"]["implausible"] for report in reports):
        notes.append(phrases.implausible_cpu(implausible))
    if ids := [report["job"]["id"] for report in reports if report["cancelled_by_policy"]]:
        notes.append(f"The site's policy cancelled {listed(ids)} for doing no work.")
    return notes


def requeued_section(reports: Sequence[Report]) -> Section:
    """The brief table of a requeued job: each run by its number, and their total."""
    columns = brief_columns(_columns("Run", reports))
    runs = [_brief_run(report, str(number)) for number, report in enumerate(reports, 1)]
    section = section_of("Runs", columns, runs)
    total = row_of(columns, _Run("total", "", arrays.totals(reports)), "total")
    return section._replace(rows=[*section.rows, total])


def members_section(reports: Sequence[Report], noun: str) -> Section:
    """The brief table of an array's tasks or a job's components: each, or the spread and worst."""
    columns = brief_columns(_columns(noun.title(), reports))
    if len(reports) <= _MOST_BRIEF_MEMBERS:
        return section_of("Runs", columns, map(_brief_run, reports))
    started = [report for report in reports if report["job"]["elapsed_seconds"]] or reports
    statistics = statistic_rows(columns, [_brief_run(report) for report in started])
    worst = arrays.worst_first(reports)[:_MOST_WORST_MEMBERS]
    section = section_of("Runs", columns, map(_brief_run, worst))
    heading = Row(["Worst", *("" for _ in columns[1:])], "heading")
    return section._replace(rows=[*statistics, heading, *section.rows])


def _brief_run(report: Report, label: str | None = None) -> _Run:
    job = report["job"]
    return _Run(label or job["id"], job["state"] or "unknown", arrays.figures(report))


def _columns(first_header: str, reports: Sequence[Report]) -> list[Column[_Run]]:
    no_gpus = not any(map(phrases.has_gpus, reports))
    return [
        Column(first_header, lambda run: run.label, left=True, link=lambda run: run.link),
        Column("Name", lambda run: run.job_name, left=True, detail=True),
        Column("State", lambda run: run.state, left=True),
        Column("Main finding", lambda run: run.main_finding, left=True, detail=True),
        Column("Time", lambda run: run.figures.elapsed_seconds, units.duration),
        Column("CPU", lambda run: run.figures.cpu_efficiency, units.percent),
        Column("Memory", lambda run: run.figures.memory_efficiency, units.percent),
        Column(
            "GPU",
            lambda run: run.figures.gpu_busy_fraction,
            units.percent,
            detail=no_gpus,
            mark=lambda run: energy_marks.gpu_mark(run.figures.gpu_from_accounting),
        ),
        Column(
            "Energy",
            lambda run: run.figures.energy.joules,
            units.energy,
            mark=lambda run: energy_marks.mark(run.figures.energy),
        ),
    ]
