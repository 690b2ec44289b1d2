"""What a node itself works out of a running job: its main finding, and its energy so far."""

from __future__ import annotations

from kempnerpulse.archive.store.live import LiveRun
from kempnerpulse.client.meter import EnergySoFar
from kempnerpulse.core.config import CarbonSettings, Settings
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.summary.joining import summarise

from .build import build_report


def finding_and_energy(run: LiveRun, settings: Settings) -> tuple[str | None, EnergySoFar]:
    """The id of the finding that the run's live report has first, and that report's energy."""
    job = run.job.copy()
    job["state"] = "RUNNING"
    # A node should not read the grid's file for every job, and without it the CO₂ is unknown.
    needs_grid_file = bool(settings.carbon.file)
    if needs_grid_file:
        settings = settings._replace(carbon=CarbonSettings())
    report = build_report(summarise(job, run.parts), settings, live_age_seconds=0)
    energy = report["energy"]
    leaves_out: list[str] = [*energy["leaves_out"]]
    if report["missing_nodes"]:  # Only the controller knows what the job holds there.
        leaves_out = ["gpu", "cpu", "memory"] if report["gpus"] else ["cpu", "memory"]
    so_far = EnergySoFar(
        energy_kwh=ratio(energy["total_joules"], JOULES_PER_KWH),
        gpu_energy_kwh=ratio(energy["gpu"]["joules"], JOULES_PER_KWH),
        co2_kg=None if needs_grid_file else ratio(report["carbon"]["grams"], 1000),
        measured_energy_fraction=energy["measured_fraction"],
        leaves_out=leaves_out,
        seconds=job["elapsed_seconds"],
        simulated=report["simulated"],
    )
    return (report["findings"][0]["id"] if report["findings"] else None), so_far
