"""`kpulse forget`: removing a person from the store."""

from __future__ import annotations

import sys

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result

from .options import current_settings, format_option, site_options, warn


@click.command("forget")
@click.argument("user")
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@format_option(RESULT_FORMATS)
@site_options
def command(user: str, dry_run: bool, output_format: str) -> None:
    """Remove a person's files and name. Totals stay the same.

    It cannot be undone.
    """
    from kempnerpulse.ledger.forget import forget

    settings = current_settings()
    Store(settings.store_path).require()
    if not Store.writable(settings).is_configured(settings):
        raise KpulseError(
            f"Cannot write to the store {settings.store_path}. Run this as root or as the "
            "service account."
        )
    done = forget(settings, user, dry_run, warn)
    files, runs = count(done.job_files, "job file"), count(done.runs, "run")
    if dry_run:
        lines = [f"Would delete {files}, and take the name {user} out of {runs}."]
    else:
        lines = [f"Deleted {files}. The ledger has {runs} under the name {done.pseudonym}."]
    if done.closed_months:
        lines.append(f"Closed months keep the name: {', '.join(done.closed_months)}.")
    lines += (f"{path} may still hold the name." for path in done.left)
    text = "\n".join(map(printable, lines))
    write_result(
        Result(done._asdict(), lambda out: click.echo(text, out)), output_format, sys.stdout
    )
