"""From stored facts to joules and grams, with the site's factors of today."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..config import CarbonSettings, EnergySettings
from .model import Quantity

JOULES_PER_KWH = 3.6e6
WORLD_GRAMS_PER_KWH = 473.0

Component = Literal["gpu", "cpu", "memory", "base"]


class Term(NamedTuple):
    component: Component
    joules_per_unit: float
    metered: bool


def energy_terms(energy: EnergySettings) -> dict[Quantity, Term]:
    """Energy before PUE is the sum of these terms. Reports and roll-ups both use this table."""
    terms: dict[Quantity, Term] = {
        "gpu_joules": Term("gpu", 1, True),
        "cpu_joules": Term("cpu", 1, True),
        "memory_joules": Term("memory", 1, True),
        "unmetered_cpu_seconds": Term("cpu", energy.watts_per_core, False),
        "unmetered_gib_seconds": Term("memory", energy.watts_per_gib, False),
    }
    if energy.node_base_watts:
        terms["node_seconds"] = Term("base", energy.node_base_watts, False)
    return terms


class Intensity(NamedTuple):
    grams_per_kwh: float
    source: str


def grid_intensity(carbon: CarbonSettings) -> Intensity:
    if carbon.grams_per_kwh is not None:
        return Intensity(carbon.grams_per_kwh, "the site's constant")
    return Intensity(WORLD_GRAMS_PER_KWH, "world average for 2024, Ember")
