"""A period's usage as priced lines, by account and user. It is the same sums as a statement's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

from kempnerpulse.core.maths import product, ratio
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.pricing.carbon import Intensity
from kempnerpulse.ledger.pricing.prices import HOURLY_RATES, JOULES_PER_KWH, Bill, Held
from kempnerpulse.ledger.pricing.tariff import Tariff
from kempnerpulse.ledger.rollup import Totals, add_priced
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.ledger.sums import GroupSums, load_intensity, sums

from .model import Item, Line, plain_line, priced_cents
from .months import written
from .savings import Savings

UNKNOWN = "unknown"  # The account or user of a run that names none.
_ITEMS: dict[Held, Item] = {
    "core_seconds": "core",
    "gpu_seconds": "gpu",
    "shard_seconds": "shard",
    "gib_seconds": "memory",
    "billing_seconds": "billing",
}
# Each item's name and unit, in the order of a bill's lines.
_WORDS: dict[Item, tuple[str, str]] = {
    "billing": ("Slurm billing", "billing-hours"),
    "core": ("CPU cores", "core-hours"),
    "gpu": ("GPUs", "GPU-hours"),
    "shard": ("GPU shards", "shard-hours"),
    "memory": ("Memory", "GiB-hours"),
    "energy": ("Energy", "kWh"),
}
_QUANTITY_DECIMALS = 6  # Far finer than a cent, and far coarser than the noise of a sum.


class _Key(NamedTuple):
    """What all the usage on one line has in common."""

    user: str
    item: Item
    qualifier: str
    rate: float


@dataclass
class _Amount:
    """The quantity on one line, and where and when it was used."""

    quantity: float = 0.0
    partitions: set[str] = field(default_factory=set)
    qos: set[str] = field(default_factory=set)
    clusters: set[str] = field(default_factory=set)
    starts: set[float] = field(default_factory=set)  # Of the times between changes of rates.


@dataclass
class AccountUsage:
    """What one account itself used."""

    totals: Totals = field(default_factory=Totals)
    savings: Savings = field(default_factory=Savings)
    amounts: defaultdict[_Key, _Amount] = field(default_factory=lambda: defaultdict(_Amount))

    def lines(self, month: str, zone: tzinfo | None) -> list[Line]:
        """A line for each user, item and rate."""
        siblings = defaultdict(list)
        for key, amount in self.amounts.items():
            siblings[key[:3]].append(amount)
        lines = []
        for key in sorted(self.amounts, key=self._order):
            amount = self.amounts[key]
            if not (quantity := round(amount.quantity, _QUANTITY_DECIMALS)):
                continue
            name, unit = _WORDS[key.item]
            words = [name, key.qualifier, *_distinctions(amount, siblings[key[:3]], zone)]
            description = ", ".join(filter(None, words))
            line = plain_line("usage", month, description, priced_cents(quantity, key.rate))
            line["user"] = key.user
            line["item"] = key.item
            line["quantity"] = quantity
            line["unit"] = unit
            line["rate"] = key.rate
            lines.append(line)
        return lines

    def _order(self, key: _Key) -> tuple[str, int, str, float, float]:
        first = min(self.amounts[key].starts)
        return key.user, list(_WORDS).index(key.item), key.qualifier, first, key.rate


def _distinctions(own: _Amount, siblings: Sequence[_Amount], zone: tzinfo | None) -> Iterator[str]:
    """Words that tell a line from those of the same user and item at other rates."""
    for word, name in (("on", "clusters"), ("in", "partitions"), ("QOS", "qos")):
        values: set[str] = getattr(own, name)
        if any(values.isdisjoint(getattr(other, name)) for other in siblings) and values:
            yield f"{word} {' and '.join(sorted(values))}"
    if any(max(other.starts) < min(own.starts) for other in siblings):
        yield f"from {written(min(own.starts), zone)}"


def usage_by_account(
    ledger: Ledger, grid: Intensity, tariff: Tariff, selection: Selection
) -> dict[str, AccountUsage]:
    """Each account's usage in a period, priced by a tariff."""
    load_intensity(ledger, grid)
    accounts: defaultdict[str, AccountUsage] = defaultdict(AccountUsage)
    for found in sums(ledger, grid, tariff, ["account", "user"], selection):
        usage = accounts[found.keys["account"] or UNKNOWN]
        bill = add_priced(usage.totals, found, tariff)
        if not tariff.is_free(found.place):
            usage.savings.add(found, tariff.factors(found.place, found.at), bill)
        place = found.place
        for key, quantity in _quantities(found, bill, tariff):
            amount = usage.amounts[key]
            amount.quantity += quantity
            amount.partitions.update(filter(None, [place.partition]))
            amount.qos.update(filter(None, [place.qos]))
            amount.clusters.update(filter(None, [place.cluster]))
            amount.starts.add(found.at)
    return accounts


def _quantities(found: GroupSums, bill: Bill, tariff: Tariff) -> Iterator[tuple[_Key, float]]:
    """The quantity of each item that has a rate."""
    place = found.place
    factors = tariff.factors(place, found.at)
    user = found.keys["user"] or UNKNOWN
    qualifiers: dict[Item, str] = {"gpu": place.gpu_model or ""}
    if (factor := tariff.usage_factor(place, found.at)) != 1 and factors.per_billing_hour:
        qualifiers["billing"] = f"QOS {place.qos} at {factor:g} times the rate"
    if tariff.is_free(place):
        qualifiers = dict.fromkeys(_WORDS, f"free after {place.state}")
    rated: list[tuple[Item, float | None, float | None]] = [
        (item, product(found.sums.get(held), 1 / 3600), getattr(factors, HOURLY_RATES[held]))
        for held, item in _ITEMS.items()
    ]
    rated.append(("energy", ratio(bill.energy.joules, JOULES_PER_KWH), factors.per_kwh))
    for item, quantity, rate in rated:
        if quantity and rate is not None:
            yield _Key(user, item, qualifiers.get(item, ""), rate), quantity
