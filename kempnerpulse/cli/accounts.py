"""`kpulse accounts`: the jobs' use, energy and cost, summed by account or another key."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count
from kempnerpulse.ledger import rollup
from kempnerpulse.ledger.queries import current_ledger, warn_of_unmatched
from kempnerpulse.views.formats import TABLE_FORMATS
from kempnerpulse.views.listings import NOTES_FILE, write_each_account, write_statement
from kempnerpulse.views.statement import Statement

from .options import current_settings, format_option, site_options, warn
from .selection import selected, selection_options

_KEY_CHOICES = ", ".join(key.replace("_", "-") for key in rollup.KEYS)


def _parse_keys(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    keys = [key.strip().lower().replace("-", "_") for text in texts for key in text.split(",")]
    if not set(keys) <= set(rollup.KEYS):
        raise click.BadParameter(f"choose from {_KEY_CHOICES}.")
    return list(dict.fromkeys(keys))


@click.command("accounts")
@click.option(
    "--by", metavar="KEY[,KEY]", multiple=True, callback=_parse_keys, help=f"{_KEY_CHOICES}."
)
@click.option("--tree", is_flag=True, help="Sum up Slurm's hierarchy of accounts.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="The first; the rest as Others.")
@click.option("--sort", type=click.Choice(rollup.SORTS), help="The largest first. Default: energy.")
@click.option("--output-dir", metavar="DIR", help="Write a statement for each account.")
@selection_options
@format_option(TABLE_FORMATS)
@site_options
def command(
    by: list[str],
    tree: bool,
    top: int | None,
    sort: str | None,
    output_dir: str | None,
    output_format: str,
    since: float | None,
    until: float | None,
    **filters: tuple[str, ...],
) -> None:
    """Roll jobs up to accounts."""
    settings = current_settings()
    selection = selected(since, until, filters)
    keys = list(dict.fromkeys(["account", *(by or ["user"])])) if output_dir else by or ["account"]
    if (tree and (keys != ["account"] or top or sort)) or (top and output_dir):
        raise click.UsageError(
            "Use only one of --tree, --top and --output-dir, and --tree without --by or --sort."
        )
    with current_ledger(Store(settings.store_path), warn) as ledger:
        groups = rollup.roll_up(ledger, settings, keys, selection)
        warn_of_unmatched(ledger, selection, warn)
        parents = ledger.files.account_parents.read()
        if selection.bounded and (undated := rollup.count_undated(ledger, selection)):
            warn(f"Left out: {count(undated, 'run')} without a date.")
    if tree and not parents:
        raise KpulseError(
            "The ledger has no hierarchy of accounts. `kpulse sync` gets it from Slurm."
        )
    if not groups:
        warn(f"No job in {settings.store_path} matches.")
    if sort:
        groups = rollup.in_order(groups, sort)
    if top:
        groups = rollup.top(groups, top, sort or "energy")
    statement = Statement(settings, selection, keys, groups, parents if tree else None)
    if output_dir:
        _write_directory(statement, output_format, output_dir)
    else:
        write_statement(statement, output_format, sys.stdout, warn)


def _write_directory(statement: Statement, output_format: str, directory: str) -> None:
    paths = write_each_account(statement, output_format, Path(directory))
    warn(f"Wrote {count(len(paths), 'statement')} to {directory}.")
    written = {path.name for path in paths} | {NOTES_FILE}
    if older := sorted({path.name for path in Path(directory).glob("*")} - written):
        warn(f"It also holds {count(len(older), 'older file')}, such as {older[0]}.")
