"""`kpulse top`: the running jobs, the most wasteful first."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TextIO

import click

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.top.look import GROUPINGS, look_at_cluster, sees_only_own_jobs
from kempnerpulse.reports.top.model import GroupRow, JobRow, Top
from kempnerpulse.views.formats import TABLE_FORMATS, Listing, write_listing

from .options import current_settings, format_option, site_options, warn
from .selection import filter_options, selected

_ROWS_OF_TEXT = 25


@click.command("top")
@click.option("--by", type=click.Choice(GROUPINGS), help="A row for each of these, not each job.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help="0 for all. Default: a screenful of text, and all in JSON or CSV.",
)
@click.option(
    "--interval",
    type=click.FloatRange(1, 86400),
    default=15,
    metavar="SECONDS",
    show_default=True,
    help="Between looks, on a terminal.",
)
@click.option("--once", is_flag=True, help="Look once, even on a terminal.")
@filter_options
@format_option(TABLE_FORMATS)
@site_options
def command(
    by: str | None,
    limit: int | None,
    interval: float,
    once: bool,
    output_format: str,
    **filters: tuple[str, ...],
) -> None:
    """Show what the running jobs are doing, the most wasteful first."""
    settings = current_settings()
    look = partial(look_at_cluster, settings, selected(None, None, filters).filters, by)
    top = look()
    if sees_only_own_jobs(settings):
        warn(f"The store {settings.store_path} is private: you see only your own jobs.")
    if not settings.sampler.live_interval_seconds:
        warn("Nodes send no live data, since sampler.live_interval_seconds is 0.")
    if output_format == "text" and sys.stdout.isatty() and not once:
        with suppress(KeyboardInterrupt):
            _refresh(top, look, limit, interval)
    else:
        write_listing(_listing(top, limit), output_format, sys.stdout)


def _listing(top: Top, limit: int | None) -> Listing:
    def show(out: TextIO) -> None:
        # Imported here, so that JSON and CSV do not wait for rich.
        from kempnerpulse.views.terminal.screen import Screen
        from kempnerpulse.views.terminal.top import show_top

        show_top(top, _ROWS_OF_TEXT if limit is None else limit or None, Screen(out))

    rows: list[Mapping[str, object]] = [*top.jobs]
    columns = list(JobRow.__annotations__)
    if top.by:
        rows = [{top.by: name, **row} for name, row in top.groups]
        columns = [top.by, *GroupRow.__annotations__]
    return Listing(rows[: limit or None], show, columns, long=True)


def _refresh(top: Top, look: Callable[[], Top], limit: int | None, interval_seconds: float) -> None:
    """Show a new look again and again. One that fails shows its cause, and no old figures."""
    from kempnerpulse.views.terminal.screen import Screen
    from kempnerpulse.views.terminal.top import LINES_AROUND_ROWS, show_top

    screen = Screen(sys.stdout)
    latest: Top | KpulseError = top
    while True:
        screenful = max(1, screen.height - LINES_AROUND_ROWS)
        with screen:  # All at once, so that nothing flickers.
            screen.clear()
            if isinstance(latest, KpulseError):
                screen.line(latest, "red")
            else:
                show_top(latest, screenful if limit is None else limit or None, screen)
        time.sleep(interval_seconds)
        try:
            latest = look()
        except KpulseError as error:
            latest = error
