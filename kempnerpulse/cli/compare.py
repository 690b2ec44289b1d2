"""`kpulse compare`: two runs side by side."""

from __future__ import annotations

import sys

import click

from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import require_one_member
from kempnerpulse.reports.choice import choose_job
from kempnerpulse.reports.compare import compare
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.model import Report
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result
from kempnerpulse.views.terminal.comparison import show_comparison
from kempnerpulse.views.terminal.screen import Screen

from .options import current_settings, fail, format_option, site_options, warn


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.option(
    "--cluster",
    "clusters",
    metavar="NAME",
    multiple=True,
    help="Whose jobs are meant, where clusters share the store. Give it twice for A's and B's.",
)
@format_option(RESULT_FORMATS)
@site_options
def command(a: str, b: str, clusters: tuple[str, ...], output_format: str) -> None:
    """Show two runs side by side, with what changed.

    A and B are job ids or job files. Of a requeued job, the last run is taken.
    """
    if len(clusters) > 2:
        raise click.UsageError("Give --cluster once for both jobs, or twice for A and then B.")
    settings = current_settings()
    run_a = _last_run(a, clusters[0] if clusters else None, settings)
    run_b = _last_run(b, clusters[-1] if clusters else None, settings)
    comparison = compare(run_a, run_b)
    result = Result(comparison, lambda out: show_comparison(comparison, Screen(out)))
    write_result(result, output_format, sys.stdout)


def _last_run(job: str, cluster: str | None, settings: Settings) -> Report:
    choice = choose_job(find_reports(job, settings, fail, cluster))
    if note := choice.note(job):
        warn(note)
    require_one_member(job, (report["job"]["id"] for report in choice.runs))
    return choice.runs[-1]
