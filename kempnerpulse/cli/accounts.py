from __future__ import annotations

import math
import sys

import click

from ..archive.store import Store
from ..config import Settings
from ..ledger.rollup import KEYS, roll_up
from ..ledger.segments import Ledger
from ..render.accounts import show_accounts
from ..render.console import Screen
from ..render.text import write_csv, write_json
from ..summary.prices import grid_intensity
from .options import Moment, current_settings, format_option, site_options, warn


@click.command("accounts")
@click.option("--since", type=Moment(), help="2026-03, 2026-03-01 or 30d. Default: the beginning.")
@click.option("--until", type=Moment(), help="The first moment left out.")
@click.option("--by", type=click.Choice(KEYS), default="account", show_default=True)
@format_option("text", "csv", "json")
@site_options
def command(since: float | None, until: float | None, by: str, output_format: str) -> None:
    """Roll jobs up to accounts."""
    since, until = -math.inf if since is None else since, math.inf if until is None else until
    if since >= until:
        raise click.UsageError("--since must be before --until.")
    show(current_settings(), by, output_format, since, until)


def show(
    settings: Settings,
    by: str,
    output_format: str,
    since: float = -math.inf,
    until: float = math.inf,
) -> None:
    rows = roll_up(Ledger(Store(settings.store_path), warn), settings, by, since, until)
    if not rows:
        warn(f"No job in {settings.store_path} matches.")
    if output_format == "json":
        write_json(rows, sys.stdout)
    elif rows and output_format == "csv":
        write_csv(list(rows[0]), rows, sys.stdout)
    elif rows:
        grid = grid_intensity(settings.carbon)
        factors = f"PUE {settings.energy.pue:g}; {grid.grams_per_kwh:g} g/kWh ({grid.source})."
        show_accounts(rows, by, factors, Screen(sys.stdout))
