from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any

import click

from kempnerpulse.analytics import columns
from kempnerpulse.analytics.enums import MetricCategory, Resolution, ResultStatus, plain, unknown
from kempnerpulse.analytics.workload import Empty, Workload
from kempnerpulse.core.units import count
from kempnerpulse.ledger.rollup import count_undated
from kempnerpulse.views.analyze.layout import View
from kempnerpulse.views.analyze.topics import SECTIONS, TOPICS, Request, Topic
from kempnerpulse.views.export.plain import printable, write_csv
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.terminal.screen import Screen

from .options import format_option, site_options, warn
from .selection import selected_workload, selection_options

_RESOLUTIONS = ", ".join(one.name.lower() for one in Resolution)


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


@click.command("analyze")
@click.argument("subject", metavar="[TOPIC]", required=False)
@click.option("--by", metavar="KEY", help="account, user, partition, qos, gpu-model, name, ...")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Groups to show. Default: 10.")
@click.option("--resolution", metavar="STEP", help=f"{_RESOLUTIONS}. Default: to suit the dates.")
@click.option(
    "--time",
    type=_choice("submit", "eligible", "start", "end"),
    help="When a job arrives, or begins to wait. Default: submit.",
)
@click.option("--measure", type=_choice("jobs", "core-hours", "gpu-hours"), help="Of states.")
@selection_options
@format_option("text", "csv", "json")
@site_options
def command(subject: str | None, output_format: str, **options: Any) -> None:
    """Analyse the cluster's load, waits and waste. Without a topic, list them."""
    if subject is None:
        _list_topics(output_format)
        return
    topic = _topic(subject, options)
    with selected_workload(options) as workload:
        key = options["by"] or topic.default_by
        request = Request(
            workload,
            columns.by(key, options["top"] or 10) if key else None,
            options["top"],
            Resolution(options["resolution"]) if options["resolution"] else None,
            options["time"] or "submit",
            MetricCategory(options["measure"] or "jobs"),
        )
        try:
            _show(topic, topic.view(request), workload, output_format)
        except Empty as empty:
            warn(str(empty))
            _write([], output_format)


def _topic(name: str, options: dict[str, Any]) -> Topic:
    topic = {plain(known): one for known, one in TOPICS.items()}.get(plain(name))
    if topic is None:
        raise click.UsageError(printable(unknown(name, "topic", TOPICS)))
    taken = topic.options.split()
    for option in ("by", "top", "resolution", "time", "measure"):
        if options[option] is not None and option not in taken:
            raise click.UsageError(f"--{option} does not apply to {name}.")
    if options["top"] and "by" in taken and not (options["by"] or topic.default_by):
        raise click.UsageError("--top needs --by.")
    return topic


def _show(topic: Topic, view: View, workload: Workload, output_format: str) -> None:
    rows = iter(view.rows)
    if (first := next(rows, None)) is None:
        raise Empty(ResultStatus.NO_RESULTS)
    if workload.selection.bounded or "time" in first or "month" in first:
        undated = count_undated(workload.ledger, workload.selection)
        if undated:
            warn(f"Left out: {count(undated, 'run')} without a date.")
    for warning in view.warnings:
        warn(warning)
    if output_format != "text":
        label = {} if "simulated" in first else {"simulated": workload.simulated}
        _write((row | label for row in chain([first], rows)), output_format)
        return
    screen = Screen(sys.stdout)
    if workload.simulated:
        screen.line(SIMULATED, "bold magenta")
    screen.line(topic.about, "bold")
    view.show(screen)


def _write(rows: Iterable[dict[str, Any]], output_format: str) -> None:
    """Row by row, since years by the hour make a million."""
    if output_format == "json":
        sys.stdout.write("[")
        for at, row in enumerate(rows):
            sys.stdout.write(f"{',' * bool(at)}\n  {json.dumps(row, allow_nan=False)}")
        print("\n]")
    elif output_format == "csv" and (first := next(rows := iter(rows), None)):
        write_csv(list(first), chain([first], rows), sys.stdout)


def _list_topics(output_format: str) -> None:
    rows = [
        {"topic": name, "about": about, "options": " ".join(f"--{one}" for one in taken.split())}
        for name, (about, _, taken, _) in TOPICS.items()
    ]
    _write(rows, output_format)
    if output_format == "text":
        screen = Screen(sys.stdout)
        for title, topics in SECTIONS.items():
            screen.line(title, "bold")
            for name, topic in topics.items():
                screen.line(f"  {name:24}{topic.about}")
