"""Whether a run meets the least efficiencies that `kpulse report --fail-under` asks of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from kempnerpulse.core.units import percent

from .model import Report

# By the name that the option gives it. An upper estimate or a faulty figure proves no floor.
EFFICIENCIES: dict[str, Callable[[Report], float | None]] = {
    "gpu": lambda report: (
        None if report["gpu"]["from_accounting"] else report["gpu"]["busy_fraction"]
    ),
    "cpu": lambda report: None if report["cpu"]["implausible"] else report["cpu"]["efficiency"],
    "memory": lambda report: report["memory"]["efficiency"],
    "time": lambda report: report["time"]["efficiency"],
}
_ROUNDING = 1e-6  # Gauges are stored in single precision.


def shortfalls(report: Report, floors: Mapping[str, float]) -> Iterator[str]:
    """A sentence for each floor that the run misses.

    What was not measured has not met its floor. A job without GPUs has no GPU floor.
    """
    job = report["job"]
    for name, floor in floors.items():
        if name == "gpu" and not (job["gpus"] or report["gpus"]):
            continue
        value = EFFICIENCIES[name](report)
        if value is None:
            yield f"Job {job['id']}: {name} efficiency was not measured."
        elif value < floor - _ROUNDING:
            yield f"Job {job['id']}: {name} efficiency is {value:.1%}, under {percent(floor)}."
