"""`kpulse dashboard`: the cluster's analytics as one page."""

from __future__ import annotations

from pathlib import Path

import click

from kempnerpulse.analytics.enums import Resolution
from kempnerpulse.views.html.dashboard import dashboard

from .options import site_options, warn
from .selection import selected, selected_workload, selection_options


@click.command("dashboard")
@click.option("-o", "--output", metavar="FILE.html", required=True, help="- for standard output.")
@click.option("--resolution", metavar="STEP", help="hour, day, ... Default: to suit the dates.")
@selection_options
@site_options
def command(
    output: str,
    resolution: str | None,
    since: float | None,
    until: float | None,
    **filters: tuple[str, ...],
) -> None:
    """Write the cluster's analytics as one offline page.

    With --account, it is that account's statement.
    """
    with selected_workload(selected(since, until, filters)) as workload:
        page = dashboard(workload, Resolution(resolution) if resolution else None).encode()
    if output == "-":
        click.echo(page)
    else:
        Path(output).write_bytes(page)
        warn(f"Wrote {output}.")
