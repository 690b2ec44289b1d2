"""`kpulse doctor`: checking an installation, or why a job has no profile."""

from __future__ import annotations

import sys

import click

from kempnerpulse.admin.doctor import examine, examine_cluster, explain
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result
from kempnerpulse.views.terminal.doctor import show_checks
from kempnerpulse.views.terminal.screen import Screen

from .options import chosen, format_option, site_options


@click.command("doctor")
@click.argument("job", required=False)
@click.option("--cluster", is_flag=True, help="Check all nodes, by what they have sent.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 3600),
    default=30,
    show_default=True,
    help="For Slurm, a file system or a driver to answer.",
)
@format_option(RESULT_FORMATS)
@site_options
def command(job: str | None, cluster: bool, timeout: int, output_format: str) -> None:
    """Check kpulse on this machine, or say why JOB has no profile.

    Run it as root on a compute node to check everything. It exits with 1 if a check failed.
    """
    site = chosen("config"), chosen("store"), timeout
    if cluster and job:
        raise click.UsageError("--cluster checks all nodes, and takes no name or job.")
    if job is None:
        checks = examine_cluster(*site) if cluster else examine(*site)
    else:
        checks = explain(job, *site)
    listed = [check._asdict() for check in checks]
    result = Result(listed, lambda out: show_checks(checks, Screen(out)))
    write_result(result, output_format, sys.stdout)
    sys.exit(any(check.status == "failed" for check in checks))
