from __future__ import annotations

import math

import click

from ..archive.store import Store
from ..config import Settings
from ..errors import KpulseError
from ..textfile.lines import TextFile
from ..textfile.times import find_zone
from .options import F, current_settings, site_options, warn


@click.group("import")
@site_options
def command() -> None:
    """Load logs that you already have."""


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _date_options(function: F) -> F:
    order = click.option(
        "--day-first/--month-first", default=None, help="For dates like 01/02/2026."
    )
    zone = click.option(
        "--timezone", metavar="ZONE", help="Of times that state none. Default: local."
    )
    return zone(order(function))


@command.command("gpu")
@click.argument("file")
@click.option("--job-id", metavar="ID", required=True, help="The id to report it under.")
@click.option(
    "--interval", metavar="S", type=float, help="Seconds between samples that have no times."
)
@click.option("--columns", metavar="A,B,...", callback=_names, help="For a file without a header.")
@_date_options
@site_options
def gpu(
    file: str,
    job_id: str,
    interval: float | None,
    columns: list[str],
    timezone: str | None,
    day_first: bool | None,
) -> None:
    """Turn a GPU log into a job file.

    FILE is nvidia-smi or home-made CSV, dcgmi dmon text, exporter scrapes or a kpulse export.
    It may be gzipped, or - for standard input.
    """
    from ..gpulog.importer import import_log
    from ..gpulog.model import Options

    if interval is not None and not 0.001 <= interval < math.inf:
        raise click.BadParameter("it must be at least 0.001 seconds.", param_hint="--interval")
    options = Options(warn, interval, columns, find_zone(timezone) if timezone else None, day_first)
    path, new = import_log(file, job_id, options, current_settings())
    click.echo(path)
    warn(f"{'Imported' if new else 'This log was imported before'}. Next: kpulse report {job_id}")


@command.command("sacct")
@click.argument("file")
@click.option("--columns", metavar="A,B,...", callback=_names, help="For a dump without a header.")
@click.option("--delimiter", metavar="D", help="Default: detected.")
@_date_options
@site_options
def sacct(
    file: str,
    columns: list[str],
    delimiter: str | None,
    timezone: str | None,
    day_first: bool | None,
) -> None:
    """Load an accounting dump into the ledger.

    FILE is what sacct printed, in any layout or as JSON.
    It may be gzipped, or - for standard input.
    """
    from ..accounting.dump import read_dump
    from ..ledger.sync import import_runs
    from ..render.progress import reading
    from ..units import count

    settings, zone = current_settings(), find_zone(timezone) if timezone else None
    store = Store.writable(settings)
    personal = str(store.root) != settings.store_path
    with TextFile(file) as dump:
        runs = read_dump(dump, columns=columns, zone=zone, delimiter=delimiter, day_first=day_first)
        records, new = import_runs(reading(dump, runs), store, Settings() if personal else settings)
        for warning in dump.warnings():
            warn(warning)
    if not records:
        raise KpulseError(f"{dump.name} holds no job, so nothing was imported.")
    click.echo(
        f"Read {count(records, 'record')}; {'now' if new else 'all were'} in {store.ledger}."
    )
    warn(f"Next: kpulse accounts{f' --store {store.root}' * personal}")
