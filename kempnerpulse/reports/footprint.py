"""The priced parts of a report: the energy and CO₂ of the run, and of each step and phase."""

from __future__ import annotations

from kempnerpulse.core.config import CarbonSettings, Factors
from kempnerpulse.core.maths import product, ratio, total
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.energy_total import HARDWARE, EnergyTotal
from kempnerpulse.ledger.pricing.prices import (
    JOULES_PER_KWH,
    STEADY,
    Bill,
    Component,
    energy_terms,
    price,
)
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.summary.model import QUANTITIES, Basis, NodeSummary, Stretch, Summary
from kempnerpulse.summary.unsampled import missed_seconds

from .model import Carbon, ComponentEnergy, Energy, PhaseReport, StepReport

_LEAST_CERTAIN_FIRST: tuple[Basis, ...] = ("modelled", "apportioned", "measured")


def energy_of(bill: Bill, factors: Factors, nodes: list[NodeSummary]) -> Energy:
    """The bill's joules by kind of hardware, each with how it was obtained."""
    terms = energy_terms(factors)

    def component(name: Component, meter_bases: list[Basis | None]) -> ComponentEnergy:
        own = [term for term in bill.joules if terms[term].component == name]
        bases: list[Basis | None] = []
        for term in own:
            bases += meter_bases if terms[term].metered else ["modelled"]
        return {
            "joules": total(bill.joules[term] for term in own),
            "basis": next((basis for basis in _LEAST_CERTAIN_FIRST if basis in bases), None),
        }

    rapl_bases = [node["rapl_basis"] for node in nodes]
    return {
        "gpu": component("gpu", [gpu["energy_basis"] for node in nodes for gpu in node["gpus"]]),
        "cpu": component("cpu", rapl_bases),
        "memory": component("memory", rapl_bases),
        "base": component("base", []),
        "pue": factors.pue,
        "total_joules": bill.energy.joules,
        "measured_fraction": bill.energy.measured_fraction,
        "measured_joules": {name: bill.joules.get(f"{name}_joules", 0.0) for name in HARDWARE},
        "unsampled_joules": {
            name: bill.joules.get(f"unsampled_{name}_joules", 0.0) for name in HARDWARE
        },
        "leaves_out": list(bill.energy.leaves_out),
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


def carbon_of(bill: Bill, run: RunRow, settings: CarbonSettings) -> Carbon:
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


def priced_steps(summary: Summary, run: RunRow, factors: Factors) -> list[StepReport]:
    """The steps that the summary kept, each with its efficiencies and its energy."""
    node_seconds = _node_seconds(summary)
    return [_priced(step, run, factors, node_seconds) for step in summary["steps"]]


def priced_phases(summary: Summary, run: RunRow, factors: Factors) -> list[PhaseReport]:
    """The same for phases, with the energy of each token and training step that they counted."""
    node_seconds = _node_seconds(summary)
    phases: list[PhaseReport] = []
    for phase in summary["phases"]:
        priced = _priced(phase, run, factors, node_seconds)
        phases.append(
            {
                **priced,
                "tokens": None if phase["tokens"] is None else round(phase["tokens"]),
                "joules_per_token": ratio(priced["total_joules"], phase["tokens"]),
                "steps": None if phase["steps"] is None else round(phase["steps"]),
                "joules_per_step": ratio(priced["total_joules"], phase["steps"]),
            }
        )
    return phases


def _node_seconds(summary: Summary) -> float:
    """The time of all nodes, among which what is modelled evenly is shared out.

    Either sum may fall short: an imported log has no host samples, and a running job's phases may
    lack some nodes. Steps and phases end with the samples, and get no share of the time after them.
    """
    job = summary["job"]
    nodes = summary["nodes"]
    in_phases = sum(phase["node_seconds"] for phase in summary["phases"])
    sampled = max(in_phases, sum(node["sampled_seconds"] for node in nodes))
    return sampled + sum(missed_seconds(node["trends_until_seconds"], job) for node in nodes)


def _priced(stretch: Stretch, run: RunRow, factors: Factors, node_seconds: float) -> StepReport:
    """One step or phase.

    What is modelled evenly over the run is shared out by time, so that phases add up to the job.
    """
    share = ratio(stretch["node_seconds"], node_seconds) or 0.0
    amounts: dict[str, float | None] = {name: stretch[name] for name in QUANTITIES}
    for name in STEADY:
        amounts[name] = product(run[name], share)
    return {
        "name": stretch["name"],
        "start_unix_seconds": stretch["start_unix_seconds"],
        "seconds": stretch["seconds"],
        "nodes": stretch["nodes"],
        "cpu_efficiency": ratio(stretch["cpu_seconds"], stretch["core_seconds"]),
        "gpu_busy_fraction": ratio(stretch["gpu_busy_seconds"], stretch["gpu_seconds"]),
        "gpu_joules": stretch["gpu_joules"],
        "total_joules": price(amounts, {}, factors).energy.joules,
    }
