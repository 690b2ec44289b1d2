"""Time in the terminal: sparklines, steps and phases."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from rich.table import Table

from kempnerpulse.core import units
from kempnerpulse.reports.model import Report, StepReport
from kempnerpulse.summary.model import Trend
from kempnerpulse.summary.phases import NO_PHASE

from .screen import Screen

S = TypeVar("S", bound=StepReport)

_LEVELS = "▁▂▃▄▅▆▇█"
_MOST_STEPS, _MOST_PHASES = 5, 8
_TRENDS: dict[str, tuple[str, Callable[[float], str]]] = {
    "gpu_busy_fraction": ("GPU", units.percent),
    "gpu_watts": ("Power", units.power),
    "cpu_cores": ("CPU", lambda cores: f"{units.figure(cores)} cores"),
    "memory_bytes": ("Memory", units.size),
}


def sparkline(points: Trend, top: float) -> str:
    """From zero to `top`. What was not sampled is blank."""
    last = len(_LEVELS) - 1
    return "".join(
        " " if p is None else _LEVELS[min(last, round(last * p / top)) if top else 0]
        for p in points
    )


def trends(report: Report, screen: Screen) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True)
    tops = {
        "gpu_busy_fraction": 1,
        "cpu_cores": report["job"]["cpus"],
        "memory_bytes": report["memory"]["limit_bytes"],
    }
    for name, points in report["trends"].items():
        label, spell = _TRENDS[name]
        if known := [point for point in points if point is not None]:
            wide = [point for point in points for _ in range(2 if screen.width >= 132 else 1)]
            line = sparkline(wide, max(tops.get(name) or 0, *known))
            screen.row(table, label, line, f"up to {spell(max(known))}")
    return table


def _use(report: Report, stretch: StepReport) -> list[str]:
    cells = [units.duration(stretch["seconds"]), units.percent(stretch["cpu_efficiency"])]
    cells += [units.percent(stretch["gpu_busy_fraction"])] * bool(report["gpus"])
    return [*cells, units.energy(stretch["total_joules"])]


def _use_headers(report: Report) -> list[str]:
    return ["Time", "CPU", *["GPU"] * bool(report["gpus"]), "Energy"]


def _longest(stretches: list[S], most: int) -> list[S]:
    kept = sorted(stretches, key=lambda stretch: -stretch["seconds"])[:most]
    return [stretch for stretch in stretches if stretch in kept]


def steps(report: Report, screen: Screen) -> Table:
    shown, start = _longest(report["steps"], _MOST_STEPS), report["job"]["start_unix_seconds"]
    some = (
        f" ({len(shown)} longest of {report['step_count']:,})"
        if len(shown) < (report["step_count"] or 0)
        else ""
    )
    table = screen.table(f"Step{some}", "Nodes", "After", *_use_headers(report))
    if [step["name"] for step in shown] != ["batch"]:  # That alone says nothing new.
        for step in shown:
            after = units.duration(round(max(0, step["start_unix_seconds"] - (start or 0))))
            screen.row(table, step["name"], step["nodes"], after, *_use(report, step))
    return table


def phases(report: Report, screen: Screen) -> Table:
    brief_seconds = (report["job"]["elapsed_seconds"] or 0) / 100  # Before the first mark.
    every = [p for p in report["phases"] if p["name"] != NO_PHASE or p["seconds"] > brief_seconds]
    shown = _longest(every, _MOST_PHASES)
    some = f" ({len(shown)} longest of {len(every)})" * (len(shown) < len(every))
    tokens = any(phase["tokens"] for phase in every)
    steps = any(phase["steps"] for phase in every)
    headers = (["Tokens", "J/token"] if tokens else []) + (["Steps", "J/step"] if steps else [])
    table = screen.table(f"Phase{some}", *_use_headers(report), *headers)
    for phase in shown:
        cells = _use(report, phase)
        if tokens:
            cells += units.quantity(phase["tokens"]), units.figure(phase["joules_per_token"])
        if steps:
            cells += units.quantity(phase["steps"]), units.figure(phase["joules_per_step"])
        screen.row(table, phase["name"], *cells)
    return table
