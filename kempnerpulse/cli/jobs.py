"""`kpulse jobs`: a list of runs from the ledger."""

from __future__ import annotations

import sys

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.caller import user_name
from kempnerpulse.ledger.pricing.tariff import tariff_of
from kempnerpulse.ledger.queries import SORTS, current_ledger, list_runs, warn_of_unmatched
from kempnerpulse.reports.clusters import are_several, unknown_cluster
from kempnerpulse.views.formats import TABLE_FORMATS
from kempnerpulse.views.listings import write_jobs
from kempnerpulse.views.phrases import price_mistake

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
@format_option(TABLE_FORMATS)
@site_options
def command(
    everyone: bool,
    sort: str,
    reverse: bool,
    limit: int,
    output_format: str,
    since: float | None,
    until: float | None,
    **filters: tuple[str, ...],
) -> None:
    """List jobs with their efficiencies: by default, your latest."""
    only_own = not (everyone or filters["user"] or filters["account"])
    if only_own:
        filters["user"] = (user_name(),)
    settings = current_settings()
    if mistake := tariff_of(settings).mistake:
        warn(price_mistake(mistake))
    selection = selected(since, until, filters)
    store = Store(settings.store_path)
    private = store.hides_others()
    if private and not only_own:
        warn(f"The store {store.root} is private: you see only your own jobs.")
    with current_ledger(store.visible(), warn, live=selection) as ledger:
        # One run over the limit shows that there are more.
        runs = list_runs(ledger, settings, selection, sort, reverse, limit + 1 if limit else 0)
        clusters = ledger.clusters()
        others = {**selection.filters, "cluster": ()}  # An unknown cluster has its own warning.
        warn_of_unmatched(ledger, selection._replace(filters=others), warn)
    for name in selection.filters["cluster"]:
        if name not in (*clusters, "unknown"):
            warn(unknown_cluster(name, clusters))
    if not runs:
        hint = "" if private else "; --all lists everyone's"
        warn(f"No job of {user_name()} matches{hint}." if only_own else "No job matches.")
    if limit and len(runs) > limit:
        warn(f"These are the first {limit}; --limit 0 lists all.")
        runs.pop()
    write_jobs(runs, SORTS[sort], are_several(clusters), output_format, sys.stdout)
