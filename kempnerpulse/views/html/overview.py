"""Several runs on one page: an array's tasks, a job's components, or a requeued job's runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kempnerpulse.core import units
from kempnerpulse.core.job import whole_id
from kempnerpulse.reports import arrays
from kempnerpulse.reports.model import JobFacts, Report
from kempnerpulse.reports.wording import listed
from kempnerpulse.views import phrases

from .page import Figure
from .tables import Column, Table, column, table

_MOST_IN_FULL = 4
_EFFICIENCIES = {"CPU": "cpu_efficiency", "Memory": "memory_efficiency", "GPU": "gpu_busy_fraction"}


class Overview:
    def __init__(self, reports: Sequence[Report]) -> None:
        self.reports, self._worst_first = reports, arrays.worst_first(reports)
        self.few = len(reports) <= _MOST_IN_FULL
        drawable = [report for report in self._worst_first if report["file"]] or self._worst_first
        self.in_full = reports if self.few else drawable[:1]

        jobs = [report["job"] for report in reports]
        ids = list(dict.fromkeys(whole_id(job["id"]) for job in jobs))
        names = {job["name"] for job in jobs}
        self.label = f"Job{'s' * (len(ids) > 1)} {listed(ids)}"
        self.name = names.pop() if len(names) == 1 else None
        self.states = [f"{n:,} {state}" for state, n in arrays.states(reports).most_common()]

        self.totals, self.findings = arrays.totals(reports), arrays.common_findings(reports)
        one_script = [kind for kind, _ in arrays.group_runs(reports)] == ["array"]
        self.suggestion = arrays.common_suggestion(reports) if one_script else None
        rows = [arrays.figures(report)._asdict() for report in reports]
        # For each efficiency that is known: that of the whole, and that of each run.
        self.spreads = {
            label: (getattr(self.totals, key), [row[key] for row in rows if row[key] is not None])
            for label, key in _EFFICIENCIES.items()
            if getattr(self.totals, key) is not None
        }

    def table(self) -> Table:
        columns: list[Column] = [
            ("Job", lambda row: run_name(row["job"])),
            ("Name", lambda row: None if self.name else row["job"]["name"]),
            ("State", phrases.state),
            ("Main finding", lambda row: row["findings"][0]["title"] if row["findings"] else None),
            column("Time", "elapsed_seconds", units.duration),
            *(column(label, key, units.percent) for label, key in _EFFICIENCIES.items()),
            column("Energy", "total_joules", units.energy),
        ]
        places = {id(report): at for at, report in enumerate(self._worst_first)}
        rows = [{**r, **arrays.figures(r)._asdict(), "place": places[id(r)]} for r in self.reports]
        return table("Runs", rows, columns, lambda row: row["place"], "worst", left=4)

    @staticmethod
    def histogram(fractions: list[float]) -> Figure:
        counts, _ = np.histogram(np.clip(fractions, 0, 1), 20, (0, 1))
        bars = {"type": "bar", "x0": 2.5, "dx": 5, "y": counts, "hoverinfo": "text"}
        bars["hovertext"] = [
            f"{units.count(int(count), 'run')} at {5 * at} to {5 * at + 5}%"
            for at, count in enumerate(counts)
        ]
        xaxis = {"range": [0, 100], "dtick": 25, "ticksuffix": "%", "fixedrange": True}
        yaxis = {"dtick": 1} if counts.max() < 5 else {"nticks": 5}
        layout = {"xaxis": xaxis, "yaxis": yaxis, "bargap": 0.12, "margin": {"r": 20}}
        return {"data": [bars], "layout": layout}


def run_name(job: JobFacts) -> str:
    return f"{job['id']} run {job['restart_count'] + 1}" if job["restart_count"] else str(job["id"])
