"""The section on a run's energy, with the CO₂ and the cost that follow from it."""

from __future__ import annotations

from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.energy_total import Hardware
from kempnerpulse.ledger.pricing.prices import Component
from kempnerpulse.reports.footprint import energy_total
from kempnerpulse.reports.model import Cost, Report
from kempnerpulse.reports.wording import listed
from kempnerpulse.views import energy_marks, phrases

from .model import Row, Section

ENERGY_TITLE = "Energy"
_SLURMS_METER = "for whole nodes, with any other job; not billed"

# What the total leaves out: all of one kind of hardware, or only a part.
_LABELS: dict[Hardware, str] = {"gpu": "GPU", "cpu": "CPU", "memory": "memory"}
_IN_PART: dict[Hardware, str] = {
    "gpu": "some GPU time",
    "cpu": "some CPU time",
    "memory": "some memory",
}
_UNUSED = {
    "below_parts": "it read less than the parts inside it",
    "other_gpus": "it includes GPUs whose power is unknown",
    "gaps": "it or another meter missed a part of the run",
}


class _Part(NamedTuple):
    """What one kind of hardware drew, before PUE."""

    label: str  # As in the middle of a sentence.
    joules: float | None
    basis: str


def energy_section(report: Report, brief: bool) -> Section:
    """Where the energy went.

    The full table has a bar for each part's share, and gives the total in a note. The brief one has
    no headers, and lists the totals below the parts, each with its heading in the first column.
    """
    parts = _parts(report)
    if brief:
        return Section(ENERGY_TITLE, [], 2, _brief_rows(report, parts))
    headers = ["Part", "Energy", "Share", "Basis"]
    return Section(ENERGY_TITLE, headers, 1, _share_rows(report, parts), _notes(report, parts))


def _parts(report: Report) -> list[_Part]:
    energy = report["energy"]

    def part(label: str, name: Component, remark: str = "") -> _Part:
        joules = energy[name]["joules"]
        basis: str = energy[name]["basis"] or "not measured"
        if joules and energy["unsampled_joules"].get(name):
            metered = units.percent(energy["measured_joules"][name] / joules)
            basis = f"{metered} metered, the rest modelled"
        if joules == 0 and name in ("cpu", "memory") and report["job"]["elapsed_seconds"]:
            basis = basis if basis == "modelled" else "inside another part's meter"
        if joules is not None and name in energy["leaves_out"]:
            basis += ", incomplete"
        return _Part(label, joules, basis + remark)

    parts = []
    if phrases.has_gpus(report):
        remark = ", on simulated GPUs" if report["simulated"] else ""
        parts.append(part("GPU", "gpu", remark))
    parts += part("CPU", "cpu"), part("memory", "memory")
    if energy["base"]["joules"] is not None:
        parts.append(part("node base", "base"))
    return parts


def _unused_meters(report: Report) -> list[str]:
    """Why the meters of whole nodes gave nothing, where they did not."""
    causes = [meter["unused_because"] for meter in report["energy"]["node_meters"].values()]
    return [
        f"The meter of {units.count(causes.count(cause), 'node')} is not used: {words}."
        for cause, words in _UNUSED.items()
        if cause in causes
    ]


def _share_rows(report: Report, parts: list[_Part]) -> list[Row]:
    """A row for each part, and one for what PUE adds, so that the shares make a whole."""
    total_joules = report["energy"]["total_joules"]
    pue = report["energy"]["pue"] or 1
    if total_joules and pue > 1:
        parts = [*parts, _Part("facility", total_joules * (1 - 1 / pue), f"PUE {pue:g}")]
    rows = []
    for label, joules, basis in parts:
        share = ratio(joules, total_joules)
        share_text = "" if share is None else units.percent(share)
        cells = label[0].upper() + label[1:], units.energy(joules), share_text, basis
        rows.append(Row(cells, bar_fraction=share))
    return rows


def _notes(report: Report, parts: list[_Part]) -> list[str]:
    metered = _unused_meters(report)
    if (joules := report["energy"]["slurm_joules"]) is not None:
        metered.append(f"Slurm's meter read {units.energy(joules)} {_SLURMS_METER}.")
    if report["energy"]["total_joules"] is None:
        return metered
    energy = energy_total(report["energy"])
    total = f"{energy_marks.marked(energy)} in all"
    if any(part.joules is None for part in parts):
        total += ", without what was not measured"
    carbon = report["carbon"]
    notes = [f"{total}: {_co2(report)} of CO₂ {_intensity(report)}."]
    notes += energy_marks.legend([energy])
    if carbon["embodied_grams"] is not None:
        embodied = units.mass(carbon["embodied_grams"])
        notes.append(f"Its share of making the hardware is {embodied} more.")
    return notes + metered


def _brief_rows(report: Report, parts: list[_Part]) -> list[Row]:
    rows = [
        Row(("" if at else ENERGY_TITLE, part.label, units.energy(part.joules), part.basis))
        for at, part in enumerate(parts)
    ]
    energy = report["energy"]
    remark = f"with PUE {energy['pue']:g}"
    left_out = [
        _LABELS[name] if energy[name]["joules"] is None else _IN_PART[name]
        for name in energy["leaves_out"]
    ]
    if left_out and energy["total_joules"] is not None:
        remark += f"; leaves out {listed(left_out)}"
    rows.append(Row(("", "total", energy_marks.marked(energy_total(energy)), remark), "total"))
    if energy["slurm_joules"] is not None:
        rows.append(Row(("", "Slurm's meter", units.energy(energy["slurm_joules"]), _SLURMS_METER)))
    carbon = report["carbon"]
    rows.append(Row(("CO₂", "", _co2(report), _intensity(report)), "total"))
    if carbon["embodied_grams"] is not None:
        embodied = units.mass(carbon["embodied_grams"])
        rows.append(Row(("", "embodied", embodied, "apart: its share of making the hardware")))
    cost = report["cost"]
    if cost["total"] is not None:
        amount = energy_marks.cost_mark(cost["leaves_out"]) + units.money(cost["total"])
        remark = ", ".join(filter(None, (cost["currency"], _unpriced(cost))))
        rows.append(Row(("Cost", "", amount, remark), "total"))
    return rows


def _unpriced(cost: Cost) -> str:
    hours = {
        "GPU": cost["unpriced_gpu_hours"],
        "shard": cost["unpriced_shard_hours"],
        "core": cost["unpriced_core_hours"],
    }
    amounts = [units.hours(amount, kind) for kind, amount in hours.items() if amount]
    return f"without {listed(amounts)} that no rate prices" if amounts else ""


def _co2(report: Report) -> str:
    return energy_marks.mark(energy_total(report["energy"])) + units.mass(report["carbon"]["grams"])


def _intensity(report: Report) -> str:
    carbon = report["carbon"]
    return f"at {units.figure(carbon['grams_per_kwh'])} g/kWh ({carbon['source']})"
