"""A run's tables. A long one keeps the rows that matter most, and says so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.gpu_models import short_model
from kempnerpulse.reports.model import Report
from kempnerpulse.summary.model import Health
from kempnerpulse.views import phrases
from kempnerpulse.views.terminal.job import NODE_COLUMNS

_MOST_ROWS = 16

Column = tuple[str, Callable[[Any], object]]


class Table(NamedTuple):
    title: str
    note: str
    headers: list[str]
    rows: list[list[object]]
    left: int  # How many columns are text.


def table(
    title: str,
    rows: Sequence[object],
    columns: list[Column],
    rank: Callable[[Any], Any],
    kept: str,
    left: int = 1,
    of: int | None = None,
) -> Table:
    """Of too many rows, those of lowest `rank` stay. A column with nothing known is left out."""
    note = ""
    if len(rows) > _MOST_ROWS:
        note = f"The {_MOST_ROWS} {kept}, of {of or len(rows):,}."
        rows = sorted(rows, key=lambda row: (rank(row) is None, rank(row)))[:_MOST_ROWS]
    cells = {header: [cell(row) for row in rows] for header, cell in columns}
    unknown = {h for h, values in cells.items() if set(values) <= {None, units.UNKNOWN}}
    known = {header: values for header, values in cells.items() if header not in unknown}
    left -= sum(header in unknown for header, _ in columns[:left])
    return Table(title, note, list(known), list(map(list, zip(*known.values(), strict=True))), left)


def column(header: str, key: str, spell: Callable[[float | None], str]) -> Column:
    return header, lambda row: spell(row.get(key))


def _joules(joules: float | None) -> str:
    return units.UNKNOWN if joules is None else f"{units.figure(joules)} J"


def _health(health: Health) -> str | None:
    if health["status"] in ("OK", "unknown"):
        return "OK" if health["status"] == "OK" else None
    return f"{health['status']}: {phrases.health(health)}"


def run_tables(report: Report) -> list[Table]:
    parts = [_parts(report, "Phase"), _parts(report, "Step")]
    return [made for made in (*parts, _gpus(report), _nodes(report)) if made.rows]


def _parts(report: Report, noun: str) -> Table:
    start = report["job"]["start_unix_seconds"]
    columns: list[Column] = [
        (noun, lambda row: row["name"]),
        ("Starts at", lambda row: units.duration(max(0, row["start_unix_seconds"] - start))),
        column("Time", "seconds", units.duration),
        ("Nodes", lambda row: row["nodes"] if noun == "Step" else None),
        column("CPU use", "cpu_efficiency", units.percent),
        column("GPU busy", "gpu_busy_fraction", units.percent),
        column("GPU energy", "gpu_joules", units.energy),
        column("Energy", "total_joules", units.energy),
        column("Tokens", "tokens", units.quantity),
        column("Per token", "joules_per_token", _joules),
        column("Steps", "steps", units.quantity),
        column("Per step", "joules_per_step", _joules),
    ]
    rows = report["steps"] if noun == "Step" else report["phases"]
    of = report["step_count"] if noun == "Step" else None  # A report keeps only the longest.
    return table(f"{noun}s", rows, columns, lambda row: -row["seconds"], "longest", of=of)


def _gpus(report: Report) -> Table:
    columns: list[Column] = [
        ("GPU", lambda gpu: phrases.gpu_label(report, gpu)),
        ("Model", lambda gpu: short_model(gpu["model"]) or None),
        *(
            column(name, f"{name.lower()}_fraction", units.percent)
            for name in ("Busy", "SM", "Tensor", "DRAM")
        ),
        column("Real Utilization", "real_utilization", units.percent),
        column("Peak memory", "memory_peak_bytes", units.size),
        column("Power", "power_watts", units.power),
        column("Energy", "energy_joules", units.energy),
        ("Health", lambda gpu: _health(gpu["health"])),
    ]
    return table("GPUs", report["gpus"], columns, lambda g: g["busy_fraction"], "least busy", 2)


def _nodes(report: Report) -> Table:
    columns: list[Column] = [
        ("Node", lambda node: node["name"]),
        *(column(*shown) for shown in NODE_COLUMNS),
    ]
    nodes = report["nodes"] if report["coverage"]["host_fraction"] is not None else []
    return table("Nodes", nodes, columns, lambda n: n["cpu_efficiency"], "with the least CPU use")
