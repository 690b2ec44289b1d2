"""A job's page: one run in full, or many runs together and the one that matters most."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.archive.jobfile.prune import how_pruned
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.prices import Component
from kempnerpulse.reports.model import Report
from kempnerpulse.views import phrases

from .job_plots import Timelines
from .overview import Overview, run_name
from .page import OTHERS_COLOUR, SERIES_COLOURS, render
from .tables import run_tables

_ENERGY_LABELS: dict[Component, str] = {
    "gpu": "GPU",
    "cpu": "CPU",
    "memory": "Memory",
    "base": "Node base",
}


class EnergyPart(NamedTuple):
    label: str
    basis: str
    joules: float | None
    share: float | None
    colour: str


class Run:
    """What the template needs of one run, beyond its report."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.tables = run_tables(report)
        self.energy = list(_energy_parts(report))
        self.timelines: Timelines | None = None
        self.pruned: str | None = None
        self.why_no_timelines = "This run has no samples to draw."
        if report["live"]:
            self.why_no_timelines = "The job is still running. Its timelines come when it ends."
        elif report["opted_out"]:
            self.why_no_timelines = "The job asked not to be sampled."
        elif not report["file"]:
            self.why_no_timelines = "This run was not profiled, so it has no samples to draw."
        else:
            try:
                if how := how_pruned(Path(report["file"])):
                    self.pruned = self.why_no_timelines = f"Pruned: its samples were {how}."
                self.timelines = None if how == "dropped" else Timelines(report)
            except KpulseError as error:  # The figures come from the summary, and still hold.
                self.why_no_timelines = str(error)


def job_page(reports: Sequence[Report]) -> str:
    """One HTML file that works offline. Its size is bounded, whatever the reports hold."""
    if not reports:
        raise KpulseError("There is no run to show.")
    overview = Overview(reports) if len(reports) > 1 else None
    runs = [Run(report) for report in (overview.in_full if overview else reports)]
    return render("job.html", overview=overview, runs=runs, phrases=phrases, run_name=run_name)


def _energy_parts(report: Report) -> Iterator[EnergyPart]:
    energy, total = report["energy"], report["energy"]["total_joules"]
    absent = {
        "gpu": not (report["job"]["gpus"] or report["gpus"]),
        "base": energy["base"]["joules"] is None,
    }
    for (key, label), colour in zip(_ENERGY_LABELS.items(), SERIES_COLOURS, strict=False):
        if not absent.get(key):
            joules, basis = energy[key]["joules"], str(energy[key]["basis"] or "not measured")
            basis += ", on simulated GPUs" * (key == "gpu" and report["simulated"])
            yield EnergyPart(label, basis, joules, ratio(joules, total), colour)
    if total and energy["pue"] and energy["pue"] > 1:
        share = 1 - 1 / energy["pue"]
        yield EnergyPart("Facility", f"PUE {energy['pue']:g}", total * share, share, OTHERS_COLOUR)
