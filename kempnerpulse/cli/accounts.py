from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count
from kempnerpulse.ledger import rollup
from kempnerpulse.ledger.queries import current_ledger
from kempnerpulse.views.statement import Statement

from .options import current_settings, format_option, site_options, warn
from .selection import selected, selection_options

_SPELLED = ", ".join(key.replace("_", "-") for key in rollup.KEYS)


def _keys(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    keys = [key.strip().lower().replace("-", "_") for text in texts for key in text.split(",")]
    if not set(keys) <= set(rollup.KEYS):
        raise click.BadParameter(f"choose from {_SPELLED}.")
    return list(dict.fromkeys(keys))


@click.command("accounts")
@click.option("--by", metavar="KEY[,KEY]", multiple=True, callback=_keys, help=f"{_SPELLED}.")
@click.option("--tree", is_flag=True, help="Sum up Slurm's hierarchy of accounts.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="By energy; the rest as Others.")
@click.option("--output-dir", metavar="DIR", help="Write a statement for each account.")
@selection_options
@format_option("text", "csv", "json")
@site_options
def command(
    by: list[str],
    tree: bool,
    top: int | None,
    output_dir: str | None,
    output_format: str,
    **options: Any,
) -> None:
    """Roll jobs up to accounts."""
    settings, selection = current_settings(), selected(options)
    keys = list(dict.fromkeys(["account", *(by or ["user"])])) if output_dir else by or ["account"]
    if (tree and (keys != ["account"] or top)) or (top and output_dir):
        raise click.UsageError(
            "Use only one of --tree, --top and --output-dir, and --tree without --by."
        )
    with current_ledger(Store(settings.store_path), warn) as ledger:
        groups, parents = (
            rollup.roll_up(ledger, settings, keys, selection),
            ledger.files.account_parents.read(),
        )
        if selection.bounded and (undated := rollup.count_undated(ledger, selection)):
            warn(f"Left out: {count(undated, 'run')} without a date.")
    if tree and not parents:
        raise KpulseError(
            "The ledger has no hierarchy of accounts. `kpulse sync` gets it from Slurm."
        )
    if not groups:
        warn(f"No job in {settings.store_path} matches.")
    statement = Statement(
        settings,
        selection,
        keys,
        rollup.top(groups, top) if top else groups,
        parents if tree else None,
    )
    if output_dir:
        paths = statement.write_each_account(output_format, Path(output_dir))
        warn(f"Wrote {count(len(paths), 'statement')} to {output_dir}.")
        written = {path.name for path in paths} | {"factors.txt"}
        if older := sorted({path.name for path in Path(output_dir).glob("*")} - written):
            warn(f"It also holds {count(len(older), 'older file')}, such as {older[0]}.")
    else:
        statement.write(output_format, sys.stdout, warn)
