from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TextIO

import click

from ..archive.lookup import find_runs
from ..errors import KpulseError
from ..render.text import write_json
from ..summary.report import Report, build_report
from .options import current_settings, format_option, site_options, warn


@click.command("report")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@format_option("text", "json")
@site_options
def command(jobs: tuple[str, ...], output_format: str) -> None:
    """Show a job's efficiency, energy and CO2.

    JOB is an id (123, 123_7, 123+1) or the path of a job file.
    """
    settings, reports, failed = current_settings(), [], False
    for job in jobs:
        try:
            reports += [build_report(summary, settings) for _, summary in find_runs(job, settings)]
        except KpulseError as error:  # The other jobs are still reported.
            warn(f"Error: {error}")
            failed = True
    if reports and output_format == "json":
        write_json(reports, sys.stdout)
    elif reports:
        show(reports, sys.stdout)
    sys.exit(failed)


def show(reports: Sequence[Report], out: TextIO) -> None:
    from ..render.console import Screen
    from ..render.report import show_report

    screen = Screen(out)
    for at, report in enumerate(reports):
        if at:
            screen.rule(style="dim")
        show_report(report, screen)
