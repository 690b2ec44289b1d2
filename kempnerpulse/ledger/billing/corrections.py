"""Corrections: how a closed month's usage, at its own rates, now differs from what was billed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.pricing.carbon import Intensity
from kempnerpulse.ledger.pricing.tariff import Tariff
from kempnerpulse.ledger.selection import Selection

from .books import Books
from .job_charges import charges_now, forget_changes, note_changes
from .model import Line, MonthBills, cents, plain_line
from .usage import AccountUsage, usage_by_account

_NO_GRID = Intensity(0, "")  # CO₂ has no price, so a correction does without it.
_LEAST_HOURS = 1e-5


class Corrections(NamedTuple):
    """What an open month carries for the closed months before it."""

    lines: dict[str, list[Line]]  # By account.
    unpriced_hours: dict[str, float]  # By closed month, beyond what a closing has accepted.
    unpriced_by_account: dict[str, dict[str, float]]  # The same, within each month.


def corrections_for(month: str, ledger: Ledger, books: Books, currency: str | None) -> Corrections:
    """The corrections that an open month carries. It fills the ledger's table `changes`."""
    forget_changes(ledger)
    records = [books.record(closed) for closed in books.closed_just_before(month)]
    found = Corrections(defaultdict(list), {}, {})
    for at, record in enumerate(records):
        _correct(record, records[at:], ledger, books, found)
    others = {one["month"]: one["currency"] for one in records if one["currency"] != currency}
    for line in chain.from_iterable(found.lines.values()):
        if other := others.get(line["month"]):  # No rate of exchange is known.
            line["description"] += f", in {other} and not converted,"
    return found


def _correct(
    record: MonthBills,
    since_then: Sequence[MonthBills],
    ledger: Ledger,
    books: Books,
    found: Corrections,
) -> None:
    """Add one closed month's corrections. `since_then` is that month and the closed ones after."""
    month = record["month"]
    tariff = Tariff(record["tariff"])
    bounds = record["since_unix_seconds"], record["until_unix_seconds"]
    usage = usage_by_account(ledger, _NO_GRID, tariff, Selection(*bounds))
    due = _cents_by_owner((name, own.lines(month, None)) for name, own in usage.items())
    billed = _cents_by_owner(
        (bill["account"], [line for line in bill["lines"] if line["month"] == month])
        for later in since_then
        for bill in later["accounts"]
    )
    for account, user in list(billed):  # A closed month keeps the name, and the ledger does not.
        if pseudonym := books.forgotten.pseudonym(user, record["until_unix_seconds"]):
            billed[account, pseudonym] += billed.pop((account, user))
    if owners := sorted(owner for owner in {*due, *billed} if due[owner] != billed[owner]):
        files = [books.checked_file(later["month"], ".parquet") for later in since_then]
        jobs = note_changes(
            ledger, month, charges_now(ledger, tariff, month, *bounds), files, owners
        )
        for account, user in owners:
            difference = due[account, user] - billed[account, user]
            line = plain_line(
                "correction", month, f"Late or corrected usage of {month}", difference
            )
            line["user"] = user
            line["jobs"] = jobs.get((account, user), [])
            found.lines[account].append(line)
    unpriced = {name: _unpriced_hours(own) for name, own in sorted(usage.items())}
    hours = sum(unpriced.values())
    hours -= sum(later["late_unpriced_hours"].get(month, 0) for later in since_then)
    if hours > _LEAST_HOURS:
        found.unpriced_hours[month] = round(hours, 6)
        accepted = [one.get("late_unpriced_by_account", {}).get(month, {}) for one in since_then]
        left = {name: own - sum(a.get(name, 0) for a in accepted) for name, own in unpriced.items()}
        found.unpriced_by_account[month] = {
            name: round(own, 6) for name, own in left.items() if own > _LEAST_HOURS
        }


def _unpriced_hours(usage: AccountUsage) -> float:
    row = usage.totals.row()
    return row["unpriced_core_hours"] + row["unpriced_gpu_hours"] + row["unpriced_shard_hours"]


def _cents_by_owner(accounts: Iterable[tuple[str, list[Line]]]) -> Counter[tuple[str, str]]:
    """The sums of the lines that are for usage, by account and user."""
    sums: Counter[tuple[str, str]] = Counter()
    for account, lines in accounts:
        for line in lines:
            if line["user"] is not None:
                sums[account, line["user"]] += cents(line["amount"])
    return sums
