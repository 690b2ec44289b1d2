"""`kpulse metrics`: the cluster and kpulse's own health, for Prometheus."""

from __future__ import annotations

from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import click

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.pricing.zone import enter_site_zone

from .options import chosen, current_settings, site_options, warn


@click.command("metrics")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Replace this file in one step. For node_exporter, its name must end in .prom.",
)
@click.option(
    "--names/--no-names",
    default=None,
    help="Gauges for each job and account. Default: unless the site is private.",
)
@click.option(
    "--most-jobs",
    type=click.IntRange(0),
    default=500,
    metavar="N",
    show_default=True,
    help="How many jobs get gauges of their own, the most wasteful first.",
)
@click.option("--rules", is_flag=True, help="Print alert rules for Prometheus instead.")
@site_options
def command(output: str, names: bool | None, most_jobs: int, rules: bool) -> None:
    """Print running jobs, totals and health for Prometheus."""
    from kempnerpulse.admin.metrics.collect import collect

    if rules:
        text = (files("kempnerpulse.admin.metrics") / "rules.yml").read_bytes()
    else:
        settings = current_settings()
        with suppress(KpulseError):  # The month's totals name the zone's mistake.
            enter_site_zone(settings)
        names = not settings.private if names is None else names
        text = collect(settings, chosen("config"), names, most_jobs, warn)
    if output == "-":
        click.echo(text, nl=False)
        return
    path = Path(output).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise KpulseError(f"{output} is not a plain file in a directory that exists.")
    with replacing(path) as temporary:
        temporary.write_bytes(text)
        temporary.chmod(0o644)  # node_exporter runs as a user of its own.
