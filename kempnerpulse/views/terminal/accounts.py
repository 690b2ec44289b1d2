"""Roll-ups, statements and lists of jobs as tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kempnerpulse.core import units
from kempnerpulse.core.config import Factors
from kempnerpulse.views.phrases import SIMULATED

from .screen import Screen

Row = Mapping[str, Any]
Columns = dict[str, tuple[str, Callable[[Any], str]]]

_HOURS: Columns = {"core_hours": ("Core-h", units.figure), "gpu_hours": ("GPU-h", units.figure)}
_EFFICIENCIES: Columns = {
    "cpu_efficiency": ("CPU", units.percent),
    "memory_efficiency": ("Mem", units.percent),
    "gpu_efficiency": ("GPU", units.percent),
}
_USE: Columns = {"jobs": ("Jobs", "{:,}".format), **_HOURS, **_EFFICIENCIES}
_USE["idle_gpu_hours"] = "Idle GPU-h", units.figure
_FOOTPRINT: Columns = {
    "energy_kwh": ("kWh", units.figure),
    "measured_energy_fraction": ("Measured", units.percent),
    "failed_energy_kwh": ("Failed kWh", units.figure),
    "co2_kg": ("kg CO₂", units.figure),
    "embodied_co2_kg": ("Embodied kg", units.figure),
    "cost": ("Cost", units.money),
}
_ONLY_IF_SET = ("embodied_co2_kg", "cost", "idle_gpu_hours")
_FACTORS = {
    "pue": "PUE {}",
    "watts_per_core": "{} W a core",
    "watts_per_gib": "{} W a GiB",
    "watts_per_gpu": "{} W a GPU",
    "node_base_watts": "{} W a node",
    "cores_per_node": "{} cores a node",
    "embodied_kg_per_node": "{} kg embodied a node",
    "embodied_kg_per_gpu": "{} kg embodied a GPU",
    "lifespan_years": "over {} years",
    "per_core_hour": "{} a core-hour",
    "per_gpu_hour": "{} a GPU-hour",
    "per_kwh": "{} a kWh",
}


def show_statement(
    rows: Sequence[Row], total: Row, keys: Sequence[str], notes: Sequence[str], screen: Screen
) -> None:
    """Use, then footprint: together they would not fit 80 columns."""
    if total["simulated"]:
        screen.line(SIMULATED, "bold magenta")
    for group in (_USE, _FOOTPRINT):
        columns = {k: c for k, c in group.items() if k not in _ONLY_IF_SET or total[k] is not None}
        names = [
            key.replace("_", " ").capitalize().replace("Gpu", "GPU").replace("Qos", "QOS")
            for key in keys
        ]
        table = screen.table(*names, *(header for header, _ in columns.values()), left=len(keys))
        for row in rows:
            labels = ("  " * row.get("depth", 0) + row[key] for key in keys)
            screen.row(table, *labels, *_cells(row, columns))
        if len(rows) > 1 and "depth" not in rows[0]:
            screen.row(
                table, "Total", *[""] * (len(keys) - 1), *_cells(total, columns), style="bold"
            )
        screen.show(table)
        screen.line()
    for note in unknown_energy(total):
        screen.line(note, "yellow")
    for note in ("CPU, Mem and GPU are efficiencies, weighted by resource-hours.", *notes):
        screen.line(note, "dim")


def unknown_energy(total: Row) -> Iterator[str]:
    for kind, what in (("core", "CPU time"), ("gpu", "model's watts")):
        if hours := total[f"unknown_energy_{kind}_hours"]:
            amount = f"{units.figure(hours)} {kind.replace('gpu', 'GPU')}-hours"
            yield f"Energy leaves out {amount} whose {what} the ledger does not know."


def _cells(row: Row, columns: Columns) -> list[str]:
    return [write(row[key]) for key, (_, write) in columns.items()]


def describe_factors(
    site: Factors, used: Mapping[tuple[str | None, str | None], Factors]
) -> Iterator[str]:
    """The site's factors, then what differs for each partition or GPU model that occurs."""
    usual = site._asdict()
    embodied = site.embodied_kg_per_node or site.embodied_kg_per_gpu
    shown = {k: v for k, v in usual.items() if v and (embodied or k != "lifespan_years")}
    yield f"Factors: {_listed(shown)}."
    places: dict[str, list[tuple[str | None, str | None]]] = {}
    for place, factors in sorted(used.items(), key=str):
        if different := _listed(
            {k: v for k, v in factors._asdict().items() if v not in (None, usual[k])}
        ):
            places.setdefault(different, []).append(place)
    for different, where in places.items():
        partitions, models = (
            sorted(set(filter(None, names))) for names in zip(*where, strict=True)
        )
        names = [", ".join(models)] * bool(models) + [f"in {', '.join(partitions)}"] * bool(
            partitions
        )
        yield f"For {'jobs ' * (not models)}{' '.join(names)}: {different}."


def _listed(factors: Mapping[str, float]) -> str:
    return ", ".join(_FACTORS[name].format(f"{value:g}") for name, value in factors.items())


def show_jobs(rows: Sequence[Row], sorted_by: str, screen: Screen) -> None:
    if any(row["simulated"] for row in rows):
        screen.line(SIMULATED, "bold magenta")
    columns: Columns = {"elapsed_seconds": ("Elapsed", units.duration), **_EFFICIENCIES}
    # One more fits: what the rows are sorted by, else energy.
    optional, key = _HOURS | _FOOTPRINT, sorted_by.replace("_seconds", "_hours")
    # The ids that `kpulse run` makes up need that room, and hold their date.
    crowded = screen.width < 100 and any(len(row["id"]) > 20 for row in rows)
    if key in optional or not crowded:
        key = key if key in optional else "energy_kwh"
        columns[key] = optional[key]
    texts = {"id": "Job", "name": "Name", "user": "User", "state": "State", "start": "Start"}
    if len({row["user"] for row in rows}) == 1:
        del texts["user"]
    if crowded or ("user" in texts and screen.width < 100):
        del texts["start"]
    if screen.width >= 120:
        columns |= {key: optional[key] for key in (*_HOURS, "energy_kwh", "co2_kg")}
    table = screen.table(
        *texts.values(), *(header for header, _ in columns.values()), left=len(texts)
    )
    widest = 12 + max(0, screen.width - 100) // 3
    for row in rows:
        text = {**row, "start": units.moment(row["start_unix_seconds"]).partition(" ")[0]}
        cells = [screen.text(text[key] or units.UNKNOWN) for key in texts]
        for cell in cells[1:]:
            cell.truncate(widest, overflow="ellipsis")
        screen.row(table, *cells, *_cells(row, columns))
    screen.show(table)
