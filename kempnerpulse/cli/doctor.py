from __future__ import annotations

import sys

import click

from ..doctor import examine, explain
from ..render.console import Screen
from ..render.doctor import show_checks
from ..render.text import write_json
from .options import chosen, format_option, site_options


@click.command("doctor")
@click.argument("job", required=False)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 3600),
    default=30,
    show_default=True,
    help="For Slurm, a file system or a driver to answer.",
)
@format_option("text", "json")
@site_options
def command(job: str | None, timeout: int, output_format: str) -> None:
    """Check kpulse on this machine, or say why JOB has no profile.

    Run it as root on a compute node to check everything. It exits with 1 if a check failed.
    """
    site = chosen("config"), chosen("store"), timeout
    checks = examine(*site) if job is None else explain(job, *site)
    if output_format == "json":
        write_json([check._asdict() for check in checks], sys.stdout)
    else:
        show_checks(checks, Screen(sys.stdout))
    sys.exit(any(check.status == "failed" for check in checks))
