"""`kpulse run`: profiling one command, without root or hooks."""

from __future__ import annotations

import os
import resource
import signal
import sys
from contextlib import suppress

import click

from kempnerpulse.archive.intake.command import describe, profile
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.reports.build import build_report
from kempnerpulse.reports.stacks.recorded import add_stacks
from kempnerpulse.views.formats import write_reports

from .options import current_settings, site_options, warn


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--job-id", metavar="ID", help="Default: the Slurm job's, else a new one.")
@click.option("--quiet", is_flag=True, help="Print no report.")
@click.option(
    "--stacks/--no-stacks",
    default=None,
    help="Record its Python stacks. Default: the site's setting.",
)
@click.argument("argv", metavar="[--] COMMAND...", nargs=-1, required=True)
@site_options
def command(job_id: str | None, quiet: bool, stacks: bool | None, argv: tuple[str, ...]) -> None:
    """Profile a command, without root or hooks.

    The report goes to standard error, and kpulse exits as the command does.
    """
    settings = current_settings()
    job = describe(argv, job_id, os.environ)
    exit_code, job_file = profile(argv, job, settings, _say, stacks=stacks)
    if job_file and not quiet:
        try:
            click.echo(err=True)
            reports = [build_report(read_summary(job_file), settings, file=job_file)]
            add_stacks(reports, settings)
            write_reports(reports, "text", sys.stderr)
            warn(f"Saved as {job_file}")
        except (Exception, SystemExit) as error:  # The command's status matters more.
            _say(f"Cannot show the report: {error}")
    if exit_code < 0:
        _die_of(-exit_code)
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)


def _say(message: str) -> None:
    """Print on standard error, if that is still open."""
    with suppress(OSError):
        warn(f"kpulse: {message}")


def _die_of(number: int) -> None:
    """End this process by the signal that ended the command, so that the caller sees the same."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The command's core is the one to keep.
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)
