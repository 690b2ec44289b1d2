from __future__ import annotations

import click

from ..archive.files import as_service_account
from ..archive.meeting import finish_abandoned
from ..archive.store import Store
from ..ledger.segments import Ledger
from ..render.units import count
from .options import current_settings, site_options, warn


@click.command("sync")
@site_options
def command() -> None:
    """Bring the ledger up to date."""
    settings = current_settings()
    store = Store(settings.store_path)
    for path in finish_abandoned(store, settings):
        warn(f"Finished {path}, which was waiting for a node.")
    with as_service_account(settings):
        added = Ledger(store, warn).fold_in(settings.private)
    click.echo(f"Added {count(added, 'job file')} to the ledger.")
