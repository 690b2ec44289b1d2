"""`kpulse bill`: showing, closing and adjusting months, and budgets."""

from __future__ import annotations

import io
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core import units
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import check_job_id
from kempnerpulse.ledger.billing.books import Books
from kempnerpulse.ledger.billing.budgets import budget_rows
from kempnerpulse.ledger.billing.model import cents
from kempnerpulse.ledger.billing.open_month import billed_ledger
from kempnerpulse.ledger.queries import require_admin
from kempnerpulse.ledger.rollup import ancestry
from kempnerpulse.views.bills.files import other_bills, write_each_bill
from kempnerpulse.views.bills.month import month_bills
from kempnerpulse.views.bills.sheet import Bills
from kempnerpulse.views.escaping import printable
from kempnerpulse.views.formats import BILL_FORMATS, TABLE_FORMATS, write_bills, write_listing

from .options import cluster_option, current_settings, format_option, site_options, warn

_LONGEST_TEXT = 500
_WHOLE_CENTS = re.compile(r"[-+]?([0-9]{1,12}(\.[0-9]{0,2}0*)?|\.[0-9]{1,2})")


def _parse_month(_: click.Context, __: click.Parameter, text: str) -> str:
    match = re.fullmatch(r"(19[7-9][0-9]|2[0-9]{3})[-/](0?[1-9]|1[0-2])", text.strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not a month. Write it as 2026-10.")
    return f"{match[1]}-{int(match[2]):02d}"


def _parse_amount(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not _WHOLE_CENTS.fullmatch(text) or not float(text):
        raise click.BadParameter(
            f"{text!r} is not an amount. Write a charge as 1234.50 and a credit as -1234.50: not "
            "0, in whole cents, and without a comma or a currency."
        )
    return float(text)


def _parse_text(_: click.Context, __: click.Parameter, text: str) -> str:
    if not 0 < len(text := text.strip()) <= _LONGEST_TEXT:
        raise click.BadParameter(f"it must have from 1 to {_LONGEST_TEXT} characters.")
    return text.encode(errors="replace").decode()


month_argument = click.argument("month", callback=_parse_month)
reason_option = click.option(
    "--reason", required=True, metavar="TEXT", callback=_parse_text, help="It is logged."
)


@click.group("bill")
@site_options
def command() -> None:
    """Show, close and adjust each month's bills."""


@command.command("show")
@month_argument
@click.option(
    "--account", multiple=True, metavar="NAME", help="Only these. Repeat it, or use commas."
)
@click.option("--jobs/--no-jobs", default=None, help="The appendix. Default: in HTML and in files.")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="Write to this file.")
@click.option("--output-dir", metavar="DIR", help="Write a file for each account.")
@click.option(
    "--for-coordinators",
    is_flag=True,
    help="Close each of those files to all but its account's Slurm coordinators.",
)
@format_option(BILL_FORMATS)
@site_options
def show(
    month: str,
    account: tuple[str, ...],
    jobs: bool | None,
    output: str | None,
    output_dir: str | None,
    for_coordinators: bool,
    output_format: str,
) -> None:
    """Show each account's statement for MONTH, such as 2026-10."""
    if (output and output_dir) or (for_coordinators and not output_dir):
        raise click.UsageError("--for-coordinators needs --output-dir, which excludes -o.")
    if output_format == "html" and not (output or output_dir) and sys.stdout.isatty():
        raise click.UsageError(
            "A page is not for a terminal. Add -o FILE.html or --output-dir DIR."
        )
    if jobs is None:
        jobs = output_format == "html" or (bool(output_dir) and output_format == "text")
    wanted = [name for names in account for name in names.split(",")]
    with month_bills(month, current_settings(), jobs, warn) as everyones:
        bills = _only(everyones, wanted)
        if output_dir:
            readers = _readers(bills) if for_coordinators else None
            paths = write_each_bill(bills, output_format, Path(output_dir), readers)
            warn(f"Wrote {units.count(len(paths), 'statement')} to {output_dir}.")
            if not wanted and (stale := other_bills(bills, output_format, Path(output_dir), paths)):
                warn(
                    f"It also holds {units.count(len(stale), 'older file')} of {month}, such as "
                    f"{stale[0].name}, for no account that has a bill now."
                )
        elif output and output != "-":
            write_bills(bills, output_format, text := io.StringIO())
            Path(output).write_text(text.getvalue(), encoding="utf-8", errors="replace")
        else:
            write_bills(bills, output_format, sys.stdout)


def _only(bills: Bills, wanted: Sequence[str]) -> Bills:
    names = {bill["account"] for bill in bills.accounts}
    for name in wanted:
        if name not in names:
            warn(f"The account {name!r} has no bill in {bills.month['month']}.")
    if not names and not wanted:
        warn(f"No account has a bill in {bills.month['month']}.")
    return bills._replace(
        accounts=[b for b in bills.accounts if not wanted or b["account"] in wanted]
    )


def _readers(bills: Bills) -> dict[str, set[int]]:
    """By account, the uids of its coordinators and of those of the accounts above it."""
    from kempnerpulse.sources.sacct.coordinators import query_coordinators

    coordinators = query_coordinators()
    parents = {b["account"]: b["parent"] for b in bills.month["accounts"] if b["parent"]}
    return {
        bill["account"]: {
            uid for name in ancestry(bill["account"], parents) for uid in coordinators.get(name, ())
        }
        for bill in bills.accounts
    }


@command.command("close")
@month_argument
@click.option(
    "--accept-late-unpriced",
    is_flag=True,
    help="Close it although late usage of an earlier month has no rate there.",
)
@site_options
def close(month: str, accept_late_unpriced: bool) -> None:
    """Verify MONTH, and freeze its bills. What changes later is corrected in an open month."""
    from kempnerpulse.ledger.billing.clerk import Clerk
    from kempnerpulse.sources.slurm.client import SlurmUnavailable

    try:
        closed = Clerk(current_settings(), warn).close(month, accept_late_unpriced)
    except SlurmUnavailable as error:
        raise KpulseError(
            f"{str(error).rstrip('.')}. {month} stays open until Slurm answers."
        ) from None
    if not closed:
        click.echo(f"{month} is closed already.")
        return
    total = sum(cents(bill["own_total"]) for bill in closed["accounts"]) / 100
    amount = " ".join(filter(None, (units.money(total), closed["currency"])))
    bills = units.count(len(closed["accounts"]), "bill")
    click.echo(printable(f"Closed {month} in {closed['timezone']} time: {bills}, {amount} in all."))


@command.command("reopen")
@month_argument
@reason_option
@site_options
def reopen(month: str, reason: str) -> None:
    """Take the closing of MONTH back. It is then priced by today's rates again."""
    from kempnerpulse.ledger.billing.clerk import Clerk

    Clerk(current_settings(), warn).reopen(month, reason)
    click.echo(f"Reopened {month}.")


@command.command("adjust")
@month_argument
@click.option("--account", required=True, metavar="NAME", callback=_parse_text)
@click.option(
    "--amount", metavar="X", callback=_parse_amount, help="A charge; a credit is negative."
)
@click.option("--job", metavar="ID", help="Bill this job to the account, in place of an amount.")
@reason_option
@cluster_option
@site_options
def adjust(
    month: str,
    account: str,
    amount: float | None,
    job: str | None,
    reason: str,
    cluster: str | None,
) -> None:
    """Add a charge or a credit to an open MONTH, or move a job to another account."""
    from kempnerpulse.ledger.billing.clerk import Clerk

    if (amount is None) == (job is None) or (cluster and not job):
        raise click.UsageError("Give either --amount, or --job and perhaps --cluster.")
    clerk = Clerk(current_settings(), warn)
    if amount is not None:
        clerk.adjust(month, account, amount, reason)
        verb = "Credited" if amount < 0 else "Charged"
        click.echo(printable(f"{verb} {account} {units.money(abs(amount))} in {month}."))
    else:
        clerk.reassign(month, check_job_id(job or ""), cluster, account, reason)
        click.echo(printable(f"Job {job} is now billed to {account}."))


@command.command("log")
@format_option(TABLE_FORMATS)
@site_options
def log(output_format: str) -> None:
    """List every closing, reopening and adjustment, the oldest first."""
    from kempnerpulse.views.bills.listings import log_listing

    store = Store(current_settings().store_path)
    require_admin(store)
    write_listing(log_listing(Books(store).entries), output_format, sys.stdout)


@command.command("budgets")
@click.option(
    "--account", multiple=True, metavar="NAME", help="Only these. Repeat it, or use commas."
)
@format_option(TABLE_FORMATS)
@site_options
def budgets(account: tuple[str, ...], output_format: str) -> None:
    """Show what is left of each budget, and when it runs out at this pace."""
    from kempnerpulse.views.bills.listings import budget_listing

    settings = current_settings()
    mistakes = [one.message for one in settings.mistakes if one.section == "budget"]
    wanted = [name for names in account for name in names.split(",")]
    chosen = tuple(one for one in settings.budget if not wanted or one.account in wanted)
    store = Store(settings.store_path)
    require_admin(store)
    books = Books(store)
    with billed_ledger(store, books, warn) as ledger:
        rows = budget_rows(ledger, books, settings._replace(budget=chosen), time.time())
    write_listing(budget_listing(rows, settings.cost.currency), output_format, sys.stdout)
    if not rows and not mistakes:
        warn("The configuration has no such [[budget]].")
    for mistake in mistakes:
        warn(f"Error: {mistake}")
    sys.exit(1 if mistakes else 0)
