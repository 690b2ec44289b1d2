"""The roll-up as a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..summary.job import total
from . import units
from .console import Screen
from .report import SIMULATED

Row = Mapping[str, Any]


def show_accounts(rows: Sequence[Row], by: str, factors: str, screen: Screen) -> None:
    if any(row["simulated"] for row in rows):
        screen.line(SIMULATED, "bold magenta")
    headers = "Jobs", "Core-h", "GPU-h", "CPU", "Mem", "GPU", "kWh", "kg CO₂"
    table = screen.table(by.capitalize(), *headers)
    for row in rows:
        screen.row(table, row[by], *_cells(row))
    if len(rows) > 1:
        summed = ("jobs", "core_hours", "gpu_hours", "energy_kwh", "co2_kg")
        screen.row(
            table,
            "Total",
            *_cells({k: total(row[k] for row in rows) for k in summed}),
            style="bold",
        )
    screen.show(table)
    screen.line()
    screen.line(f"CPU, Mem and GPU are efficiencies, weighted by resource-hours. {factors}", "dim")


def _cells(row: Row) -> list[str]:
    efficiencies = (f"{resource}_efficiency" for resource in ("cpu", "memory", "gpu"))
    return [
        f"{row['jobs']:,}",
        units.figure(row["core_hours"]),
        units.figure(row["gpu_hours"]),
        *(units.percent(row[key]) if key in row else "" for key in efficiencies),
        units.figure(row["energy_kwh"]),
        units.figure(row["co2_kg"]),
    ]
