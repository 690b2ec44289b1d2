"""Roll-ups: priced sums by account or any other key, by month, and up the hierarchy."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict

from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.maths import product, ratio, total
from kempnerpulse.core.slurm_syntax import expand_hostlist

from .database import Ledger
from .pricing.carbon import grid_intensity
from .pricing.energy_total import EnergyTotal, Hardware, cell_of, summed
from .pricing.prices import JOULES_PER_KWH, Bill, price, unpriced
from .pricing.tariff import Place, Tariff, checked_tariff
from .selection import Selection
from .sums import GroupSums, RunSum, load_intensity, sums

KEYS = (
    "account",
    "user",
    "partition",
    "qos",
    "gpu_model",
    "cluster",
    "month",
    "year",
    "state",
    "node",
)
OTHERS = "Others"

Label = tuple[str, ...]  # A group's value for each key.

# What a group adds up: the ledger's sums, and what pricing makes of them.
Sum = Literal[
    RunSum,
    "failed_joules",
    "joules_before_pue",
    "grams",
    "embodied_grams",
    "cost",
    "unrated_gpu_seconds",  # Of GPUs with neither a meter nor rated watts.
    "unpriced_unsized_core_seconds",  # Left out of a node's figures, for want of the node's size.
    "unpriced_core_seconds",  # These three have no rate, at a site that has rates.
    "unpriced_gpu_seconds",
    "unpriced_shard_seconds",
]


class TotalsRow(TypedDict):
    """The figures of a group, as `kpulse accounts` prints them. docs/accounts.md defines them."""

    jobs: int
    runs: int
    core_hours: float | None
    gpu_hours: float | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    idle_gpu_hours: float | None
    energy_kwh: float | None
    failed_energy_kwh: float | None
    measured_energy_fraction: float | None
    co2_kg: float | None
    embodied_co2_kg: float | None
    cost: float | None
    unknown_energy_core_hours: float
    unknown_energy_gpu_hours: float
    simulated: bool
    energy_leaves_out: str | None
    failed_energy_leaves_out: str | None
    cost_leaves_out: str | None
    gpu_from_accounting: bool
    implausible_cpu_runs: int
    billing_hours: float | None
    unpriced_gpu_hours: float
    unpriced_core_hours: float
    unpriced_shard_hours: float
    runs_without_billing: int


_FIGURES: dict[str, Callable[[TotalsRow], float | None]] = {
    "energy": lambda row: row["energy_kwh"],
    "cost": lambda row: row["cost"],
    "co2": lambda row: row["co2_kg"],
    "jobs": lambda row: row["jobs"],
    "core-hours": lambda row: row["core_hours"],
    "gpu-hours": lambda row: row["gpu_hours"],
    "billing-hours": lambda row: row["billing_hours"],
    "idle-gpu-hours": lambda row: row["idle_gpu_hours"],
}
SORTS = (*_FIGURES, "name")


@dataclass
class Totals:
    """The sums of a group of runs. They can be added, so groups are merged before any division."""

    sums: dict[Sum, float] = field(default_factory=dict)  # Without those that no run knows.
    energy: EnergyTotal = field(default_factory=EnergyTotal)
    failed_energy: EnergyTotal = field(default_factory=EnergyTotal)  # Of the failed runs alone.
    cost_leaves_out: set[Hardware] = field(default_factory=set)
    # The factors that priced them, by partition and GPU model.
    factors: dict[tuple[str | None, str | None], Factors] = field(default_factory=dict)

    def add(self, amounts: Iterable[tuple[Sum, float | None]]) -> None:
        """Add each amount that is known to the sum of its name."""
        for name, amount in amounts:
            if amount is not None:
                self.sums[name] = self.sums.get(name, 0) + amount

    @classmethod
    def of(cls, parts: Iterable[Totals]) -> Totals:
        """Several groups as one."""
        merged = cls()
        for part in parts:
            merged.add(part.sums.items())
            merged.energy = summed([merged.energy, part.energy])
            merged.failed_energy = summed([merged.failed_energy, part.failed_energy])
            merged.cost_leaves_out |= part.cost_leaves_out
            for place, factors in part.factors.items():
                if factors.watts_per_gpu is not None or place not in merged.factors:
                    merged.factors[place] = factors
        return merged

    @property
    def has_unpriced_hours(self) -> bool:
        """True if the site has rates, and none of them prices some of these hours."""
        names: tuple[Sum, ...] = (
            "unpriced_core_seconds",
            "unpriced_gpu_seconds",
            "unpriced_shard_seconds",
        )
        return any(map(self.sums.get, names))

    def count(self, name: Sum) -> int:
        """A number of runs. A node's share of a run counts as one."""
        return math.ceil(round(self.sums.get(name, 0), 6))

    def row(self) -> TotalsRow:
        """The figures that follow from the sums."""
        get = self.sums.get
        idle_gpu_seconds = get("judged_gpu_seconds")
        if idle_gpu_seconds is not None:
            idle_gpu_seconds -= get("used_gpu_seconds", 0)
        unknown_gpu_seconds = get("unrated_gpu_seconds", 0) + get("unmodelled_gpu_seconds", 0)
        # Accounting's upper estimate would spoil a measurement, so it only stands in for one.
        measured_gpu = ratio(get("used_gpu_seconds"), get("judged_gpu_seconds"))
        accounted_gpu = ratio(get("accounted_used_gpu_seconds"), get("accounted_gpu_seconds"))
        lacks_all_billing = get("runs_without_billing") and not get("billing_seconds")
        return TotalsRow(
            jobs=int(get("jobs", 0)),
            runs=int(get("runs", 0)),
            core_hours=ratio(get("core_seconds"), 3600),
            gpu_hours=ratio(get("gpu_seconds"), 3600),
            cpu_efficiency=ratio(get("used_core_seconds"), get("judged_core_seconds")),
            memory_efficiency=ratio(get("used_byte_seconds"), get("judged_byte_seconds")),
            gpu_efficiency=accounted_gpu if measured_gpu is None else measured_gpu,
            idle_gpu_hours=ratio(idle_gpu_seconds, 3600),
            energy_kwh=ratio(self.energy.joules, JOULES_PER_KWH),
            failed_energy_kwh=ratio(get("failed_joules"), JOULES_PER_KWH),
            measured_energy_fraction=self.energy.measured_fraction,
            co2_kg=ratio(get("grams"), 1000),
            embodied_co2_kg=ratio(get("embodied_grams"), 1000),
            cost=get("cost"),
            unknown_energy_core_hours=get("unknown_energy_core_seconds", 0) / 3600,
            unknown_energy_gpu_hours=unknown_gpu_seconds / 3600,
            simulated=bool(get("simulated_runs")),
            energy_leaves_out=self.energy.leaves_out_cell,
            failed_energy_leaves_out=self.failed_energy.leaves_out_cell,
            cost_leaves_out=cell_of(self.cost_leaves_out),
            gpu_from_accounting=measured_gpu is None and accounted_gpu is not None,
            implausible_cpu_runs=self.count("runs_with_implausible_cpu"),
            billing_hours=None if lacks_all_billing else ratio(get("billing_seconds"), 3600),
            unpriced_gpu_hours=get("unpriced_gpu_seconds", 0) / 3600,
            unpriced_core_hours=get("unpriced_core_seconds", 0) / 3600,
            unpriced_shard_hours=get("unpriced_shard_seconds", 0) / 3600,
            runs_without_billing=self.count("runs_without_billing"),
        )


class Branch(NamedTuple):
    """An account in the hierarchy, with the totals of itself and of all beneath it."""

    account: str
    parent: str | None
    depth: int
    totals: Totals


def roll_up(
    ledger: Ledger,
    settings: Settings,
    keys: Sequence[str],
    selection: Selection,
    tariff: Tariff | None = None,
) -> dict[Label, Totals]:
    """The totals of each group, the largest first. Dates as the first key keep their order."""
    tariff = tariff or checked_tariff(settings)
    grid = grid_intensity(settings)
    load_intensity(ledger, grid)
    dates = [key for key in ("month", "year") if key in keys]
    columns = ["node_list" if key == "node" else key for key in keys if key not in dates]
    periods = (
        _calendar(ledger, selection, 1 if "month" in keys else 12) if dates else [("", selection)]
    )
    groups: defaultdict[Label, Totals] = defaultdict(Totals)
    for month, period in periods:
        for found in sums(ledger, grid, tariff, columns, period):
            values = found.keys | {"month": month, "year": month.partition("-")[0]}
            for node, share in _by_node(found) if "node" in keys else [(None, found)]:
                values["node"] = node
                label = tuple(values[key] or name_if_absent(key) for key in keys)
                add_priced(groups[label], share, tariff)

    return _largest_first(groups, by_date=bool(keys) and keys[0] in dates)


def by_one_key(groups: Mapping[Label, Totals], position: int) -> dict[Label, Totals]:
    """The roll-up by one of these groups' keys, which must be no date. It needs no query."""
    parts: defaultdict[Label, list[Totals]] = defaultdict(list)
    for label, totals in groups.items():
        parts[(label[position],)].append(totals)
    return _largest_first({label: Totals.of(own) for label, own in parts.items()}, by_date=False)


def _largest_first(groups: Mapping[Label, Totals], by_date: bool) -> dict[Label, Totals]:
    def rank(label: Label) -> tuple[str, float, float, Label]:
        totals = groups[label]
        date = label[0] if by_date else ""
        return date, -(totals.energy.joules or 0), -totals.sums.get("core_seconds", 0), label

    return {label: groups[label] for label in sorted(groups, key=rank)}


def _by_node(found: GroupSums) -> Iterator[tuple[str | None, GroupSums]]:
    """Each node's equal share of the runs on a list of nodes. The first node counts the runs.

    The counts of runs that lack something are shared too, so that each node's figures are marked.
    """
    nodes: Sequence[str | None] = expand_hostlist(found.keys["node_list"] or "") or [None]
    weighted = {name: amount / len(nodes) for name, amount in found.weighted.items()}
    for at, node in enumerate(nodes):
        shares = {
            name: (0 if at else amount) if name in ("runs", "jobs") else amount / len(nodes)
            for name, amount in found.sums.items()
        }
        yield node, found._replace(sums=shares, weighted=weighted)


def name_if_absent(key: str) -> str:
    """The name of the group of runs that have no value for this key."""
    return "none or untyped" if key == "gpu_model" else "unknown"


def add_priced(totals: Totals, found: GroupSums, tariff: Tariff) -> Bill:
    """Price some sums, add them to a group's totals, and return their bill."""
    factors = tariff.factors(found.place, found.at)
    amounts: dict[str, float] = {str(name): amount for name, amount in found.sums.items()}
    bill = price(amounts, found.weighted, factors)
    priced: dict[Sum, float | None] = {
        "failed_joules": product(bill.energy.joules, 1 if found.failed else 0),
        "joules_before_pue": total(bill.joules.values()),
        "grams": bill.grams,
        "embodied_grams": bill.embodied_grams,
        "cost": bill.cost,
    }
    unmetered_gpu_seconds = found.sums.get("unmetered_gpu_seconds")
    if factors.watts_per_gpu is None:
        priced["unrated_gpu_seconds"] = unmetered_gpu_seconds
    if not factors.cores_per_node and (factors.node_base_watts or factors.embodied_kg_per_node):
        priced["unpriced_unsized_core_seconds"] = found.sums.get("unsized_core_seconds")
    lacking = unpriced(amounts, factors, tariff.rate_keys)
    priced["unpriced_core_seconds"] = lacking.get("core_seconds")
    priced["unpriced_gpu_seconds"] = lacking.get("gpu_seconds")
    priced["unpriced_shard_seconds"] = lacking.get("shard_seconds")
    totals.add(found.sums.items())
    totals.add(priced.items())
    totals.energy = summed([totals.energy, bill.energy])
    if found.failed:
        totals.failed_energy = summed([totals.failed_energy, bill.energy])
    totals.cost_leaves_out.update(bill.cost_leaves_out)
    _note_factors(totals, found.place, tariff, used_watts=bool(unmetered_gpu_seconds))
    return bill


def _note_factors(totals: Totals, place: Place, tariff: Tariff, used_watts: bool) -> None:
    """Keep the factors of a partition and a GPU model. A statement names dated rates apart."""
    partition, model, gpu_product = place[:3]
    factors = tariff.factors(Place(partition, model, gpu_product))
    if factors != tariff.factors(Place(partition, model)):  # One type can have several prices.
        model = f"{model} ({gpu_product})"
    if used_watts:
        totals.factors[partition, model] = factors
    elif (partition, model) not in totals.factors:  # No rated watts were used, so none are named.
        totals.factors[partition, model] = factors._replace(watts_per_gpu=None)


def _calendar(ledger: Ledger, selection: Selection, months: int) -> Iterator[tuple[str, Selection]]:
    """The selection cut into months or years of the local zone, each named by its first month.

    Each costs a query, so those without a run are passed over, such as all after one in 1970.
    """
    where, parameters = selection.where()
    query = f"SELECT min(begins), max(stops) FROM runs WHERE {where} GROUP BY month"
    spans = ledger.db.execute(query, parameters).fetchall()
    if any(first is None for first, _ in spans):
        yield "undated", selection._replace(undated=True)
    periods: dict[datetime, Selection] = {}
    for first, last in (span for span in spans if span[0] is not None):
        day = datetime.fromtimestamp(max(first, selection.since))
        month = datetime(day.year, day.month - (day.month - 1) % months, 1)
        while (begins := month.timestamp()) <= last and begins < selection.until:
            years, next_month = divmod(month.month - 1 + months, 12)
            following = datetime(month.year + years, next_month + 1, 1)
            since, until = max(begins, selection.since), min(following.timestamp(), selection.until)
            periods[month] = selection._replace(since=since, until=until)
            month = following
    yield from ((f"{month:%Y-%m}", periods[month]) for month in sorted(periods))


def count_undated(ledger: Ledger, selection: Selection) -> int:
    """How many runs pass the filters and have no date, so that no period holds them."""
    where, parameters = selection._replace(undated=True).where(period=False)
    query = f"SELECT count(*) FROM runs WHERE {where}"
    ((count,),) = ledger.db.execute(query, parameters).fetchall()
    return int(count)


def in_order(groups: Mapping[Label, Totals], sort: str) -> dict[Label, Totals]:
    """The groups by one of `SORTS`: the largest figure first, or else by name."""
    if sort == "name":
        return {label: groups[label] for label in sorted(groups)}
    return dict(sorted(groups.items(), key=lambda group: -(_FIGURES[sort](group[1].row()) or 0)))


def top(groups: Mapping[Label, Totals], count: int, sort: str = "energy") -> dict[Label, Totals]:
    """The first `count` groups by `sort`, and the rest as one."""
    largest = set(list(in_order(groups, sort))[:count])
    kept = {label: totals for label, totals in groups.items() if label in largest}
    if rest := [totals for label, totals in groups.items() if label not in largest]:
        label = (OTHERS,) * len(next(iter(groups)))
        kept[label] = Totals.of([*rest, kept.pop(label, Totals())])
    return kept


def tree(groups: Mapping[Label, Totals], parents: Mapping[str, str]) -> Iterator[Branch]:
    """The accounts of `groups` and their ancestors, depth first."""
    beneath: defaultdict[Label, list[Totals]] = defaultdict(list)  # By the path from the root.
    for (account,), totals in groups.items():
        path = ancestry(account, parents)
        for depth in range(len(path)):
            beneath[tuple(path[: depth + 1])].append(totals)
    for label in sorted(beneath):
        *ancestors, account = label
        above = ancestors[-1] if ancestors else None
        yield Branch(account, above, len(ancestors), Totals.of(beneath[label]))


def ancestry(account: str, parents: Mapping[str, str]) -> list[str]:
    """The accounts from the root down to this one."""
    path = [account]
    while path[0] != "root" and (parent := parents.get(path[0], "root")) not in path:
        path.insert(0, parent)
    return path
