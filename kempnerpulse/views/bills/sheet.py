"""What one account's bill says, in words and cells that text and the page both lay out.

Nothing here reads the clock, the local zone or the configuration, so a closed month never changes.
"""

from __future__ import annotations

import calendar
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.maths import product
from kempnerpulse.ledger.billing.model import (
    AccountBill,
    JobCharge,
    Line,
    MonthBills,
    Saving,
    cents,
    priced_cents,
    sum_of,
)
from kempnerpulse.ledger.pricing.energy_total import EnergyTotal, left_out_in
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.ledger.pricing.tariff import Tariff
from kempnerpulse.reports.wording import listed
from kempnerpulse.views import energy_marks
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.sections.model import Column, Row, Section, section_of

_MOST_NAMED_JOBS = 12
_SAVINGS = {
    "idle-gpus": ("GPUs were idle for {}", "GPU"),
    "unused-cores": ("Cores went unused for {}", "core"),
    "unused-memory": ("Memory beyond the jobs' peaks came to {}", "GiB"),
    "failed-jobs": ("Jobs that failed or timed out held {}", "core"),
}
_JOB_COLUMNS: list[Column[JobCharge]] = [
    Column("Job", lambda job: job["id"], left=True),
    Column("User", lambda job: job["user"], left=True),
    Column("Name", lambda job: job["name"], left=True),
    Column("State", lambda job: job["state"], left=True),
    Column("Core-h", lambda job: job["core_hours"], units.hours_cell),
    Column("GPU-h", lambda job: job["gpu_hours"], units.hours_cell),
    Column("Cost", lambda job: job["cost"], units.money),
]


class Bills(NamedTuple):
    """Some of a month's bills, to be written."""

    month: MonthBills
    accounts: list[AccountBill]
    jobs_of: Callable[[str], Iterable[JobCharge]] | None  # None: without the appendix.


class Sheet(NamedTuple):
    """One account's bill."""

    account: str
    month: str
    status: str
    is_provisional: bool
    issuer: list[str]
    facts: list[str]
    alerts: list[str]
    charges: Section
    total: str
    footprint: list[str]
    savings: list[str]
    notes: list[str]
    jobs: Section | None
    footer: list[str]


def sheets(bills: Bills) -> Iterator[Sheet]:
    """The sheet of each account."""
    month = bills.month
    closed = month["closed"]
    year, number = map(int, month["month"].split("-"))
    for bill in bills.accounts:
        jobs = bills.jobs_of and section_of(
            "Jobs",
            _JOB_COLUMNS,
            bills.jobs_of(bill["account"]),
            ["Each job has its part of this month. Only the lines above are rounded and billed."],
        )
        yield Sheet(
            account=bill["account"],
            month=f"{calendar.month_name[number]} {year}",
            status=f"Closed on {closed['day']}" if closed else "PROVISIONAL: the month is open",
            is_provisional=not closed,
            issuer=month["issuer"],
            facts=[_period(month), *([f"Part of {bill['parent']}"] if bill["parent"] else [])],
            alerts=list(_alerts(bill)),
            charges=Section("Charges", _headers(month), 1, list(_rows(bill))),
            total=" ".join(filter(None, (units.money(bill["total"]), month["currency"]))),
            footprint=list(_footprint(bill, month)),
            savings=[_saving(one, month["currency"]) for one in bill["savings"]],
            notes=[*_job_notes(bill), *bill["moved_jobs"], *_uncharged(month)],
            jobs=jobs if jobs and jobs.rows else None,
            footer=month["footer"],
        )


def _period(month: MonthBills) -> str:
    if " " in month["until"]:  # It meets a month that was closed in another zone.
        return f"From {month['since']} until {month['until']}, {month['timezone']} time"
    last_day = date.fromisoformat(month["until"]) - timedelta(days=1)
    return f"{month['since']} to {last_day}, {month['timezone']} time"


def _headers(month: MonthBills) -> list[str]:
    return ["Item", "Quantity", "Rate", month["currency"] or "Amount"]


def _alerts(bill: AccountBill) -> Iterator[str]:
    if bill["simulated"]:
        yield SIMULATED
    unpriced = {
        "GPU": bill["unpriced_gpu_hours"],
        "shard": bill["unpriced_shard_hours"],
        "core": bill["unpriced_core_hours"],
    }
    if amounts := [units.hours(hours, kind) for kind, hours in unpriced.items() if hours]:
        yield f"UNPRICED: no rate applies to {listed(amounts)}, which the total leaves out."
    if bill.get("cost_leaves_out"):
        yield "The total leaves out the price of some energy, which is unknown."
    if runs := bill["runs_of_unknown_size"]:
        yield f"The total leaves out hours of {units.count(runs, 'run')} of unknown length or size."


def _rows(bill: AccountBill) -> Iterator[Row]:
    usage = (line for line in bill["lines"] if line["kind"] == "usage")
    for user, group in groupby(usage, key=lambda line: line["user"]):
        lines = list(group)
        yield Row([f"User {user}", "", "", ""], "heading")
        for line in lines:
            quantity = f"{_quantity(line)} {line['unit']}"
            yield Row([line["description"], quantity, _rate(line), units.money(line["amount"])])
        yield Row([f"Subtotal of {user}", "", "", units.money(sum_of(lines))], "statistic")
    for title, kinds in (
        ("Adjustments", ("correction", "adjustment")),
        ("Accounts beneath", ("subaccount",)),
    ):
        if lines := [line for line in bill["lines"] if line["kind"] in kinds]:
            yield Row([title, "", "", ""], "heading")
            for line in lines:
                yield Row([_described(line), "", "", units.money(line["amount"])])
    yield Row(["Total", "", "", units.money(bill["total"])], "total")


def _quantity(line: Line) -> str:
    """The quantity with as few decimals as still give the line's amount, and at least two."""
    quantity, rate = line["quantity"] or 0, line["rate"] or 0
    for decimals in range(2, 6):
        shown = round(quantity, decimals)
        if shown and priced_cents(shown, rate) == cents(line["amount"]):
            return f"{shown:,.{decimals}f}"
    return f"{quantity:,.6f}"


def _rate(line: Line) -> str:
    """The rate with all its digits, and at least two decimals."""
    rate = Decimal(repr(line["rate"] or 0.0))
    return f"{rate:,.2f}" if rate == round(rate, 2) else f"{rate:,f}"


def _described(line: Line) -> str:
    if line["kind"] == "correction":
        jobs = line["jobs"]
        ids = f": {'jobs' if jobs[1:] else 'job'} {listed(jobs, _MOST_NAMED_JOBS)}" if jobs else ""
        return f"{line['description']} by {line['user']}{ids}"
    return line["description"] + (f" (entered by {line['author']})" if line["author"] else "")


def _job_notes(bill: AccountBill) -> Iterator[str]:
    if any(len(line["jobs"]) > _MOST_NAMED_JOBS for line in bill["lines"]):
        yield "The JSON and CSV of this bill name every corrected job."


def _uncharged(month: MonthBills) -> Iterator[str]:
    if not Tariff(month["tariff"]).charges_for_memory:
        yield "Memory has no rate of its own, and is not charged for."


def _footprint(bill: AccountBill, month: MonthBills) -> Iterator[str]:
    held = [(bill["core_hours"], "core"), (bill["gpu_hours"], "GPU")]
    if amounts := [units.hours(hours, kind) for hours, kind in held if hours]:
        yield f"Jobs held {listed(amounts)}."
    energy = EnergyTotal(
        joules=product(bill["energy_kwh"], JOULES_PER_KWH),
        unsampled_joules=bill["unsampled_energy_kwh"] * JOULES_PER_KWH,
        leaves_out=left_out_in(bill["energy_leaves_out"]),
    )
    if energy.joules:
        measured = bill["measured_energy_fraction"]
        basis = f"{units.percent(measured)} measured" if measured else "modelled"
        co2 = energy_marks.mark(energy) + units.mass(product(bill["co2_kg"], 1000))
        yield f"Energy: {energy_marks.marked(energy)}, {basis}."
        yield f"CO₂: {co2} ({month['carbon_source']})."
        yield from energy_marks.legend([energy])
    elif amounts:
        yield "Their energy and CO₂ are unknown."


def _saving(saving: Saving, currency: str | None) -> str:
    sentence, kind = _SAVINGS[saving["kind"]]
    text = sentence.format(units.hours(saving["hours"], kind))
    if saving["amount"]:
        worth = "which cost" if saving["kind"] == "failed-jobs" else "worth up to"
        text += f", {worth} {' '.join(filter(None, (units.money(saving['amount']), currency)))}"
    return text + (f". Start with: kpulse report {saving['job']}" if saving["job"] else ".")
