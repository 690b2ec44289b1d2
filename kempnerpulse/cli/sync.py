"""`kpulse sync`: bringing the ledger up to date."""

from __future__ import annotations

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings, find_file
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count
from kempnerpulse.ledger import rebuild as rebuilding
from kempnerpulse.ledger.sync import sync
from kempnerpulse.sources.slurm.client import SlurmUnavailable

from .options import chosen, current_settings, site_options, warn
from .selection import Moment


@click.command("sync")
@click.option("--since", type=Moment(), help="Ask Slurm from here. Default: from the last sync.")
@click.option("--rebuild", is_flag=True, help="Summarise every job file again from its samples.")
@click.option("--slurm", type=click.IntRange(1), metavar="N", help="Rebuild as N array tasks.")
@click.option("--shard", type=(int, int), hidden=True)
@click.option("--finish", is_flag=True, hidden=True)
@site_options
def command(
    since: float | None,
    rebuild: bool,
    slurm: int | None,
    shard: tuple[int, int] | None,
    finish: bool,
) -> None:
    """Bring the ledger up to date.

    It adds new job files, Slurm's accounting since the last sync, and the state of the nodes.
    """
    settings = current_settings()
    if slurm and not rebuild:
        raise click.UsageError("--slurm goes with --rebuild.")
    if rebuild:
        Store(settings.store_path).require()
    if not Store.writable(settings).is_configured(settings):
        raise KpulseError(
            f"Cannot write to the store {settings.store_path}. Sync as root or as the service "
            "account, which must own it."
        )
    if slurm:
        config = find_file(chosen("config"))
        site = ["--store", settings.store_path, *(["--config", config] if config else [])]
        rebuilding.begin_rebuild(settings)
        array_id, final_id = rebuilding.submit_rebuild(slurm, site)
        click.echo(f"Submitted array {array_id} and its final step {final_id}.")
    elif shard:
        number, shards = shard
        _, problems = rebuilding.rebuild_shard(settings, shards, number)
        click.echo("\n".join(problems), nl=False)
    elif finish:
        rebuilding.finish_rebuild(settings)
    elif rebuild:
        rebuilt = rebuilding.rebuild_here(settings, warn)
        click.echo(f"Summarised {count(rebuilt, 'job file')} again.")
    else:
        try:
            done = sync(settings, since, warn)
        except SlurmUnavailable as error:
            raise KpulseError(
                f"{str(error).rstrip('.')}. The ledger is as it was; the next sync catches up."
            ) from None
        click.echo(
            f"Synced {count(done.profiles, 'job file')}, "
            f"{count(done.records, 'accounting record')} and {count(done.nodes, 'node')}."
        )
        _write_comments(settings, since)


def _write_comments(settings: Settings, since: float | None) -> None:
    settings.require("jobstats")
    if settings.jobstats.write_admin_comment:
        from kempnerpulse.admin.admin_comment import write_comments

        click.echo(
            f"Wrote the AdminComment of {count(write_comments(settings, since, warn), 'job')}."
        )
