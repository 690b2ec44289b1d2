"""`kpulse verify`: checking and repairing the ledger."""

from __future__ import annotations

import sys

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.verify import verify
from kempnerpulse.sources.slurm.client import SlurmUnavailable
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.verification import show_verification

from .options import current_settings, format_option, site_options
from .selection import Moment


@click.command("verify")
@click.option("--since", type=Moment(), help="Compare with Slurm from here. Default: all.")
@click.option("--until", type=Moment(), help="The first moment left out.")
@click.option("--repair", is_flag=True, help="Mend what is wrong. Nothing is deleted.")
@format_option(RESULT_FORMATS)
@site_options
def command(since: float | None, until: float | None, repair: bool, output_format: str) -> None:
    """Check that the ledger is whole and equals Slurm.

    It exits with 0 only if every file of the ledger is readable, every job file is in it and,
    where there is a Slurm, its CPU- and GPU-seconds by day and account equal Slurm's.
    """
    if since is not None and until is not None and since >= until:
        raise click.UsageError("--since must be before --until.")
    settings = current_settings()
    if repair and not Store.writable(settings).is_configured(settings):
        raise KpulseError(
            f"Cannot write to the store {settings.store_path}. Repair it as root or as the "
            "service account, which must own it."
        )
    try:
        verification = verify(settings, since, until, repair)
    except SlurmUnavailable as error:
        raise KpulseError(f"{str(error).rstrip('.')}. Verify again when Slurm answers.") from None
    result = Result(verification, lambda out: show_verification(verification, Screen(out)))
    write_result(result, output_format, sys.stdout)
    sys.exit(0 if verification["ok"] else 1)
