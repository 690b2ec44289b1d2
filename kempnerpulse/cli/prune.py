"""`kpulse prune`: shrinking old job files."""

from __future__ import annotations

import sys
import time

import click

from kempnerpulse.core.units import count, moment, size
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result

from .options import current_settings, format_option, site_options, warn
from .selection import Moment

_INTERVAL_SECONDS = 300


@click.command("prune")
@click.option(
    "--older-than",
    "ended_before",
    type=Moment(),
    required=True,
    metavar="AGE",
    help="Runs that ended before this: 90d, 26w or 2026-03-01.",
)
@click.option(
    "--interval",
    type=click.IntRange(1, 10**9),
    metavar="SECONDS",
    help=f"Keep a sample this often. Default: {_INTERVAL_SECONDS}.",
)
@click.option("--drop", is_flag=True, help="Keep no samples, and no recorded stacks.")
@click.option("--dry-run", is_flag=True, help="List what would shrink, and change nothing.")
@format_option(RESULT_FORMATS)
@site_options
def command(
    ended_before: float, interval: int | None, drop: bool, dry_run: bool, output_format: str
) -> None:
    """Thin or drop old runs' samples. Reports and statements stay the same."""
    from kempnerpulse.archive.jobfile.prune import prune
    from kempnerpulse.archive.store.stack_files import remove_old_stacks

    if drop and interval:
        raise click.UsageError("--drop keeps no samples, so it takes no --interval.")
    if ended_before > time.time():
        raise click.UsageError(
            f"--older-than names {moment(ended_before)}, in the future. An age needs a unit: 90d."
        )
    interval_seconds = None if drop else interval or _INTERVAL_SECONDS
    refused = []
    files = []

    def refuse(reason: str) -> None:
        refused.append(reason)
        warn(f"Left as it was: {reason}")

    settings = current_settings()
    for one in prune(settings, ended_before, interval_seconds, dry_run, refuse):
        files.append(one)
        if dry_run and output_format == "text":  # As they come, since a store can take long.
            sizes = f"{size(one.bytes_before)} to {size(one.bytes_after)}"
            click.echo(f"{printable(one.file)}: {sizes}")
    freed_bytes = sum(one.bytes_before - one.bytes_after for one in files)
    if drop:
        verb = "Would drop" if dry_run else "Dropped"
    else:
        verb = "Would thin" if dry_run else "Thinned"
    text = f"{verb} the samples of {count(len(files), 'job file')}, freeing {size(freed_bytes)}."
    stack_files = remove_old_stacks(settings, ended_before, dry_run) if drop else []
    if stack_files:
        stack_bytes = sum(one.size_bytes for one in stack_files)
        freed_bytes += stack_bytes
        text += f" {verb} {count(len(stack_files), 'stack file')} too, freeing {size(stack_bytes)}."
    listed = [one._asdict() for one in files]
    value = {
        "dry_run": dry_run,
        "bytes_freed": freed_bytes,
        "files": listed,
        "stack_files": [one._asdict() for one in stack_files],
    }
    write_result(Result(value, lambda out: click.echo(text, out)), output_format, sys.stdout)
    if refused:
        raise click.ClickException(f"{count(len(refused), 'job file')} could not be pruned.")
