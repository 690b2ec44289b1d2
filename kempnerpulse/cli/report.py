from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TextIO

import click

from ..config import Weights, parse_weights
from ..errors import KpulseError
from ..render.text import write_json
from ..reports import find_reports
from ..summary.report import Report
from .options import current_settings, format_option, site_options, warn


def _weights(_: click.Context, __: click.Parameter, text: str | None) -> Weights | None:
    if text is None:
        return None
    value: object = text
    with suppress(ValueError):
        value = [float(number) for number in text.split(",")]
    try:
        return parse_weights(value)
    except ValueError as wanted:
        raise click.BadParameter(f"it must be {wanted}.") from None


@click.command("report")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@format_option("text", "json")
@click.option(
    "--weights",
    metavar="W",
    callback=_weights,
    help="Of Real Utilization: ai, hpc, mem or SM,TENSOR,DRAM,ENGINE.",
)
@site_options
def command(jobs: tuple[str, ...], output_format: str, weights: Weights | None) -> None:
    """Show a job's efficiency, energy and CO2.

    JOB is an id (123, 123_7, 123+1) or the path of a job file.
    """
    settings, reports, errors = current_settings(), [], list[KpulseError]()
    if weights:
        settings = replace(settings, gpu=replace(settings.gpu, weights=weights))
    for job in jobs:
        try:
            reports += find_reports(job, settings, errors.append)
        except KpulseError as error:  # The other jobs are still reported.
            errors.append(error)
    if reports and output_format == "json":
        write_json(reports, sys.stdout)
    elif reports:
        show(reports, sys.stdout)
    for failure in errors:
        warn(f"Error: {failure}")
    sys.exit(bool(errors))


def show(reports: Sequence[Report], out: TextIO) -> None:
    from ..render.console import Screen
    from ..render.report import show_report

    screen = Screen(out)
    for at, report in enumerate(reports):
        if at:
            screen.rule(style="dim")
        show_report(report, screen)
