"""A job's page: one run in full, or many runs together and the one that matters most."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from kempnerpulse.archive.jobfile.prune import how_pruned
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.model import Report
from kempnerpulse.views import phrases, sbatch_block
from kempnerpulse.views.sections.energy import ENERGY_TITLE
from kempnerpulse.views.sections.job import job_sections

from .flame import Flames
from .job_plots import Timelines
from .live_plots import LiveTimelines
from .overview import Overview
from .page import OTHERS_COLOUR, SERIES_COLOURS, render

# By the labels of the energy section, so that a part has the same colour on every page.
_ENERGY_COLOURS = dict(zip(("GPU", "CPU", "Memory", "Node base"), SERIES_COLOURS, strict=False))


class Run:
    """What the template needs of one run."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.sections = job_sections(report)[::-1]  # A page goes from the whole to the parts.
        self.flames = Flames(report["stacks"]) if report["stacks"] else None
        self.timelines: Timelines | LiveTimelines | None = None
        self.pruned_note: str | None = None
        self.why_no_timelines = "This run has no samples to draw."
        if report["live"]:
            self.timelines = LiveTimelines(report)
            self.why_no_timelines = "The job is still running, and has sent no samples to draw yet."
        elif report["opted_out"]:
            self.why_no_timelines = "The job asked not to be sampled."
        elif report["job_file_missing"]:
            self.why_no_timelines = "Its samples went with its job file."
        elif not report["file"]:
            self.why_no_timelines = "This run was not profiled, so it has no samples to draw."
        else:
            try:
                self._read_timelines(Path(report["file"]))
            except KpulseError as error:  # The figures come from the summary, and still hold.
                self.why_no_timelines = str(error)

    def _read_timelines(self, file: Path) -> None:
        how = how_pruned(file)
        if how:
            self.pruned_note = f"Pruned: its samples were {how}."
            self.why_no_timelines = self.pruned_note
        if how != "dropped":
            self.timelines = Timelines(self.report)


def write_page(reports: Sequence[Report], out: TextIO) -> None:
    """Write the page of these reports, in UTF-8 whatever the locale."""
    if isinstance(out, io.TextIOWrapper):
        out.reconfigure(encoding="utf-8", errors="replace")
    out.write(job_page(reports))


def job_page(reports: Sequence[Report]) -> str:
    """One HTML file that works offline. Its size is bounded, whatever the reports hold."""
    if not reports:
        raise KpulseError("There is no run to show.")
    overview = Overview(reports) if len(reports) > 1 else None
    return render(
        "job.html",
        overview=overview,
        runs=[Run(report) for report in (overview.in_full if overview else reports)],
        phrases=phrases,
        sbatch_block=sbatch_block,
        energy_title=ENERGY_TITLE,
        energy_colour=lambda label: _ENERGY_COLOURS.get(label, OTHERS_COLOUR),
    )
