from __future__ import annotations

import sys

import click

from ..config import Settings
from ..render.comparison import show_comparison
from ..render.console import Screen
from ..render.text import write_json
from ..reports import find_reports
from ..scheduler.job import require_one_member
from ..summary.comparison import compare
from ..summary.report import Report
from .options import current_settings, fail, format_option, site_options


@click.command("compare")
@click.argument("a")
@click.argument("b")
@format_option("text", "json")
@site_options
def command(a: str, b: str, output_format: str) -> None:
    """Show two runs side by side, with what changed.

    A and B are job ids or job files. Of a requeued job, the last run is taken.
    """
    settings = current_settings()
    comparison = compare(_last_run(a, settings), _last_run(b, settings))
    if output_format == "json":
        write_json(comparison, sys.stdout)
    else:
        show_comparison(comparison, Screen(sys.stdout))


def _last_run(job: str, settings: Settings) -> Report:
    reports = find_reports(job, settings, fail)
    require_one_member(job, (report["job"]["id"] for report in reports))
    return reports[-1]
