"""`kpulse stack`: the Python stacks of a running job."""

from __future__ import annotations

import sys

import click

from kempnerpulse.views.formats import RESULT_FORMATS, write_result

from .options import current_settings, format_option, site_options


@click.command("stack")
@click.argument("job")
@format_option(RESULT_FORMATS)
@site_options
def command(job: str, output_format: str) -> None:
    """Show where a running job's Python processes are.

    Equal stacks are grouped, and a rank that differs from the others comes first. The job is not
    paused. The exit status is 1 if no stack could be read.
    """
    from kempnerpulse.reports.stacks.snapshot import take_snapshot
    from kempnerpulse.views.stacks import stacks_result

    snapshot = take_snapshot(job, current_settings().stacks.py_spy)
    write_result(stacks_result(snapshot), output_format, sys.stdout)
    sys.exit(0 if snapshot.groups else 1)
