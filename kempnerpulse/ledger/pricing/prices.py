"""From stored facts to joules, grams and money, with the site's factors of today.

Everything here is linear, so it prices one run or the sums of a million alike.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.gpu_models import best_match, board_share, rated_watts
from kempnerpulse.core.maths import product, total

JOULES_PER_KWH = 3.6e6
_YEAR_SECONDS = 365.25 * 86400

Component = Literal["gpu", "cpu", "memory", "base"]
Amounts = Mapping[str, float | None]

# Amounts that are taken to be spread evenly over a run, beside the hourly series of a profile.
STEADY = (
    "accounted_cpu_seconds",  # What accounting knows of and no sample does.
    "unmetered_gib_seconds",
    "unmetered_gpu_seconds",
    "node_seconds",
    "unsized_core_seconds",  # On nodes whose size was not seen.
)


class Term(NamedTuple):
    component: Component
    joules_per_unit: float | None
    metered: bool = False


class Bill(NamedTuple):
    joules: dict[str, float]  # By term, before PUE.
    total_joules: float | None
    metered_joules: float
    grams: float | None
    embodied_grams: float | None
    cost: float | None


@cache
def factors_for(settings: Settings, partition: str | None, gpu_model: str | None) -> Factors:
    """The site's factors, overridden by the partition's and then by the GPU model's."""
    site = settings.energy._asdict() | settings.carbon._asdict() | settings.cost._asdict()
    values = {name: site[name] for name in Factors._fields}
    models = dict(settings.gpu_model)
    name = best_match(gpu_model, models)
    by_model = models.get(name or "", Factors())
    for override in (dict(settings.partition).get(partition or "", Factors()), by_model):
        values |= {key: value for key, value in override._asdict().items() if value is not None}
    if values["watts_per_gpu"] is None:
        values["watts_per_gpu"] = rated_watts(gpu_model)
    elif by_model.watts_per_gpu is None or board_share(name) == 1:  # The figure is a board's.
        values["watts_per_gpu"] *= board_share(gpu_model)
    return Factors(**values)


def energy_terms(factors: Factors) -> dict[str, Term]:
    base_watts = factors.node_base_watts or None
    return {
        "gpu_joules": Term("gpu", 1, metered=True),
        "cpu_joules": Term("cpu", 1, metered=True),
        "memory_joules": Term("memory", 1, metered=True),
        "unmetered_cpu_seconds": Term("cpu", factors.watts_per_core),
        "accounted_cpu_seconds": Term("cpu", factors.watts_per_core),
        "unmetered_gib_seconds": Term("memory", factors.watts_per_gib),
        "unmetered_gpu_seconds": Term("gpu", factors.watts_per_gpu),
        "node_seconds": Term("base", base_watts),
        "unsized_core_seconds": Term("base", _per_core(base_watts, factors)),
    }


def price(amounts: Amounts, weighted: Amounts, factors: Factors) -> Bill:
    """`weighted` holds each amount × the grid's intensity when it was used."""
    terms, pue = energy_terms(factors), factors.pue or 1
    rates = {name: term.joules_per_unit for name, term in terms.items()}
    joules = _products(amounts, rates)
    total_joules = product(total(joules.values()), pue)
    kwh = product(total_joules, 1 / JOULES_PER_KWH)
    per_second = 1000 / (_YEAR_SECONDS * (factors.lifespan_years or 1))
    embodied = {
        "node_seconds": factors.embodied_kg_per_node,
        "unsized_core_seconds": _per_core(factors.embodied_kg_per_node, factors),
        "gpu_seconds": factors.embodied_kg_per_gpu,
    }
    charges = {
        "core_seconds": product(factors.per_core_hour, 1 / 3600),
        "gpu_seconds": product(factors.per_gpu_hour, 1 / 3600),
        "kwh": factors.per_kwh,
    }
    return Bill(
        joules,
        total_joules,
        pue * sum(value for name, value in joules.items() if terms[name].metered),
        product(total(_products(weighted, rates).values()), pue / JOULES_PER_KWH),
        product(total(_products(amounts, embodied).values()), per_second),
        total(_products({**amounts, "kwh": kwh}, charges).values()),
    )


def _per_core(per_node: float | None, factors: Factors) -> float | None:
    return per_node / factors.cores_per_node if per_node and factors.cores_per_node else None


def _products(amounts: Amounts, rates: Amounts) -> dict[str, float]:
    products = {name: product(amounts.get(name), rate) for name, rate in rates.items()}
    return {name: value for name, value in products.items() if value is not None}
