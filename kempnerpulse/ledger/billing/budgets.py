"""Budgets: how much of each is used, and when it runs out at this pace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo
from functools import cache
from typing import Literal, TypedDict

from kempnerpulse.core.config import Settings
from kempnerpulse.core.price_settings import BUDGET_UNITS, BudgetUnit
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.pricing.tariff import Tariff, checked_tariff
from kempnerpulse.ledger.pricing.zone import site_zone
from kempnerpulse.ledger.rollup import Totals, ancestry, roll_up
from kempnerpulse.ledger.selection import Selection

from .books import Books
from .model import cents
from .months import written

Status = Literal["not-begun", "ok", "runs-out", "spent", "unknown"]


class BudgetRow(TypedDict):
    """One limit of one budget. Its keys and their order are public."""

    account: str
    since: str
    until: str
    unit: BudgetUnit
    budget: float
    used: float | None
    left: float | None
    used_fraction: float | None
    status: Status
    runs_out: str | None  # The day, if that is within the period.
    used_is_at_least: bool  # Some usage is unpriced, or its billing is unknown.
    simulated: bool


def budget_rows(ledger: Ledger, books: Books, settings: Settings, now: float) -> list[BudgetRow]:
    """A row for each limit of each budget, in the order of the configuration."""
    zone = site_zone(settings)
    parents = ledger.files.account_parents.read()

    @cache  # Most of a site's budgets have one period.
    def usage(since: float, until: float) -> list[tuple[str, Totals]]:
        return [
            (account, totals)
            for start, end, tariff in _tariffs(since, until, books, settings)
            for (account,), totals in roll_up(
                ledger, settings, ["account"], Selection(start, end), tariff
            ).items()
        ]

    rows = []
    for budget in settings.budget:
        since, until = (
            at.replace(tzinfo=at.tzinfo or zone).timestamp() for at in (budget.since, budget.until)
        )
        own = (t for name, t in usage(since, until) if budget.account in ancestry(name, parents))
        totals = Totals.of(own)
        adjusted = _adjusted(books, since, until, zone)
        extra = sum(v for name, v in adjusted.items() if budget.account in ancestry(name, parents))
        for unit in BUDGET_UNITS:
            if limit := getattr(budget, unit):
                used, is_at_least = _used(unit, totals, extra / 100)
                status, runs_out = _outlook(used, limit, since, until, now)
                rows.append(
                    BudgetRow(
                        account=budget.account,
                        since=written(since, zone),
                        until=written(until, zone),
                        unit=unit,
                        budget=limit,
                        used=used,
                        left=None if used is None else round(limit - used, 6),
                        used_fraction=None if used is None else used / limit,
                        status=status,
                        runs_out=written(runs_out, zone)[:10] if runs_out else None,
                        used_is_at_least=is_at_least,
                        simulated=totals.row()["simulated"],
                    )
                )
    return rows


def _tariffs(
    since: float, until: float, books: Books, settings: Settings
) -> Iterator[tuple[float, float, Tariff]]:
    """A period in parts, each with its tariff: a closed month's own, and else today's."""
    for month, closed in sorted(books.closed.items()):
        start = max(since, closed["since_unix_seconds"])
        end = min(until, closed["until_unix_seconds"])
        if start < end:
            if since < start:
                yield since, start, checked_tariff(settings)
            yield start, end, Tariff(books.record(month)["tariff"])
            since = end
    if since < until:
        yield since, until, checked_tariff(settings)


def _adjusted(books: Books, since: float, until: float, zone: tzinfo | None) -> Counter[str]:
    """By account, the cents that admins have entered for the months that begin in a period."""
    sums: Counter[str] = Counter()
    for entry in books.entries:
        if entry["event"] == "adjust" and since <= books.bounds(entry["month"], zone)[0] < until:
            sums[entry["account"]] += cents(entry["amount"])
    return sums


def _used(unit: BudgetUnit, totals: Totals, adjusted: float) -> tuple[float | None, bool]:
    """How much is used, and whether that is only a lower bound."""
    row = totals.row()
    if unit == "amount":
        if row["cost"] is None and (row["core_hours"] or row["gpu_hours"]):
            return None, False
        is_at_least = totals.has_unpriced_hours or bool(totals.cost_leaves_out)
        return round((row["cost"] or 0) + adjusted, 2), is_at_least
    if unit == "billing_hours" and row["runs_without_billing"]:
        return row[unit], row[unit] is not None
    return row[unit] or 0.0, False


def _outlook(
    used: float | None, limit: float, since: float, until: float, now: float
) -> tuple[Status, float | None]:
    """A budget's status, and when it runs out at its mean pace so far."""
    if now <= since:
        return "not-begun", None
    if used is None:
        return "unknown", None
    if used >= limit:
        return "spent", None
    if used > 0 and (runs_out := since + (now - since) * limit / used) < until:
        return "runs-out", runs_out
    return "ok", None
