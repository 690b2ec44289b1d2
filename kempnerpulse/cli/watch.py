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
from kempnerpulse.views.terminal.job_array import show_reports
from kempnerpulse.views.terminal.screen import Screen

from .options import current_settings, fail, site_options, warn

_SEALING_SECONDS = 60  # Between a job's end and its file, it is in neither place.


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
    shown: object = None
    patient_until = 0.0
    while True:
        try:
            reports = find_reports(job, settings, fail)
        except KpulseError as error:
            if isinstance(error, NotYet):
                patient_until = time.monotonic() + interval_seconds + _SEALING_SECONDS
                if shown != str(error):
                    warn(shown := str(error))
            elif time.monotonic() > patient_until:
                raise
        else:
            news = [
                (r["job"]["id"], r["job"]["state"], r["job"]["elapsed_seconds"]) for r in reports
            ]
            if screen.is_terminal or news != shown:
                _show(reports, screen, first=shown is None)
            if not has_more_to_run(job, reports):
                return
            shown, patient_until = news, time.monotonic() + interval_seconds + _SEALING_SECONDS
        time.sleep(interval_seconds)


def _show(reports: list[Report], screen: Screen, first: bool) -> None:
    with screen:  # All at once, so that nothing flickers.
        if screen.is_terminal:
            screen.clear()
        elif not first:
            screen.rule(style="dim")
        show_reports(reports, screen)
