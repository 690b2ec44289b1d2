from __future__ import annotations

import sys
from typing import Any

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.queries import FILTERS, SORTS, current_ledger, list_runs
from kempnerpulse.sources.host.system import user_name
from kempnerpulse.views.export.plain import write_csv, write_json
from kempnerpulse.views.terminal.accounts import show_jobs
from kempnerpulse.views.terminal.screen import Screen

from .options import current_settings, format_option, site_options, warn
from .selection import selected, selection_options


@click.command("jobs")
@click.option("--all", "everyone", is_flag=True, help="Everyone's, as with --user or --account.")
@click.option(
    "--sort",
    type=click.Choice(list(SORTS)),
    default="start",
    help="Default: start, the latest first.",
)
@click.option("--reverse", is_flag=True, help="Smallest or oldest first.")
@click.option(
    "--limit", type=click.IntRange(0), metavar="N", default=25, show_default=True, help="0 for all."
)
@selection_options
@format_option("text", "csv", "json")
@site_options
def command(
    everyone: bool, sort: str, reverse: bool, limit: int, output_format: str, **options: Any
) -> None:
    """List jobs with their efficiencies: by default, your latest."""
    own = not (everyone or options["user"] or options["account"])
    settings, selection = (
        current_settings(),
        selected(options | ({"user": [user_name()]} if own else {})),
    )
    store = Store(settings.store_path)
    if (private := store.hides_others()) and not own:
        warn(f"The store {store.root} is private: you see only your own jobs.")
    with current_ledger(store.visible(), warn) as ledger:
        rows = list_runs(ledger, settings, selection, sort, reverse, limit and limit + 1)
    if not rows:
        hint = "" if private else "; --all lists everyone's"
        warn(f"No job of {user_name()} matches{hint}." if own else "No job matches.")
    if limit and len(rows) > limit:
        warn(f"These are the first {limit}; --limit 0 lists all.")
        rows.pop()
    if output_format == "json":
        write_json(rows, sys.stdout)
    elif output_format == "csv":
        write_csv(list(rows[0]) if rows else ["id", *FILTERS], rows, sys.stdout)
    elif rows:
        show_jobs(rows, SORTS[sort], Screen(sys.stdout))
