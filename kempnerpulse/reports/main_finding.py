"""The main finding of a running job, which its first node publishes for `kpulse top`."""

from __future__ import annotations

from kempnerpulse.archive.store.live import LiveRun
from kempnerpulse.core.config import CarbonSettings, Settings
from kempnerpulse.summary.job import summarise

from .build import build_report


def main_finding(run: LiveRun, settings: Settings) -> str | None:
    """The id of the finding that the run's live report has first, if it has any."""
    job = run.job.copy()
    job["state"] = "RUNNING"
    # No finding depends on the grid, and a node should not read its file for every job.
    settings = settings._replace(carbon=CarbonSettings())
    report = build_report(summarise(job, run.parts), settings, live_age_seconds=0)
    return report["findings"][0]["id"] if report["findings"] else None
