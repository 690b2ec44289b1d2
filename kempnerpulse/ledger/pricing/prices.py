"""From stored facts to joules, grams and money, with the site's factors of today.

Everything here is linear, so the price of a sum of runs is the sum of their prices.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple, get_args

from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.gpu_models import (
    best_match,
    board_share,
    is_narrower,
    is_other_model,
    rated_watts,
)
from kempnerpulse.core.maths import product, total
from kempnerpulse.summary.model import UNSAMPLED, Quantity, Unsampled

from .energy_total import HARDWARE, EnergyTotal, Hardware

JOULES_PER_KWH = 3.6e6
_YEAR_SECONDS = 365.25 * 86400

Component = Literal[Hardware, "base"]
Amounts = Mapping[str, float | None]  # By the name of a run's column. None is unknown.

# The amounts whose energy is modelled, and taken to be spread evenly over a run.
Steady = Literal[
    "accounted_cpu_seconds",  # CPU time that accounting has and the samples lack.
    "unmetered_gib_seconds",  # Memory without an energy meter.
    "unmetered_gpu_seconds",  # GPUs that gave no energy.
    "node_seconds",  # The job's share of its nodes.
    "unsized_core_seconds",  # Cores on nodes whose size is not known.
]
STEADY: tuple[Steady, ...] = get_args(Steady)
# The amounts that a profile has for each hour.
ByHour = Literal[Quantity, Unsampled]
BY_HOUR: tuple[ByHour, ...] = get_args(ByHour)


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


@cache
def factors_for(
    settings: Settings, partition: str | None, gpu_model: str | None, gpu_product: str | None = None
) -> Factors:
    """The site's factors, overridden by the partition's and then by the GPU model's.

    `gpu_product` is what profiles saw. It counts where `gpu_model` finds nothing, or only a wider
    section, such as that of the board whose slice the run held.
    """
    site = settings.energy._asdict() | settings.carbon._asdict() | settings.cost._asdict()
    values = {name: site[name] for name in Factors._fields}
    members = (gpu_model or "").split("+")
    if len(members) > 1 and any(is_other_model(one, gpu_product or "") for one in members):
        gpu_product = None  # The profile lacks some of the run's nodes.
    models = dict(settings.gpu_model)
    name = best_match(gpu_model, models)
    products_name = best_match(gpu_product, models)
    if products_name and (not name or is_narrower(products_name, name)):
        name = products_name
    by_model = models.get(name or "", Factors())
    for override in (dict(settings.partition).get(partition or "", Factors()), by_model):
        values |= {key: value for key, value in override._asdict().items() if value is not None}
    if values["watts_per_gpu"] is None:
        values["watts_per_gpu"] = _rated_watts(gpu_model, gpu_product)
    elif by_model.watts_per_gpu is None or board_share(name) == 1:
        # The configured watts are a whole board's, and the job may have held a MIG slice of it.
        values["watts_per_gpu"] *= min(board_share(gpu_model), board_share(gpu_product))
    return Factors(**values)


def _rated_watts(gpu_model: str | None, gpu_product: str | None) -> float | None:
    """The rated watts of the type or else the product. A board's type may stand for slices."""
    of_model, of_product = rated_watts(gpu_model), rated_watts(gpu_product)
    if of_model and board_share(gpu_product) < board_share(gpu_model) == 1:
        return of_model * board_share(gpu_product) if of_product else None
    return of_model or of_product


def energy_terms(factors: Factors) -> dict[str, Term]:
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
        "node_seconds": Term("base", base_watts),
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
    charges = {
        "core_seconds": product(factors.per_core_hour, 1 / 3600),
        "gpu_seconds": product(factors.per_gpu_hour, 1 / 3600),
        "kwh": factors.per_kwh,
    }
    left_out = _left_out(amounts, factors)
    return Bill(
        joules=joules,
        energy=EnergyTotal(
            joules=total_joules,
            measured_joules=pue * sum(joules[name] for name in joules if terms[name].metered),
            unsampled_joules=pue * sum(joules.get(name, 0) for name in UNSAMPLED.values()),
            leaves_out=left_out,
        ),
        grams=product(total(_products(weighted, rates).values()), pue / JOULES_PER_KWH),
        embodied_grams=product(
            total(_products(amounts, embodied_kg).values()), grams_per_kg_second
        ),
        cost=total(_products({**amounts, "kwh": kwh}, charges).values()),
        cost_leaves_out=left_out if factors.per_kwh else (),
    )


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
    products = {name: product(amounts.get(name), rate) for name, rate in rates.items()}
    return {name: value for name, value in products.items() if value is not None}
