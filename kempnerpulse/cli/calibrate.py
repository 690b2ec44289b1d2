"""`kpulse calibrate`: measuring and tuning the sampler on this node."""

from __future__ import annotations

import os
import sys

import click

from kempnerpulse.admin.calibration.controller import calibrate
from kempnerpulse.admin.calibration.plan import LEVELS
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result
from kempnerpulse.views.terminal.calibration import show_calibration
from kempnerpulse.views.terminal.screen import Screen

from .options import chosen, format_option, site_options, warn


def _positive(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < float("inf"):
        raise click.BadParameter("give a positive number of seconds.")
    return value


@click.command("calibrate")
@click.option(
    "--level",
    type=click.Choice(list(LEVELS)),
    default="standard",
    show_default=True,
    help="About 30 s, 2 min or 7 min.",
)
@click.option(
    "--budget", type=float, metavar="SECONDS", callback=_positive, help="Another deadline."
)
@format_option(RESULT_FORMATS)
@site_options
def command(level: str, budget: float | None, output_format: str) -> None:
    """Measure what the sampler costs here, and tune it.

    This keeps all its CPUs busy, so run it on an idle node or in a job of its own. An admin's run
    publishes for the site, and anyone else's for their own `kpulse run`.
    """
    environ = dict(os.environ)
    if config := chosen("config"):
        environ["KPULSE_CONFIG"] = config
    if store := chosen("store"):
        environ["KPULSE_STORE"] = store
    report = calibrate(level, budget, environ=environ, progress=warn).as_dict()
    result = Result(report, lambda out: show_calibration(report, Screen(out)))
    write_result(result, output_format, sys.stdout)
