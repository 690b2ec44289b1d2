"""`kpulse run`: profiling one command, without root or hooks."""

from __future__ import annotations

import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO, cast

import click

from kempnerpulse.archive.intake.command import describe, profile
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.reports.build import build_report
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.stacks.recorded import add_stacks
from kempnerpulse.views.formats import REPORT_FORMATS, write_reports

from .options import chosen, current_settings, format_option, site_options, warn


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--job-id", metavar="ID", help="Default: the Slurm job's, else a new one.")
@click.option("--name", metavar="NAME", help="What to call it. Default: the program's name.")
@format_option(REPORT_FORMATS)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    help="Write the report to this file, or with - to standard output.",
)
@click.option("--quiet", is_flag=True, help="Print no report.")
@click.option(
    "--stacks/--no-stacks",
    default=None,
    help="Record its Python stacks. Default: the site's setting.",
)
@click.argument("argv", metavar="[--] COMMAND...", nargs=-1, required=True)
@site_options
def command(
    job_id: str | None,
    name: str | None,
    output_format: str,
    output: str | None,
    quiet: bool,
    stacks: bool | None,
    argv: tuple[str, ...],
) -> None:
    """Profile a command, without root or hooks.

    The report goes to standard error, and kpulse exits as the command does.
    """
    settings = current_settings()
    if output_format == "html" and not output:
        raise click.UsageError("A page is too large for a terminal. Add -o FILE.html.")
    # Click has checked one that exists, such as /dev/stdout.
    is_new = output and output != "-" and not os.path.exists(output)
    if is_new and not os.access(f"{Path(output or '').parent}/", os.W_OK):
        raise click.UsageError(f"Cannot write to the directory of {output!r}.")
    job = describe(argv, job_id, os.environ, name)
    site = chosen("config"), chosen("store")

    def show(job_file: Path) -> None:
        if quiet and not output:
            return
        try:
            reports = [build_report(read_summary(job_file), settings, file=job_file)]
            add_stacks(reports, settings)
            _write(reports, output_format, output)
            if not quiet and (output or output_format == "text"):
                warn(f"Saved as {job_file}")
        except (Exception, SystemExit) as error:  # The command's status matters more.
            _say(f"Cannot show the report: {error}")

    exit_code, _ = profile(argv, job, settings, _say, stacks=stacks, site=site, show=show)
    if exit_code < 0:
        _die_of(-exit_code)
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)


def _write(reports: list[Report], output_format: str, output: str | None) -> None:
    if output:
        with click.open_file(output, "w", encoding="utf-8", errors="replace") as out:
            write_reports(reports, output_format, cast(TextIO, out))
    else:
        click.echo(err=True)
        write_reports(reports, output_format, sys.stderr)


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
