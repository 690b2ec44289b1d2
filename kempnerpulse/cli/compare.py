"""`kpulse compare`: runs side by side."""

from __future__ import annotations

import sys

import click

from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import require_one_member
from kempnerpulse.reports.choice import choose_job
from kempnerpulse.reports.compare import compare
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.scaling import compared_runs
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result
from kempnerpulse.views.terminal.comparison import show_comparison, show_runs
from kempnerpulse.views.terminal.screen import Screen

from .options import current_settings, fail, format_option, site_options, warn


@click.command("compare")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@click.option(
    "--cluster",
    "clusters",
    metavar="NAME",
    multiple=True,
    help="Whose jobs are meant, where clusters share the store. Give it once, or for each job.",
)
@format_option(RESULT_FORMATS)
@site_options
def command(jobs: tuple[str, ...], clusters: tuple[str, ...], output_format: str) -> None:
    """Show runs side by side: what changed, and how a task scales.

    Each JOB is an id or a job file. Of a requeued job, the last run is taken. An array counts as
    one, and alone it stands for its tasks.
    """
    if len(clusters) not in (0, 1, len(jobs)):
        raise click.UsageError("Give --cluster once for all jobs, or once for each in their order.")
    settings = current_settings()
    whose = clusters if clusters[1:] else [clusters[0] if clusters else None] * len(jobs)
    groups = [_last_runs(job, cluster, settings) for job, cluster in zip(jobs, whose, strict=True)]
    if len(groups) == 1:
        groups = [[run] for run in groups[0]]
    if len(groups) == 1:
        raise click.UsageError("Give two jobs or more, or an array.")
    if list(map(len, groups)) == [1, 1] and jobs[1:]:
        comparison = compare(groups[0][0], groups[1][0])
        result = Result(comparison, lambda out: show_comparison(comparison, Screen(out)))
    else:
        rows = compared_runs(groups)
        result = Result({"runs": rows}, lambda out: show_runs(rows, groups, Screen(out)))
    write_result(result, output_format, sys.stdout)


def _last_runs(job: str, cluster: str | None, settings: Settings) -> list[Report]:
    """The last run of a job, or of each of an array's tasks."""
    choice = choose_job(find_reports(job, settings, fail, cluster))
    if note := choice.note(job):
        warn(note)
    by_id: dict[str, Report] = {}
    for report in choice.runs:
        facts = report["job"]
        earlier = by_id.get(facts["id"])
        # Accounting has no count of restarts, but a record of each run.
        if earlier and facts["restart_count"] is None:
            facts["restart_count"] = (earlier["job"]["restart_count"] or 0) + 1
        by_id[facts["id"]] = report
    if any("+" in member for member in by_id):  # Components run together, and do different work.
        require_one_member(job, by_id)
    return list(by_id.values())
