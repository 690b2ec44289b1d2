"""The tables beside the bills: the log of the books, and budgets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO, TypedDict

from kempnerpulse.core import units
from kempnerpulse.ledger.billing.books import Entry
from kempnerpulse.ledger.billing.budgets import BudgetRow
from kempnerpulse.views.energy_marks import AT_LEAST
from kempnerpulse.views.formats import Listing
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.sections.model import Column, section_of
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.tables import show_section

_UNITS = {"core_hours": "core-h", "gpu_hours": "GPU-h", "billing_hours": "billing-h"}


class LogRow(TypedDict):
    """One entry of the books. Its keys and their order are public."""

    unix_seconds: float
    event: str
    month: str
    author: str
    account: str | None
    amount: float | None  # Of an adjustment, or the total of a closed month.
    job: str | None
    reason: str | None


def log_listing(entries: Sequence[Entry]) -> Listing:
    """Every entry, the oldest first."""

    def show(out: TextIO) -> None:
        screen = Screen(out)
        for entry in entries:
            screen.line(f"{units.moment(entry['unix_seconds'])}  {entry['author']} {_deed(entry)}")
        if not entries:
            screen.line("No month has been closed or adjusted.")

    return Listing([_log_row(entry) for entry in entries], show, list(LogRow.__annotations__))


def _log_row(entry: Entry) -> LogRow:
    row = LogRow(
        unix_seconds=entry["unix_seconds"],
        event=entry["event"],
        month=entry["month"],
        author=entry["author"],
        account=None,
        amount=None,
        job=None,
        reason=None if entry["event"] == "close" else entry["reason"],
    )
    if entry["event"] == "close":
        row["amount"] = entry["total"]
    elif entry["event"] == "adjust":
        row["account"], row["amount"] = entry["account"], entry["amount"]
    elif entry["event"] == "reassign":
        row["account"], row["job"] = entry["account"], entry["job"]
    return row


def _deed(entry: Entry) -> str:
    month = entry["month"]
    if entry["event"] == "close":
        return f"closed {month} at {units.money(entry['total'])}"
    if entry["event"] == "reopen":
        return f"reopened {month}: {entry['reason']}"
    if entry["event"] == "adjust":
        verb = "credited" if entry["amount"] < 0 else "charged"
        amount = units.money(abs(entry["amount"]))
        return f"{verb} {entry['account']} {amount} in {month}: {entry['reason']}"
    return f"moved job {entry['job']} to {entry['account']} in {month}: {entry['reason']}"


def budget_listing(rows: Sequence[BudgetRow], currency: str | None) -> Listing:
    """Each budget, with what is left of it."""

    def amount(row: BudgetRow, value: float | None) -> str:
        return units.money(value) if row["unit"] == "amount" else units.figure(value)

    def outlook(row: BudgetRow) -> str:
        words = {"ok": "lasts", "runs-out": f"out {row['runs_out']}", "not-begun": "not begun"}
        return words.get(row["status"], row["status"])

    columns: list[Column[BudgetRow]] = [
        Column("Account", lambda row: row["account"], left=True),
        Column("Until", lambda row: row["until"], left=True),
        Column("At this pace", outlook, left=True),
        Column("Unit", lambda row: _UNITS.get(row["unit"], currency or "money"), left=True),
        Column("Budget", lambda row: amount(row, row["budget"])),
        Column(
            "Used",
            lambda row: amount(row, row["used"]),
            mark=lambda row: AT_LEAST if row["used_is_at_least"] else "",
        ),
        Column("Left", lambda row: amount(row, row["left"])),
    ]
    note = f"Use marked {AT_LEAST} leaves out hours whose rate, billing or energy is unknown."
    notes = [note] if any(row["used_is_at_least"] for row in rows) else []

    def show(out: TextIO) -> None:
        screen = Screen(out)
        if any(row["simulated"] for row in rows):
            screen.line(SIMULATED, "bold magenta")
        if rows:
            show_section(section_of("Budgets", columns, rows, notes), screen)

    return Listing(rows, show, list(BudgetRow.__annotations__))
