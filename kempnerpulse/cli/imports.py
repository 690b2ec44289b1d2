"""`kpulse import`, which loads GPU logs and sacct dumps."""

from __future__ import annotations

import gc
import math
import os
import shlex

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.times import find_zone

from .options import F, chosen, current_settings, site_options, warn


@click.group("import")
@site_options
def command() -> None:
    """Load logs that you already have."""


def _split_names(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _destination(settings: Settings) -> Store:
    """The store to import into.

    An import cannot be undone, so a store that was named is never swapped for the personal one.
    """
    store = Store.writable(settings)
    if chosen("store") and not store.is_configured(settings):
        as_service_account = settings.user and os.geteuid() == 0
        who = f"The service account {settings.user}" if as_service_account else "You"
        raise KpulseError(f"{who} may not write to {settings.store_path}. Name another --store.")
    return store


def _store_flag(store: Store) -> str:
    """The words that make a suggested command use this store."""
    return f" --store {shlex.quote(str(store.root))}"


def _file_options(function: F) -> F:
    """Add the options that both imports have, for what a file itself may leave open."""
    order = click.option(
        "--day-first/--month-first", default=None, help="For dates like 01/02/2026."
    )
    zone = click.option(
        "--timezone", metavar="ZONE", help="Of times that state none. Default: local."
    )
    encoding = click.option(
        "--encoding", metavar="NAME", help="Such as cp1250. Default: UTF-8, UTF-16 or cp1252."
    )
    return zone(order(encoding(function)))


@command.command("gpu")
@click.argument("file")
@click.option(
    "--job-id", metavar="ID", required=True, help="A number or a name to report it under."
)
@click.option(
    "--interval", metavar="S", type=float, help="Seconds between samples that have no times."
)
@click.option(
    "--columns", metavar="A,B,...", callback=_split_names, help="For a file without a header."
)
@_file_options
@site_options
def gpu(
    file: str,
    job_id: str,
    interval: float | None,
    columns: list[str],
    timezone: str | None,
    day_first: bool | None,
    encoding: str | None,
) -> None:
    """Turn a GPU log into a job file.

    FILE is nvidia-smi or home-made CSV, dcgmi dmon text, exporter scrapes or a kpulse export.
    It may be gzipped, or - for standard input.
    """
    from kempnerpulse.archive.intake.gpu_log import import_log
    from kempnerpulse.sources.gpulog.model import LogOptions

    if interval is not None and not 0.001 <= interval < math.inf:
        raise click.BadParameter("it must be at least 0.001 seconds.", param_hint="--interval")
    zone = find_zone(timezone) if timezone else None
    options = LogOptions(warn, interval, columns, zone, day_first, encoding)
    settings = current_settings()
    store = _destination(settings)
    path, new = import_log(file, job_id, options, settings)
    click.echo(path)
    report = f"kpulse report {job_id}{_store_flag(store) if chosen('store') else ''}"
    warn(f"{'Imported' if new else 'This log was imported before'}. Next: {report}")


@command.command("sacct")
@click.argument("file")
@click.option(
    "--columns", metavar="A,B,...", callback=_split_names, help="For a dump without a header."
)
@click.option("--delimiter", metavar="D", help="Default: detected.")
@_file_options
@site_options
def sacct(
    file: str,
    columns: list[str],
    delimiter: str | None,
    timezone: str | None,
    day_first: bool | None,
    encoding: str | None,
) -> None:
    """Load an accounting dump into the ledger.

    FILE is what sacct printed, in any layout or as JSON.
    It may be gzipped, or - for standard input.
    """
    from kempnerpulse.core.units import count
    from kempnerpulse.ledger.sync import import_runs
    from kempnerpulse.sources.sacct.dump import read_dump
    from kempnerpulse.views.terminal.progress import reading

    settings = current_settings()
    zone = find_zone(timezone) if timezone else None
    store = _destination(settings)
    personal = not store.is_configured(settings)
    # The reader holds 100,000 rows, which Python would search for cycles again and again.
    gc.set_threshold(50_000)
    with TextFile(file, encoding) as dump:
        runs = read_dump(dump, columns=columns, zone=zone, delimiter=delimiter, day_first=day_first)
        records, new = import_runs(reading(dump, runs), store, store.writer_settings(settings))
        for warning in dump.encoding_warnings() + dump.warnings():
            warn(warning)
    if not records:
        raise KpulseError(f"{dump.name} holds no job, so nothing was imported.")
    click.echo(
        f"Read {count(records, 'record')}; {'now' if new else 'all were'} in {store.ledger}."
    )
    warn(f"Next: kpulse accounts{_store_flag(store) if personal or chosen('store') else ''}")
