"""The priced parts of a report: the energy, CO₂ and cost of the run."""

from __future__ import annotations

from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.maths import ratio, total
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.energy_total import HARDWARE, EnergyTotal
from kempnerpulse.ledger.pricing.prices import (
    JOULES_PER_KWH,
    Bill,
    Component,
    energy_terms,
)
from kempnerpulse.ledger.pricing.tariff import Tariff
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.summary.gpu_model import Basis
from kempnerpulse.summary.model import NodeSummary

from .model import Carbon, ComponentEnergy, Cost, Energy

_LEAST_CERTAIN_FIRST: tuple[Basis, ...] = ("modelled", "apportioned", "measured")


def energy_of(
    bill: Bill, factors: Factors, nodes: list[NodeSummary], slurm_joules: float | None
) -> Energy:
    """The bill's joules by kind of hardware, each with how it was obtained."""
    terms = energy_terms(factors)

    def component(name: Component, meter_bases: list[Basis | None]) -> ComponentEnergy:
        own = [term for term in bill.joules if terms[term].component == name]
        bases: list[Basis | None] = []
        for term in own:
            # The ledger does not keep whether a meter was the job's own, or shared.
            bases += (
                (meter_bases if nodes else ["apportioned"]) if terms[term].metered else ["modelled"]
            )
        return {
            "joules": total(bill.joules[term] for term in own),
            "basis": next((basis for basis in _LEAST_CERTAIN_FIRST if basis in bases), None),
        }

    rapl_bases = [node["rapl_basis"] for node in nodes]
    meters = {node["name"]: meter for node in nodes if (meter := node["node_meter"])}
    base_bases: list[Basis | None] = [
        "measured" if node["node_share"] == 1 else "apportioned"
        for node in nodes
        if node["name"] in meters
    ]
    metered: list[Component] = list(HARDWARE)
    if "base_joules" in bill.joules:
        metered.append("base")
    return {
        "gpu": component("gpu", [gpu["energy_basis"] for node in nodes for gpu in node["gpus"]]),
        "cpu": component("cpu", rapl_bases),
        "memory": component("memory", rapl_bases),
        "base": component("base", base_bases),
        "pue": factors.pue,
        "total_joules": bill.energy.joules,
        "measured_fraction": bill.energy.measured_fraction,
        "measured_joules": {name: bill.joules.get(f"{name}_joules", 0.0) for name in metered},
        "unsampled_joules": {
            name: bill.joules.get(f"unsampled_{name}_joules", 0.0) for name in metered
        },
        "leaves_out": list(bill.energy.leaves_out),
        "slurm_joules": slurm_joules,
        "node_meters": meters,
    }


def energy_total(energy: Energy) -> EnergyTotal:
    """A report's total energy, with what that rests on and leaves out."""
    pue = energy["pue"] or 1
    return EnergyTotal(
        joules=energy["total_joules"],
        measured_joules=pue * sum(energy["measured_joules"].values()),
        unsampled_joules=pue * sum(energy["unsampled_joules"].values()),
        leaves_out=tuple(energy["leaves_out"]),
    )


def carbon_of(bill: Bill, run: RunRow, settings: Settings) -> Carbon:
    """The bill's CO₂. Where the grid's intensity varies, its mean is weighted by energy."""
    grid = grid_intensity(settings)
    kwh = ratio(bill.energy.joules, JOULES_PER_KWH)
    if kwh and grid.times:
        grams_per_kwh = ratio(bill.grams, kwh)
    else:
        grams_per_kwh = grid.mean(run["begins"], run["stops"])
    return {
        "grams": bill.grams,
        "grams_per_kwh": grams_per_kwh,
        "source": grid.source(run["begins"], run["stops"]),
        "embodied_grams": bill.embodied_grams,
    }


def cost_of(bill: Bill, tariff: Tariff, settings: Settings) -> Cost:
    """The bill's cost, with what that leaves out."""
    seconds = bill.unpriced_seconds
    left_out = {
        *bill.cost_leaves_out,
        *("cpu" if one == "core_seconds" else "gpu" for one in seconds),
    }
    return Cost(
        total=bill.cost,
        currency=settings.cost.currency,
        leaves_out=[name for name in HARDWARE if name in left_out],
        unpriced_gpu_hours=seconds.get("gpu_seconds", 0) / 3600,
        unpriced_core_hours=seconds.get("core_seconds", 0) / 3600,
        unpriced_shard_hours=seconds.get("shard_seconds", 0) / 3600,
        mistake=tariff.mistake,
    )
