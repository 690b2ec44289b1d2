"""`kpulse recover`: sealing what is left in this node's spool."""

from __future__ import annotations

import fcntl
import os
import sys

import click

from kempnerpulse.archive.node.watchdog import open_lock, run_watched
from kempnerpulse.archive.sealer import Sealer
from kempnerpulse.core.config import find_file
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.trust import require_trusted
from kempnerpulse.core.units import count
from kempnerpulse.sampler.spool import switched_off, wait_for_lock

from .options import chosen, current_settings, site_options, warn


@click.command("recover")
@site_options
def command() -> None:
    """Seal what waits in this node's spool.

    That is what could not reach the store, and the runs whose epilog never came.
    """
    settings = current_settings()
    config = find_file(chosen("config")) or ""
    spool = settings.spool
    if settings.store is None:
        raise KpulseError("The configuration names no store to seal into.")
    os.environ.update(KPULSE_STORE=settings.store, OPENBLAS_NUM_THREADS="1")
    os.umask(0o077)
    try:
        os.makedirs(spool, exist_ok=True)
        require_trusted(spool, "spool")
        lock = open_lock(f"{spool}/sealer.lock")
    except PermissionError:
        raise KpulseError(f"Only root may recover the spool {spool}.") from None
    if not wait_for_lock(lock, fcntl.LOCK_EX, settings.store_patience_seconds):
        click.echo("This node's sealer is still at work.")
        return

    def work() -> bool:
        sealer = Sealer(spool, config, thorough=True)
        all_sealed = sealer.serve(lock)
        click.echo(f"Sealed {count(sealer.sealed, 'run')}.")
        if not all_sealed:
            warn(f"Kept {count(len(sealer.kept), 'run')}: {next(iter(sealer.kept.values()))}")
        return all_sealed or switched_off(spool)

    sys.exit(not run_watched(work, config, warn))
