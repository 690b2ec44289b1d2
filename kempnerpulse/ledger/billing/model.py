"""A month's bills, as they are shown and as a closed month stores them.

A closed month is kept in these very types, so a change here may only add keys.
"""

from decimal import ROUND_HALF_UP, Decimal
from typing import Literal, NotRequired, TypedDict

from kempnerpulse.ledger.pricing.tariff import TariffData

VERSION = 1
Item = Literal["core", "gpu", "shard", "memory", "billing", "energy"]
# A correction is of a closed month's usage, and an adjustment is what an admin has entered.
LineKind = Literal["usage", "correction", "adjustment", "subaccount"]
SavingKind = Literal["idle-gpus", "unused-cores", "unused-memory", "failed-jobs"]


class Line(TypedDict):
    """One line of a bill. Only usage has an item, a quantity, a unit and a rate."""

    kind: LineKind
    month: str  # That of the usage, which for a correction is an earlier one.
    user: str | None
    description: str
    item: Item | None
    quantity: float | None
    unit: str | None
    rate: float | None
    amount: float  # In whole cents.
    jobs: list[str]  # Of a correction.
    author: str | None  # Of an adjustment.


class Saving(TypedDict):
    """What an account held and did not use, and so at most could have saved."""

    kind: SavingKind
    hours: float  # GPU-, core- or GiB-hours. Those of failed jobs are core-hours.
    amount: float | None  # None where no rate is for that resource alone.
    job: str | None  # The largest case.


class AccountBill(TypedDict):
    """One account's bill. Every figure but `own_total` includes the accounts beneath it."""

    account: str
    total: float
    lines: list[Line]
    own_total: float
    parent: str | None
    job_count: int
    core_hours: float | None
    gpu_hours: float | None
    billing_hours: float | None
    unpriced_gpu_hours: float
    unpriced_core_hours: float
    unpriced_shard_hours: float
    cost_leaves_out: NotRequired[str | None]  # What the energy does, if energy has a price.
    energy_kwh: float | None
    energy_leaves_out: str | None
    unsampled_energy_kwh: float
    measured_energy_fraction: float | None
    co2_kg: float | None
    runs_of_unknown_size: int
    savings: list[Saving]
    moved_jobs: list[str]  # A sentence for each job that an admin moved to it or from it.
    simulated: bool


class Closing(TypedDict):
    """When a month was closed, and by whom."""

    unix_seconds: float
    day: str
    author: str


class MonthBills(TypedDict):
    """The bills of one month, with all that is needed to show them and to price it again."""

    format_version: int
    month: str
    since_unix_seconds: float
    until_unix_seconds: float
    since: str  # In the month's zone, as is `until`, which is the first moment left out.
    until: str
    timezone: str
    currency: str | None
    issuer: list[str]
    footer: list[str]
    carbon_source: str
    closed: Closing | None
    tariff: TariffData
    accounts: list[AccountBill]  # By name.
    # By closed month, the hours that came late and that its rates do not price.
    late_unpriced_hours: dict[str, float]
    late_unpriced_by_account: NotRequired[dict[str, dict[str, float]]]  # Within each such month.


class JobCharge(TypedDict):
    """One job's part of a month, for the appendix. Its cost is not rounded."""

    id: str
    cluster: str | None
    account: str
    user: str
    name: str | None
    state: str | None
    core_hours: float | None
    gpu_hours: float | None
    cost: float | None


def cents(amount: float) -> int:
    """An amount of whole cents, as an integer that can be added without error."""
    return round(amount * 100)


def priced_cents(quantity: float, rate: float) -> int:
    """Quantity × rate in decimal, rounded half up. This is the only rounding of money."""
    exact = Decimal(repr(quantity)) * Decimal(repr(rate)) * 100
    return int(exact.to_integral_value(ROUND_HALF_UP))


def sum_of(lines: list[Line]) -> float:
    """The exact sum of some lines."""
    return sum(cents(line["amount"]) for line in lines) / 100


def plain_line(kind: LineKind, month: str, description: str, amount_cents: int) -> Line:
    """A line that has only an amount."""
    return Line(
        kind=kind,
        month=month,
        user=None,
        description=description,
        item=None,
        quantity=None,
        unit=None,
        rate=None,
        amount=amount_cents / 100,
        jobs=[],
        author=None,
    )
