"""`kpulse report`: the report of one or more jobs."""

from __future__ import annotations

import gc
import io
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.own_limits import QuickExit
from kempnerpulse.core.setting_kinds import Weights, parse_weights
from kempnerpulse.reports.choice import Choice, choose_cluster, choose_job
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.floors import EFFICIENCIES, shortfalls
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.stacks.recorded import add_stacks
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.formats import REPORT_FORMATS, write_reports

from .options import cluster_option, current_settings, format_option, site_options, warn


def _parse_weights(_: click.Context, __: click.Parameter, text: str | None) -> Weights | None:
    if text is None:
        return None
    value: object = text
    with suppress(ValueError):
        value = [float(number) for number in text.split(",")]
    try:
        return parse_weights(value)
    except ValueError as wanted:
        raise click.BadParameter(f"it must be {wanted}.") from None


def _parse_floors(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, float]:
    floors = {}
    for item in [] if text is None else text.split(","):
        name, _equals, value = item.strip().partition("=")
        with suppress(ValueError):
            number = float(value[:-1]) / 100 if value.endswith("%") else float(value)
            if name.lower() in EFFICIENCIES and 0 <= number <= 1:
                floors[name.lower()] = number
                continue
        raise click.BadParameter(
            f"{item!r} must be one of {', '.join(EFFICIENCIES)} with a fraction, as in gpu=0.5."
        )
    return floors


@click.command("report")
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@cluster_option
@format_option(REPORT_FORMATS)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write to this file. Default: -, standard output.",
)
@click.option(
    "--fail-under",
    "floors",
    metavar="gpu=0.5,cpu=0.7",
    callback=_parse_floors,
    help="Exit with 1 if an efficiency (gpu, cpu, memory, time) is lower.",
)
@click.option(
    "--weights",
    metavar="W",
    callback=_parse_weights,
    help="Of Real Utilization: ai, hpc, mem or SM,TENSOR,DRAM,ENGINE.",
)
@click.option("--no-stacks", is_flag=True, help="Name no function, as in a report to pass on.")
@click.option("--wait", is_flag=True, help="Wait until the job has ended and has its report.")
@site_options
def command(
    jobs: tuple[str, ...],
    cluster: str | None,
    output_format: str,
    output: str,
    floors: dict[str, float],
    weights: Weights | None,
    no_stacks: bool,
    wait: bool,
) -> None:
    """Show a job's efficiency, energy and CO2, and what to change.

    JOB is an id (123, 123_7, 123+1) or the path of a job file. Without one, your latest job.
    """
    settings = current_settings()
    gc.set_threshold(1_000_000)  # An array's reports are many, and none is garbage.
    if output_format == "html" and output == "-" and sys.stdout.isatty():
        raise click.UsageError("A page is too large for a terminal. Add -o FILE.html.")
    if weights:
        settings = settings._replace(gpu=settings.gpu._replace(weights=weights))
    only_own = not jobs
    if not jobs:
        from kempnerpulse.reports.latest import latest_job

        _, latest, cluster = latest_job(settings, cluster)
        jobs = (latest,)
    reports: list[Report] = []
    notes: list[str] = []
    errors: list[KpulseError] = []
    below_floors: list[str] = []
    find = _find_when_final if wait else find_reports
    for_people = output_format in ("text", "html")
    for job in jobs:
        try:
            found = find(job, settings, errors.append, cluster, only_own, for_people)
        except KpulseError as error:  # The other jobs are still reported.
            errors.append(error)
            continue
        meant = choose_job(found)
        is_the_one = only_own or not meant.others
        shown = Choice(meant.runs, []) if is_the_one else _to_show(found, output_format)
        reports += shown.runs
        if note := shown.note(job):
            notes.append(note)
        elif meant.others and not only_own and output_format == "json":
            notes.append(f"{len(meant.others) + 1} jobs have the id {job}, and all are listed.")
        below_floors += (shortfall for run in meant.runs for shortfall in shortfalls(run, floors))
    if not no_stacks:
        add_stacks(reports, settings)
    if reports:
        _write(reports, output_format, output)
    for note in notes:
        # In text a note is the report's last line, and in other formats it has no place.
        click.echo(printable(note), err=output_format != "text" or output != "-")
    _exit([f"Error: {failure}" for failure in errors] + below_floors)


def _exit(complaints: list[str]) -> NoReturn:
    for complaint in complaints:
        warn(complaint)
    if sys.stdout:
        sys.stdout.flush()
    raise QuickExit(1 if complaints else 0)


def _find_when_final(
    job: str,
    settings: Settings,
    failed: Callable[[KpulseError], None],
    cluster: str | None,
    only_own: bool,
    for_people: bool,
) -> list[Report]:
    from kempnerpulse.reports.waiting import wait_for_report

    wait_for_report(job, settings, cluster, warn)
    return find_reports(job, settings, failed, cluster, only_own, for_people)


def _to_show(reports: list[Report], output_format: str) -> Choice:
    """What a format shows of the jobs under an id.

    Programs get them all. Text has one after the other, and a page would add them up.
    """
    if output_format == "json":
        return Choice(reports, [])
    return choose_cluster(reports) if output_format == "text" else choose_job(reports)


def _write(reports: list[Report], output_format: str, output: str) -> None:
    if output == "-":
        write_reports(reports, output_format, sys.stdout)
    else:
        _write_file(reports, output_format, Path(output))


def _write_file(reports: list[Report], output_format: str, path: Path) -> None:
    """Write reports to a file, which is touched only once the whole output has been made."""
    if path.exists() and any(
        report["file"] and path.samefile(report["file"]) for report in reports
    ):
        raise KpulseError(f"{path} is the job file itself. Choose another --output.")
    text = io.StringIO()
    write_reports(reports, output_format, text)
    path.write_text(text.getvalue(), encoding="utf-8", errors="replace")
