"""`kpulse analyze`: one topic of the cluster's analytics."""

from __future__ import annotations

import sys

import click

from kempnerpulse.analytics import columns
from kempnerpulse.analytics.enums import MetricCategory, Resolution, normalised, not_a_choice
from kempnerpulse.analytics.workload import Empty
from kempnerpulse.views.analyze.listing import NOTHING, list_of_topics, topic_listing
from kempnerpulse.views.analyze.topics import TOPICS, Request, Topic
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.formats import TABLE_FORMATS, write_listing

from .options import format_option, site_options, warn
from .selection import selected, selected_workload, selection_options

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
@click.option("--meter", metavar="FILE", help="For facility: a file of the meter's readings.")
@selection_options
@format_option(TABLE_FORMATS)
@site_options
def command(
    subject: str | None,
    by: str | None,
    top: int | None,
    resolution: str | None,
    time: str | None,
    measure: str | None,
    meter: str | None,
    output_format: str,
    since: float | None,
    until: float | None,
    **filters: tuple[str, ...],
) -> None:
    """Analyse the cluster's load, waits and waste. Without a topic, list them."""
    if subject is None:
        write_listing(list_of_topics(), output_format, sys.stdout)
        return
    options = {"by": by, "top": top, "resolution": resolution, "time": time, "measure": measure}
    options["meter"] = meter
    topic = _topic(subject, [name for name, value in options.items() if value is not None])
    key = by or topic.default_by
    if top and "by" in topic.options.split() and not key:
        raise click.UsageError("--top needs --by.")
    with selected_workload(selected(since, until, filters), topic.live) as workload:
        request = Request(
            workload,
            columns.by(key, top or 10) if key else None,
            top,
            Resolution(resolution) if resolution else None,
            time or "submit",
            MetricCategory(measure or "jobs"),
            meter,
        )
        try:
            listing = topic_listing(topic, request, warn)
        except Empty as empty:
            warn(str(empty))
            listing = NOTHING
        write_listing(listing, output_format, sys.stdout)


def _topic(name: str, given_options: list[str]) -> Topic:
    """The topic of this name. It must take all the options that were given."""
    topic = {normalised(known): one for known, one in TOPICS.items()}.get(normalised(name))
    if topic is None:
        raise click.UsageError(printable(not_a_choice(name, "topic", TOPICS)))
    for option in given_options:
        if option not in topic.options.split():
            raise click.UsageError(f"--{option} does not apply to {name}.")
    return topic
