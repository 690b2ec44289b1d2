"""Several runs on one page: an array's tasks, a job's components, or a requeued job's runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kempnerpulse.core import units
from kempnerpulse.core.job import whole_id
from kempnerpulse.reports import arrays
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.same_id import split_into_jobs
from kempnerpulse.reports.wording import listed
from kempnerpulse.views import together
from kempnerpulse.views.sections.runs import runs_section

from .page import Figure

_MOST_IN_FULL = 4
_BIN_PERCENT = 5
_EFFICIENCIES: dict[str, Callable[[arrays.Figures], float | None]] = {
    "CPU": lambda figures: figures.cpu_efficiency,
    "Memory": lambda figures: figures.memory_efficiency,
    "GPU": lambda figures: figures.gpu_busy_fraction,
}


class Spread(NamedTuple):
    """One efficiency: that of all runs together, and that of each run which has it."""

    label: str
    whole: float
    fractions: list[float]

    def histogram(self) -> Figure:
        """A plot of how many runs had each efficiency."""
        counts, _ = np.histogram(np.clip(self.fractions, 0, 1), 100 // _BIN_PERCENT, (0, 1))
        bars = {
            "type": "bar",
            "x0": _BIN_PERCENT / 2,
            "dx": _BIN_PERCENT,
            "y": counts,
            "hoverinfo": "text",
            "hovertext": [
                f"{units.count(int(count), 'run')} at {low} to {low + _BIN_PERCENT}%"
                for low, count in zip(range(0, 100, _BIN_PERCENT), counts, strict=True)
            ],
        }
        xaxis = {"range": [0, 100], "dtick": 25, "ticksuffix": "%", "fixedrange": True}
        yaxis = {"dtick": 1} if counts.max() < 5 else {"nticks": 5}
        layout = {"xaxis": xaxis, "yaxis": yaxis, "bargap": 0.12, "margin": {"r": 20}}
        return {"data": [bars], "layout": layout}


class Overview:
    """What the template needs to show several runs together."""

    def __init__(self, reports: Sequence[Report]) -> None:
        self.reports = reports
        self.few = len(reports) <= _MOST_IN_FULL
        self.in_full = reports if self.few else [_most_telling(reports)]

        ids = [_job_name(runs[0]) for runs in split_into_jobs(reports, lambda run: run["job"])]
        names = {report["job"]["name"] for report in reports}
        self.label = f"{'Jobs' if len(ids) > 1 else 'Job'} {listed(ids)}"
        self.name = names.pop() if len(names) == 1 else None
        self.states = [f"{n:,} {state}" for state, n in arrays.states(reports).most_common()]

        self.failures = together.failures(reports)
        self.unread = together.unread(reports)
        self.totals = arrays.totals(reports)
        self.findings = arrays.common_findings(reports)
        share_one_script = [kind for kind, _ in arrays.group_runs(reports)] == ["array"]
        self.suggestion = arrays.common_suggestion(reports) if share_one_script else None
        self.section = runs_section(reports)
        runs = [arrays.figures(report) for report in reports]
        self.spreads = [
            Spread(label, whole, [one for one in map(efficiency, runs) if one is not None])
            for label, efficiency in _EFFICIENCIES.items()
            if (whole := efficiency(self.totals)) is not None
        ]


def _job_name(report: Report) -> str:
    """The id of the whole job, with its cluster where there are several."""
    job = report["job"]
    where = f" on {job['cluster']}" if report["several_clusters"] and job["cluster"] else ""
    return f"{whole_id(job['id'])}{where}"


def _most_telling(reports: Sequence[Report]) -> Report:
    """The worst run that has samples to draw. One that failed comes first even without them."""
    ranked = arrays.worst_first([report for report in reports if "unread_file" not in report])
    ranked = arrays.failed_runs(ranked) or ranked
    return next((report for report in ranked if report["file"]), ranked[0])
