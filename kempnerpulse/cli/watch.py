"""`kpulse watch`: following a running job's report."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import suppress

import click

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.choice import Choice, choose_job, of_same_job
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.latest import latest_job
from kempnerpulse.reports.lookup import NotYet
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.running import has_more_to_run
from kempnerpulse.reports.stacks.recorded import add_stacks
from kempnerpulse.views.terminal.reports import show_reports
from kempnerpulse.views.terminal.screen import Screen

from .options import cluster_option, current_settings, fail, site_options, warn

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
@cluster_option
@site_options
def command(job: str | None, cluster: str | None, interval: float) -> None:
    """Follow a running job's report until the job ends.

    Without JOB, your latest job.
    """
    settings = current_settings()
    only_own = not job
    if not job:
        _, job, cluster = latest_job(settings, cluster)
    with suppress(KeyboardInterrupt):
        _watch(job, _looker(job, settings, cluster, only_own), interval, Screen(sys.stdout))


def _looker(
    job: str, settings: Settings, cluster: str | None, only_own: bool
) -> Callable[[], Choice]:
    """A function that gives the job's present reports. It keeps to the job once that has run."""
    followed: list[Report] = []

    def look() -> Choice:
        reports = find_reports(job, settings, fail, cluster, only_own, for_people=True)
        add_stacks(reports, settings)
        if not followed:
            choice = choose_job(reports)
            followed.extend(run for run in choice.runs if run["live"])
            return choice
        if runs := of_same_job(followed[0], reports):
            return Choice(runs, [])
        raise KpulseError(f"Job {job} no longer sends samples, and has no job file.")

    return look


def _watch(job: str, look: Callable[[], Choice], interval_seconds: float, screen: Screen) -> None:
    """Show the job's reports again and again, until they will not change any more."""
    shown: object = None  # The last message, or what the last reports said of the job's progress.
    may_be_missing_until = 0.0
    while True:
        try:
            choice = look()
        except NotYet as not_yet:
            may_be_missing_until = time.monotonic() + interval_seconds + _SEALING_SECONDS
            if shown != str(not_yet):
                shown = str(not_yet)
                warn(shown)
        except KpulseError:
            if time.monotonic() > may_be_missing_until:
                raise
        else:
            reports = choice.runs
            progress = [
                (r["job"]["id"], r["job"]["state"], r["job"]["elapsed_seconds"]) for r in reports
            ]
            if screen.is_terminal or progress != shown:
                _show(reports, screen, first=shown is None)
                if note := choice.note(job):
                    warn(note)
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
