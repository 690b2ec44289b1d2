"""`kpulse watch`: following a running job's report."""

from __future__ import annotations

import sys
import time
from contextlib import suppress

import click

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.latest import latest_job
from kempnerpulse.reports.lookup import NotYet
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.running import has_more_to_run
from kempnerpulse.views.terminal.reports import show_reports
from kempnerpulse.views.terminal.screen import Screen

from .options import current_settings, fail, site_options, warn

_SEALING_SECONDS = 60  # For this long after its end, a job may be neither live nor in the store.


@click.command("watch")
@click.argument("job", required=False)
@click.option(
    "--interval",
    type=click.FloatRange(1, 86400),
    default=15,
    metavar="SECONDS",
    show_default=True,
    help="Between looks.",
)
@site_options
def command(job: str | None, interval: float) -> None:
    """Follow a running job's report until the job ends.

    Without JOB, your latest job.
    """
    settings = current_settings()
    with suppress(KeyboardInterrupt):
        _watch(job or latest_job(settings), settings, interval, Screen(sys.stdout))


def _watch(job: str, settings: Settings, interval_seconds: float, screen: Screen) -> None:
    """Show the job's reports again and again, until they will not change any more."""
    shown: object = None  # The last message, or what the last reports said of the job's progress.
    may_be_missing_until = 0.0
    while True:
        try:
            reports = find_reports(job, settings, fail)
        except NotYet as not_yet:
            may_be_missing_until = time.monotonic() + interval_seconds + _SEALING_SECONDS
            if shown != str(not_yet):
                shown = str(not_yet)
                warn(shown)
        except KpulseError:
            if time.monotonic() > may_be_missing_until:
                raise
        else:
            progress = [
                (r["job"]["id"], r["job"]["state"], r["job"]["elapsed_seconds"]) for r in reports
            ]
            if screen.is_terminal or progress != shown:
                _show(reports, screen, first=shown is None)
            if not has_more_to_run(job, reports):
                return
            shown = progress
            may_be_missing_until = time.monotonic() + interval_seconds + _SEALING_SECONDS
        time.sleep(interval_seconds)


def _show(reports: list[Report], screen: Screen, first: bool) -> None:
    with screen:  # All at once, so that nothing flickers.
        if screen.is_terminal:
            screen.clear()
        elif not first:
            screen.rule(style="dim")
        show_reports(reports, screen)
