"""`kpulse prune`: shrinking or deleting old job files."""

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
_VERBS = {
    "thin": ("Would thin", "Thinned"),
    "drop": ("Would drop", "Dropped"),
    "delete": ("Would delete", "Deleted"),
}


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
@click.option("--delete", is_flag=True, help="Delete the files. The ledger keeps their totals.")
@click.option("--dry-run", is_flag=True, help="List what would shrink or go, and change nothing.")
@format_option(RESULT_FORMATS)
@site_options
def command(
    ended_before: float,
    interval: int | None,
    drop: bool,
    delete: bool,
    dry_run: bool,
    output_format: str,
) -> None:
    """Thin or delete old job files. Statements stay the same."""
    from kempnerpulse.archive.jobfile.prune import prune
    from kempnerpulse.archive.store.stack_files import remove_old_stacks
    from kempnerpulse.ledger.retention import delete_old_files

    if drop and interval:
        raise click.UsageError("--drop keeps no samples, so it takes no --interval.")
    if delete and (drop or interval):
        raise click.UsageError("--delete keeps no file, so it takes neither --drop nor --interval.")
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
    if delete:
        pruned = delete_old_files(settings, ended_before, dry_run, refuse)
    else:
        pruned = prune(settings, ended_before, interval_seconds, dry_run, refuse)
    for one in pruned:
        files.append(one)
        if dry_run and output_format == "text":  # As they come, since a store can take long.
            sizes = f"{size(one.bytes_before)} to {size(one.bytes_after)}"
            click.echo(f"{printable(one.file)}: {sizes}")
    freed_bytes = sum(one.bytes_before - one.bytes_after for one in files)
    would, did = _VERBS["delete" if delete else "drop" if drop else "thin"]
    verb = would if dry_run else did
    what = count(len(files), "job file")
    text = f"{verb} {what if delete else f'the samples of {what}'}, freeing {size(freed_bytes)}."
    stack_files = remove_old_stacks(settings, ended_before, dry_run) if drop or delete else []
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
