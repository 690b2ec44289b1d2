"""From stored facts to joules, grams and money, with the site's factors of today.

Everything here is linear, so the price of a sum of runs is the sum of their prices.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from kempnerpulse.core.config import Factors
from kempnerpulse.core.maths import product, total
from kempnerpulse.core.price_settings import RateKey
from kempnerpulse.summary.model import UNSAMPLED, Quantity, Unsampled

from .energy_total import HARDWARE, EnergyTotal, Hardware, summed

JOULES_PER_KWH = 3.6e6
_YEAR_SECONDS = 365.25 * 86400

Component = Literal[Hardware, "base"]
Amounts = Mapping[str, float | None]  # By the name of a run's column. None is unknown.

# The amounts whose energy is taken to be spread evenly over a run.
Steady = Literal[
    "accounted_cpu_seconds",  # CPU time that accounting has and the samples lack.
    "unmetered_gib_seconds",  # Memory without an energy meter.
    "unmetered_gpu_seconds",  # GPUs that gave no energy.
    "node_seconds",  # The job's share of its nodes. It counts only for their making.
    "unmetered_node_seconds",  # The part of that whose base power no meter gave.
    "base_joules",  # The job's share of what a node's meter read beyond the other meters.
    "unsampled_base_joules",  # The same for the time that the meter missed.
    "unsized_core_seconds",  # Cores on nodes whose size is not known.
]
STEADY: tuple[Steady, ...] = get_args(Steady)
# The amounts that a profile has for each hour.
ByHour = Literal[Quantity, Unsampled]
BY_HOUR: tuple[ByHour, ...] = get_args(ByHour)
_UNSAMPLED = (*UNSAMPLED.values(), "unsampled_base_joules")


# What a run holds, and is charged for by the hour, with the key of each one's rate.
Held = Literal["core_seconds", "gpu_seconds", "shard_seconds", "gib_seconds", "billing_seconds"]
HOURLY_RATES: dict[Held, RateKey] = {
    "core_seconds": "per_core_hour",
    "gpu_seconds": "per_gpu_hour",
    "shard_seconds": "per_shard_hour",
    "gib_seconds": "per_gib_hour",
    "billing_seconds": "per_billing_hour",
}


class Term(NamedTuple):
    """How one amount adds to a run's energy."""

    component: Component
    joules_per_unit: float | None  # None if the site has no figure for it.
    metered: bool = False


class Bill(NamedTuple):
    """The energy, CO₂ and cost of some amounts. None: no amount of it is known and priced."""

    joules: dict[str, float]  # By term, before PUE.
    energy: EnergyTotal
    grams: float | None
    embodied_grams: float | None
    cost: float | None
    cost_leaves_out: tuple[Hardware, ...]  # What the energy does, if energy has a price.
    unpriced_seconds: Mapping[Held, float] = {}  # Of one run: what no rate prices.


@lru_cache(maxsize=64)
def energy_terms(factors: Factors) -> Mapping[str, Term]:
    """The term of each amount that energy is made of."""
    base_watts = factors.node_base_watts or None
    return {
        "gpu_joules": Term("gpu", 1, metered=True),
        "cpu_joules": Term("cpu", 1, metered=True),
        "memory_joules": Term("memory", 1, metered=True),
        "unsampled_gpu_joules": Term("gpu", 1),
        "unsampled_cpu_joules": Term("cpu", 1),
        "unsampled_memory_joules": Term("memory", 1),
        "unmetered_cpu_seconds": Term("cpu", factors.watts_per_core),
        "accounted_cpu_seconds": Term("cpu", factors.watts_per_core),
        "unmetered_gib_seconds": Term("memory", factors.watts_per_gib),
        "unmetered_gpu_seconds": Term("gpu", factors.watts_per_gpu),
        "base_joules": Term("base", 1, metered=True),
        "unsampled_base_joules": Term("base", 1),
        "unmetered_node_seconds": Term("base", base_watts),
        "unsized_core_seconds": Term("base", _per_core(base_watts, factors)),
    }


def price(amounts: Amounts, weighted: Amounts, factors: Factors) -> Bill:
    """The bill for `amounts`. `weighted` has each × the grid's g/kWh at the time of its use."""
    terms = energy_terms(factors)
    pue = factors.pue or 1
    rates = {name: term.joules_per_unit for name, term in terms.items()}
    joules = _products(amounts, rates)
    total_joules = product(total(joules.values()), pue)
    kwh = product(total_joules, 1 / JOULES_PER_KWH)
    # Embodied kilograms are written off over the lifespan.
    grams_per_kg_second = 1000 / (_YEAR_SECONDS * (factors.lifespan_years or 1))
    embodied_kg = {
        "node_seconds": factors.embodied_kg_per_node,
        "unsized_core_seconds": _per_core(factors.embodied_kg_per_node, factors),
        "gpu_seconds": factors.embodied_kg_per_gpu,
    }
    charges: dict[str, float | None] = {
        name: product(getattr(factors, key), 1 / 3600) for name, key in HOURLY_RATES.items()
    }
    charges["kwh"] = factors.per_kwh
    left_out = _left_out(amounts, factors)
    return Bill(
        joules=joules,
        energy=EnergyTotal(
            joules=total_joules,
            measured_joules=pue * sum(joules[name] for name in joules if terms[name].metered),
            unsampled_joules=pue * sum(joules.get(name, 0) for name in _UNSAMPLED),
            leaves_out=left_out,
        ),
        grams=product(total(_products(weighted, rates).values()), pue / JOULES_PER_KWH),
        embodied_grams=product(
            total(_products(amounts, embodied_kg).values()), grams_per_kg_second
        ),
        cost=total(_products({**amounts, "kwh": kwh}, charges).values()),
        cost_leaves_out=left_out if factors.per_kwh else (),
    )


def bills_together(bills: Sequence[Bill]) -> Bill:
    """The bills of a run's parts as one."""
    names = dict.fromkeys(name for bill in bills for name in bill.joules)
    left_out = {name for bill in bills for name in bill.cost_leaves_out}
    lacking = dict.fromkeys(name for bill in bills for name in bill.unpriced_seconds)
    return Bill(
        joules={name: sum(bill.joules.get(name, 0) for bill in bills) for name in names},
        energy=summed(bill.energy for bill in bills),
        grams=total(bill.grams for bill in bills),
        embodied_grams=total(bill.embodied_grams for bill in bills),
        cost=total(bill.cost for bill in bills),
        cost_leaves_out=tuple(name for name in HARDWARE if name in left_out),
        unpriced_seconds={
            name: sum(bill.unpriced_seconds.get(name, 0) for bill in bills) for name in lacking
        },
    )


def unpriced(amounts: Amounts, factors: Factors, site_keys: Collection[str]) -> dict[Held, float]:
    """The seconds that no rate prices, at a site whose rates have `site_keys`.

    The amounts must be of one run, or of runs that are alike in which of them they have.
    """
    is_by_energy = set(site_keys) == {"per_kwh"} and factors.per_kwh is not None
    is_by_billing = bool(factors.per_billing_hour)
    # A rate of 0 makes a job free, unless it only ends billing in favour of these rates.
    is_free = factors.per_billing_hour == 0 and not (factors.per_core_hour or factors.per_gpu_hour)
    if (
        not site_keys
        or is_by_energy
        or is_free
        or (is_by_billing and amounts.get("billing_seconds") is not None)
    ):
        return {}
    # Where a job pays for GPUs, its cores need no price of their own. Nor does any job's memory.
    held: list[Held] = ["gpu_seconds", "shard_seconds"]
    if not any(map(amounts.get, held)):
        held.append("core_seconds")
    lacking = [name for name in held if getattr(factors, HOURLY_RATES[name]) is None]
    # A rate is of no use without the amount that it is for.
    if is_by_billing or (factors.per_gib_hour and amounts.get("gib_seconds") is None):
        lacking.append("core_seconds")
    return {name: seconds for name in lacking if (seconds := amounts.get(name))}


def _left_out(amounts: Amounts, factors: Factors) -> tuple[Hardware, ...]:
    """The kinds of hardware of whose energy some is neither measured nor modelled."""
    unrated = factors.watts_per_gpu is None and amounts.get("unmetered_gpu_seconds")
    lacking = {
        "gpu": unrated
        or amounts.get("unmodelled_gpu_seconds")
        or amounts.get("runs_without_gpu_hours"),
        "cpu": amounts.get("runs_without_cpu_energy"),
        "memory": amounts.get("runs_without_memory_energy"),
    }
    return tuple(name for name in HARDWARE if lacking[name])


def _per_core(per_node: float | None, factors: Factors) -> float | None:
    return per_node / factors.cores_per_node if per_node and factors.cores_per_node else None


def _products(amounts: Amounts, rates: Amounts) -> dict[str, float]:
    """Each amount × its rate, where both are known."""
    return {
        name: amount * rate
        for name, rate in rates.items()
        if rate is not None and (amount := amounts.get(name)) is not None
    }
