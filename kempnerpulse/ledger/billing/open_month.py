"""The bills of a month that is open, from the ledger, today's rates and the books."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.ledger.pricing.tariff import checked_tariff
from kempnerpulse.ledger.pricing.zone import site_zone, zone_name
from kempnerpulse.ledger.queries import current_ledger
from kempnerpulse.ledger.rollup import Totals, ancestry
from kempnerpulse.ledger.selection import Selection

from .books import Books
from .corrections import corrections_for
from .job_charges import apply_reassignments
from .model import VERSION, AccountBill, Line, MonthBills, cents, plain_line, sum_of
from .months import written
from .savings import Savings, note_largest_cases
from .usage import AccountUsage, usage_by_account


@contextmanager
def billed_ledger(store: Store, books: Books, warn: Callable[[str], None]) -> Iterator[Ledger]:
    """The current ledger, in which each run has the account that it is billed to."""
    with current_ledger(store, warn) as ledger:
        apply_reassignments(ledger, [one for one in books.entries if one["event"] == "reassign"])
        yield ledger


def open_month(month: str, ledger: Ledger, books: Books, settings: Settings) -> MonthBills:
    """A month's provisional bills."""
    settings.require("bill")
    tariff = checked_tariff(settings)
    if not tariff.rate_keys:
        raise KpulseError(
            "The configuration has no rates, so there is nothing to bill. Add one under [cost], "
            "such as per_gpu_hour = 1.5."
        )
    zone = site_zone(settings)
    grid = grid_intensity(settings)
    since, until = books.bounds(month, zone)
    usage = usage_by_account(ledger, grid, tariff, Selection(since, until))
    note_largest_cases(
        ledger,
        Selection(since, until),
        tariff.data["free_states"],
        {a: own.savings for a, own in usage.items()},
    )
    corrections = corrections_for(month, ledger, books, settings.cost.currency)
    lines = {account: own.lines(month, zone) for account, own in usage.items()}
    for account, more in (*corrections.lines.items(), *_adjustments(month, books)):
        lines[account] = [*lines.get(account, ()), *more]
    tree = _Tree(month, lines, usage, ledger.files.account_parents.read())
    is_by_billing = "per_billing_hour" in tariff.rate_keys
    return MonthBills(
        format_version=VERSION,
        month=month,
        since_unix_seconds=since,
        until_unix_seconds=until,
        since=written(since, zone),
        until=written(until, zone),
        timezone=zone_name(settings),
        currency=settings.cost.currency,
        issuer=list(settings.bill.issuer),
        footer=list(settings.bill.footer),
        carbon_source=grid.source(since, until),
        closed=None,
        tariff=tariff.data,
        accounts=[
            tree.bill(account, is_by_billing, _moved_jobs(account, month, books))
            for account in tree.accounts
        ],
        late_unpriced_hours=corrections.unpriced_hours,
        late_unpriced_by_account=corrections.unpriced_by_account,
    )


def late_unpriced(bills: MonthBills) -> list[str]:
    """For each closed month, words that say whose late hours it has no rate for."""
    return [
        f"{month} has no rate for hours that came late: "
        + ", ".join(f"{units.figure(hours)} of {account}" for account, hours in by_account.items())
        for month, by_account in bills.get("late_unpriced_by_account", {}).items()
    ]


def _adjustments(month: str, books: Books) -> Iterator[tuple[str, list[Line]]]:
    for entry in books.entries:
        if entry["event"] == "adjust" and entry["month"] == month:
            line = plain_line("adjustment", month, entry["reason"], cents(entry["amount"]))
            line["author"] = entry["author"]
            yield entry["account"], [line]


def _moved_jobs(account: str, month: str, books: Books) -> list[str]:
    return [
        f"{entry['author']} moved job {entry['job']} from {entry['former_account']} to "
        f"{entry['account']}: {entry['reason']}"
        for entry in books.entries
        if entry["event"] == "reassign"
        and month in (entry["month"], *entry.get("months", ()))
        and account in (entry["account"], entry["former_account"])
    ]


class _Tree:
    """The accounts that get a bill: those with lines or usage, and those above them.

    Slurm's root is above all, so it gets a bill only for jobs of its own.
    """

    def __init__(
        self,
        month: str,
        lines: Mapping[str, list[Line]],
        usage: Mapping[str, AccountUsage],
        parents: Mapping[str, str],
    ) -> None:
        self._month = month
        self._lines = lines
        self._usage = usage
        self._parent: dict[str, str | None] = {}
        self._members: defaultdict[str, list[str]] = defaultdict(list)  # Itself and all beneath.
        self._children: defaultdict[str | None, list[str]] = defaultdict(list)
        for account in lines:
            path = [name for name in ancestry(account, parents) if name != "root"] or [account]
            for above, name in zip([None, *path], path, strict=False):
                self._parent[name] = above
                self._members[name].append(account)
        self.accounts = sorted(self._parent)
        for account in self.accounts:
            self._children[self._parent[account]].append(account)

    def _total_cents(self, account: str) -> int:
        return sum(cents(sum_of(self._lines[member])) for member in self._members[account])

    def bill(self, account: str, is_by_billing: bool, moved_jobs: Sequence[str]) -> AccountBill:
        own_lines = self._lines.get(account, [])
        lines = own_lines + [
            plain_line("subaccount", self._month, child, self._total_cents(child))
            for child in self._children[account]
        ]
        parts = [self._usage[member] for member in self._members[account] if member in self._usage]
        totals = Totals.of(part.totals for part in parts)
        row = totals.row()
        unknown = ("runs_without_hours", "runs_without_core_hours")
        return AccountBill(
            account=account,
            total=sum_of(lines),
            lines=lines,
            own_total=sum_of(own_lines),
            parent=self._parent[account],
            job_count=row["jobs"],
            core_hours=row["core_hours"],
            gpu_hours=row["gpu_hours"],
            billing_hours=None if row["runs_without_billing"] else row["billing_hours"],
            unpriced_gpu_hours=row["unpriced_gpu_hours"],
            unpriced_core_hours=row["unpriced_core_hours"],
            unpriced_shard_hours=row["unpriced_shard_hours"],
            cost_leaves_out=row["cost_leaves_out"],
            energy_kwh=row["energy_kwh"],
            energy_leaves_out=row["energy_leaves_out"],
            unsampled_energy_kwh=totals.energy.unsampled_joules / JOULES_PER_KWH,
            measured_energy_fraction=row["measured_energy_fraction"],
            co2_kg=row["co2_kg"],
            runs_of_unknown_size=int(sum(v for name, v in totals.sums.items() if name in unknown)),
            savings=Savings.of(part.savings for part in parts).largest(is_by_billing),
            moved_jobs=list(moved_jobs),
            simulated=row["simulated"],
        )
