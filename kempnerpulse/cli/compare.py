"""`kpulse compare`: two runs side by side."""

from __future__ import annotations

import sys

import click

from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import require_one_member
from kempnerpulse.reports.compare import compare
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.model import Report
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result
from kempnerpulse.views.terminal.comparison import show_comparison
from kempnerpulse.views.terminal.screen import Screen

from .options import current_settings, fail, format_option, site_options


@click.command("compare")
@click.argument("a")
@click.argument("b")
@format_option(RESULT_FORMATS)
@site_options
def command(a: str, b: str, output_format: str) -> None:
    """Show two runs side by side, with what changed.

    A and B are job ids or job files. Of a requeued job, the last run is taken.
    """
    settings = current_settings()
    comparison = compare(_last_run(a, settings), _last_run(b, settings))
    result = Result(comparison, lambda out: show_comparison(comparison, Screen(out)))
    write_result(result, output_format, sys.stdout)


def _last_run(job: str, settings: Settings) -> Report:
    reports = find_reports(job, settings, fail)
    require_one_member(job, (report["job"]["id"] for report in reports))
    return reports[-1]
