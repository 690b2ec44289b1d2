"""`kpulse import`, which loads GPU logs and sacct dumps, and lists and undoes the latter."""

from __future__ import annotations

import gc
import math
import os
import shlex
import sys
from contextlib import suppress
from datetime import datetime
from functools import partial

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.times import find_zone
from kempnerpulse.views.formats import TABLE_FORMATS

from .options import F, chosen, current_settings, format_option, site_options, warn


@click.group("import")
@site_options
def command() -> None:
    """Load logs that you already have."""


def _split_names(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _destination(settings: Settings) -> Store:
    """The store to import into. One that was named is never swapped for the personal one."""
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
    gc.set_threshold(50_000)  # Or Python searches each block of lines for cycles many times.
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
@click.option("--dry-run", is_flag=True, help="Say what it would change, and change nothing.")
@_file_options
@site_options
def sacct(
    file: str,
    columns: list[str],
    delimiter: str | None,
    dry_run: bool,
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
    from kempnerpulse.views.imports import payer_sentences, warning_of_cpu_time, write_effect
    from kempnerpulse.views.terminal.progress import reading

    settings = current_settings()
    zone = find_zone(timezone) if timezone else None
    store = _destination(settings)
    personal = not store.is_configured(settings)
    # The reader holds 100,000 rows, which Python would search for cycles again and again.
    gc.set_threshold(50_000)
    with TextFile(file, encoding) as dump:
        runs = read_dump(
            dump,
            columns=columns,
            zone=zone,
            delimiter=delimiter,
            day_first=day_first,
            on_time_without_offset=None if zone else partial(_warn_of_other_zone, settings),
        )
        name = dump.name if file == "-" else os.path.abspath(file)
        writer = store.writer_settings(settings)
        imported = import_runs(
            reading(dump, warning_of_cpu_time(runs, warn)), store, writer, name, dry_run
        )
        for warning in dump.encoding_warnings() + dump.warnings():
            warn(warning)
    if imported is None:
        raise KpulseError(f"{dump.name} holds no job, so nothing was imported.")
    made, effect = imported
    read = f"Read {count(made.records or 0, 'record')}"
    flag = _store_flag(store) if personal or chosen("store") else ""
    if effect is None:
        click.echo(f"{read}; all were in {store.ledger}.")
        warn(
            f"This dump is the import {made.id}. To have it win over later imports, undo that and "
            "import it again."
        )
    elif dry_run:
        click.echo(f"{read}. This is a dry run: nothing was written to {store.ledger}.")
        write_effect(effect, sys.stdout, warn, predicted=True)
        return
    else:
        click.echo(f"{read}; now in {store.ledger}.")
        for sentence in payer_sentences(effect):
            warn(sentence)
        warn(f"To take it back: kpulse import undo {made.id}{flag}")
    warn(f"Next: kpulse accounts{flag}")


def _warn_of_other_zone(settings: Settings, moment: datetime) -> None:
    """Warn if the site's clock is not this shell's, since the choice moves hours between bills."""
    with suppress(KpulseError):  # Whatever depends on the site's zone names its mistake.
        zone = find_zone(settings.timezone) if settings.timezone else None
        if moment.timestamp() != moment.replace(tzinfo=zone).timestamp():
            warn(
                f"Warning: the dump's times state no zone, and were read in this shell's "
                f"({moment.astimezone():%Z}). If sacct wrote them in the site's, use "
                f"--timezone {settings.timezone}, and first undo any import of it without that."
            )


@command.command("list")
@format_option(TABLE_FORMATS)
@site_options
def list_imports(output_format: str) -> None:
    """List the imported accounting dumps, oldest first."""
    from kempnerpulse.ledger.imports import Imports
    from kempnerpulse.views.imports import write_imports

    settings = current_settings()
    store = Store(settings.store_path) if chosen("store") else Store.writable(settings)
    if chosen("store"):
        store.require()
    if store.hides_others():
        raise KpulseError(f"The store {store.root} is private, so only admins may list imports.")
    imports = Imports(store).current()
    if not imports:
        warn(f"No dump is imported in {store.root}.")
    write_imports(imports, output_format, sys.stdout)


@command.command("undo")
@click.argument("import_id", metavar="ID")
@site_options
def undo(import_id: str) -> None:
    """Take an imported accounting dump out of the ledger.

    The ledger is then as if that dump had never been imported. `kpulse import list` has the IDs.
    """
    from kempnerpulse.archive.store.atomic import as_service_account
    from kempnerpulse.ledger.imports import Imports
    from kempnerpulse.views.imports import write_effect

    settings = current_settings()
    store = _destination(settings)
    writer = store.writer_settings(settings)
    with as_service_account(writer):
        effect = Imports(store, writer.private).undo(import_id)
    click.echo(f"Undid the import {import_id} in {store.ledger}.")
    write_effect(effect, sys.stdout, warn)
