"""A statement: the totals of some groups of jobs, with notes on what they rest on."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.config import Factors, Settings
from kempnerpulse.core.gpu_models import best_match
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.tariff import Override, Place, tariff_of
from kempnerpulse.ledger.pricing.zone import zone_name
from kempnerpulse.ledger.rollup import Label, Totals, TotalsRow, tree
from kempnerpulse.ledger.selection import Selection

from .phrases import implausible_cpu
from .totals_marks import Marks, marks_of

_Place = tuple[str | None, str | None]  # A partition and a GPU model.

_BY_PLACE = {"partition", "gpu_model"}  # The notes on factors have undated rates for these.
_FACTOR_PHRASES = {
    "pue": "PUE {}",
    "watts_per_core": "{} W a core",
    "watts_per_gib": "{} W a GiB",
    "watts_per_gpu": "{} W a GPU",
    "node_base_watts": "{} W a node",
    "cores_per_node": "{} cores a node",
    "embodied_kg_per_node": "{} kg embodied a node",
    "embodied_kg_per_gpu": "{} kg embodied a GPU",
    "lifespan_years": "over {} years",
    "per_core_hour": "{} a core-hour",
    "per_gpu_hour": "{} a GPU-hour",
    "per_kwh": "{} a kWh",
    "per_shard_hour": "{} a shard-hour",
    "per_gib_hour": "{} a GiB-hour",
    "per_billing_hour": "{} a billing-hour",
}


class StatementLine(NamedTuple):
    """One group of a statement."""

    label: Label
    figures: TotalsRow
    marks: Marks
    parent: str | None = None  # This and the depth are an account's, in a tree.
    depth: int = 0


class Statement(NamedTuple):
    """The totals of the selected jobs, grouped by `keys`."""

    settings: Settings
    selection: Selection
    keys: Sequence[str]
    groups: Mapping[Label, Totals]
    parents: Mapping[str, str] | None = None  # Each account's parent, to show them as a tree.

    def lines(self) -> list[StatementLine]:
        """A line for each group. In a tree, an account's line includes all beneath it."""
        if self.parents is None:
            return [
                StatementLine(label, one.row(), marks_of(one)) for label, one in self.groups.items()
            ]
        return [
            StatementLine((account,), totals.row(), marks_of(totals), parent, depth)
            for account, parent, depth, totals in tree(self.groups, self.parents)
        ]

    def total(self) -> Totals:
        """All groups together."""
        return Totals.of(self.groups.values())

    def notes(self) -> list[str]:
        """What the figures leave out, the factors that priced them, and which jobs they are of."""
        total = self.total()
        notes = list(_omissions(total, self.settings))
        tariff = tariff_of(self.settings)
        notes += _factor_notes(tariff.factors(Place()), total.factors)
        notes += _rate_notes(tariff.data["rates"], self.selection)
        if free := tariff.rate_keys and tariff.data["free_states"]:
            notes.append(f"Runs that ended as {' or '.join(free)} are free.")
        grid = grid_intensity(self.settings)
        constant = "" if grid.times else f"{grid.fallback:g} g/kWh, "
        notes.append(f"CO₂: {constant}{grid.source(self.selection.since, self.selection.until)}.")
        if self.settings.cost.currency:
            notes.append(f"Costs are in {self.settings.cost.currency}.")
        return [*notes, *_selection_notes(self.selection, zone_name(self.settings))]


def unknown_energy(total: Totals, unknown: str = "the ledger does not know") -> Iterator[str]:
    """A warning for each thing whose energy is missing from the total."""
    sums = total.sums
    if runs := total.count("runs_with_implausible_cpu"):
        yield implausible_cpu(runs)
    if seconds := sums.get("unknown_energy_core_seconds"):
        amount = f"{units.figure(seconds / 3600)} core-hours"
        yield f"Energy leaves out {amount} whose CPU time {unknown}."
    elif runs := total.count("runs_without_cpu_energy"):
        yield f"Energy leaves out the CPUs of {units.count(runs, 'run')}."
    if seconds := sums.get("unrated_gpu_seconds"):
        amount = f"{units.figure(seconds / 3600)} GPU-hours"
        yield f"Energy leaves out {amount} whose model's watts {unknown}."
    if seconds := sums.get("unmodelled_gpu_seconds"):
        amount = f"{units.figure(seconds / 3600)} GPU-hours"
        yield f"Energy leaves out {amount} of imported logs or shards that gave no power."
    if runs := total.count("runs_without_gpu_hours"):
        yield f"Energy leaves out the GPUs of {units.count(runs, 'run')} of unknown length."
    if runs := total.count("runs_without_memory_energy"):
        yield f"Energy leaves out memory of {units.count(runs, 'run')}."


def _omissions(total: Totals, settings: Settings) -> Iterator[str]:
    if runs := total.count("runs_without_hours"):
        yield f"Hours and cost leave out {units.count(runs, 'run')} of unknown length or size."
    if runs := total.count("runs_without_core_hours"):
        yield f"Core-hours leave out {units.count(runs, 'run')} with an unknown number of CPUs."
    if hours := unpriced_hours(total):
        yield f"UNPRICED: no rate applies to {hours}, which the cost leaves out."
    row = total.row()
    if row["runs_without_billing"] and row["billing_hours"] is not None:
        runs_text = units.count(row["runs_without_billing"], "run")
        yield f"Billing-hours leave out {runs_text} whose billing TRES is unknown."
    if seconds := total.sums.get("unpriced_unsized_core_seconds"):
        hours = units.figure(seconds / 3600)
        yield f"Figures for a node leave out {hours} core-hours; set energy.cores_per_node."
    sections = dict(settings.gpu_model)
    models = {model for _, model in total.factors if model and "+" in model}
    # A name with a product in brackets took that product's factors.
    if mixed := sorted(one for one in models if "(" not in one and not best_match(one, sections)):
        yield f"No GPU model's factors apply to jobs on several: {', '.join(mixed)}."


def _factor_notes(site: Factors, used: Mapping[_Place, Factors]) -> Iterator[str]:
    """The site's factors, and then what differs for each partition or GPU model that occurs."""
    usual = site._asdict()
    shown = {name: value for name, value in usual.items() if value}
    if not site.embodied_kg_per_node and not site.embodied_kg_per_gpu:
        shown.pop("lifespan_years", None)
    yield f"Factors: {_factors_text(shown)}."
    places_by_text: defaultdict[str, list[_Place]] = defaultdict(list)
    for place, factors in sorted(used.items(), key=str):
        own = {name: v for name, v in factors._asdict().items() if v not in (None, usual[name])}
        if own:
            places_by_text[_factors_text(own)].append(place)
    for text, places in places_by_text.items():
        partitions = ", ".join(sorted({partition for partition, _ in places if partition}))
        models = ", ".join(sorted({model for _, model in places if model})) or "jobs"
        yield f"For {models} in {partitions}: {text}." if partitions else f"For {models}: {text}."


def _rate_notes(rates: Sequence[Override], selection: Selection) -> Iterator[str]:
    """The `[[rate]]` sections that have begun by the period's end, and apply to its accounts."""
    accounts = set(selection.filters.get("account", ()))
    for rate in sorted(rates, key=lambda rate: rate["since_unix_seconds"] or 0):
        since, only = rate["since_unix_seconds"], rate["only"]
        is_for_others = accounts and accounts.isdisjoint(only.get("account", accounts))
        if (
            (since or 0) < selection.until
            and not is_for_others
            and (since or only.keys() - _BY_PLACE)
        ):
            parts = [f"from {units.moment(since).removesuffix(' 00:00:00')}"] if since else []
            for name, values in only.items():
                shown = [
                    one for one in values if name != "account" or not accounts or one in accounts
                ]
                parts.append(f"for {name.replace('_', ' ')} {', '.join(shown)}")
            text = " ".join(parts)
            yield f"{text[0].upper()}{text[1:]}: {_factors_text(rate['values'])}."


def unpriced_hours(total: Totals) -> str:
    """The hours that no rate prices, in words. It is empty if there are none."""
    row = total.row()
    hours = {
        "GPU": row["unpriced_gpu_hours"],
        "shard": row["unpriced_shard_hours"],
        "core": row["unpriced_core_hours"],
    }
    return " and ".join(units.hours(amount, kind) for kind, amount in hours.items() if amount)


def _factors_text(factors: Mapping[str, float]) -> str:
    return ", ".join(_FACTOR_PHRASES[name].format(f"{value:g}") for name, value in factors.items())


def _selection_notes(selection: Selection, zone: str) -> Iterator[str]:
    for name, values in selection.filters.items():
        if values:
            yield f"Only {name.replace('_', ' ')} {', '.join(dict.fromkeys(values))}."
    edges = {"from": selection.since, "until": selection.until}
    bounds = [f"{word} {units.moment(at)}" for word, at in edges.items() if math.isfinite(at)]
    yield f"Period: {' '.join(bounds) or 'all time'}."
    yield f"Time zone: {zone}."
