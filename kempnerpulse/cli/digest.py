"""`kpulse digest`: the weekly mail on what was wasted, and on what to change."""

from __future__ import annotations

import sys
from datetime import date

import click

from kempnerpulse.admin.mail.digests import Digest, digests
from kempnerpulse.admin.mail.outbox import Outbox
from kempnerpulse.admin.mail.transport import Transport
from kempnerpulse.archive.store.atomic import as_service_account, make_directory
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.switch import is_on
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.units import count
from kempnerpulse.ledger.pricing.zone import enter_site_zone
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.reports.digest import Week
from kempnerpulse.views.escaping import printable

from .options import current_settings, site_options, warn
from .selection import selected_workload


def _parse_week(_: click.Context, __: click.Parameter, text: str | None) -> Week:
    enter_site_zone(current_settings())
    if text is None:
        return Week.last()
    try:
        day = date.fromisoformat(text.strip().upper())
    except ValueError:
        raise click.BadParameter("write a week such as 2026-W12, or any of its days.") from None
    return Week(date.fromisocalendar(*day.isocalendar()[:2], 1))


@click.command("digest")
@click.option("--week", callback=_parse_week, help="2026-W12, or a day. Default: the last one.")
@click.option("--dry-run", is_flag=True, help="Print the mails, and send nothing.")
@site_options
def command(week: Week, dry_run: bool) -> None:
    """Mail last week's waste to users and to the admins.

    It is safe to repeat: nobody gets a week's digest twice.
    """
    settings = current_settings()
    settings.require("mail")
    if not dry_run:
        _require_ready(settings, week)
    with selected_workload(Selection(week.since, week.until)) as workload:
        letters = list(digests(workload, week, warn))
    if dry_run:
        for _, recipients, letter in letters:
            click.echo(f"To: {printable(', '.join(recipients))}")
            click.echo(f"Subject: {printable(letter.subject)}\n\n{letter.text}")
        warn(f"{week.name} has {count(len(letters), 'digest')}.")
    else:
        _send(letters, week, settings)


def _require_ready(settings: Settings, week: Week) -> None:
    if week > Week.last():
        raise KpulseError(
            f"{week.name} is not over, and its digest goes out only once. Try --dry-run."
        )
    if not Store.writable(settings).is_configured(settings):
        raise KpulseError(f"Cannot write to the store {settings.store_path}. Send digests as root.")
    with as_service_account(settings):
        if not is_on(Store(settings.store_path)):
            raise KpulseError("kpulse is switched off, so it sends no digests.")


def _send(letters: list[Digest], week: Week, settings: Settings) -> None:
    transport = Transport(settings)
    with as_service_account(settings):
        outbox = Outbox(make_directory(Store(settings.store_path).mail, private=True))
        new = sum(outbox.post(key, letter, recipients) for key, recipients, letter in letters)
        problems = outbox.send_all(transport)
    click.echo(
        f"{week.name} has {count(len(letters), 'digest')}, of which {new:,} had not been posted."
    )
    for problem in problems:
        warn(f"Error: {problem}")
    sys.exit(1 if problems else 0)
