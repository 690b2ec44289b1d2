"""A run's report on one screen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from kempnerpulse.core import units
from kempnerpulse.core.gpu_models import short_model
from kempnerpulse.ledger.pricing.prices import Component
from kempnerpulse.reports.model import Report
from kempnerpulse.views import phrases

from . import trends
from .advice import show_advice
from .outliers import Column, Row, add_rows, add_spread, outliers
from .screen import Screen

_BAR_CELLS = 20
_INPUTS = ("SM", "tensor", "DRAM", "engine")
_MOST_NODES, _MOST_GPUS, _MOST_UNHEALTHY = 4, 8, 3
NODE_COLUMNS = (
    Column("CPUs", "cpus", units.quantity),
    Column("CPU time", "cpu_seconds", units.duration),
    Column("CPU use", "cpu_efficiency", units.percent),
    Column("Peak memory", "memory_peak_bytes", units.size),
    Column("Cache", "memory_cache_bytes", units.size),
    Column("Sampled", "coverage_fraction", units.percent),
)
_GPU_COLUMNS = (
    *(Column(h, f"{h.lower()}_fraction", units.percent) for h in ("Busy", "SM", "Tensor", "DRAM")),
    Column("Memory", "memory_peak_bytes", units.size),
    Column("Power", "power_watts", units.power),
    Column("Energy", "energy_joules", units.energy),
)


def show_report(report: Report, screen: Screen) -> None:
    show_heading(phrases.title(report), phrases.state(report), report, screen)
    screen.line(phrases.allocation(report))
    tables = (
        _bars,
        trends.trends,
        _nodes,
        _gpus,
        _workload,
        trends.steps,
        trends.phases,
        _energy,
    )
    for table in tables:
        if (made := table(report, screen)).row_count:
            screen.line()
            screen.show(made)
    show_advice(report, screen)
    screen.line()
    for line in filter(None, (phrases.provenance(report), phrases.overhead(report))):
        screen.line(line, "dim")
    for note in phrases.notes(report):
        screen.line(note, "yellow")


def show_heading(title: str, state: str, report: Report, screen: Screen) -> None:
    colour = {"COMPLETED": "green", "RUNNING": "cyan"}.get(state, "yellow")
    screen.show(screen.text(title, "bold") + "  " + screen.text(state, colour))
    if report["simulated"]:
        screen.line(phrases.SIMULATED, "bold magenta")
    if owner := phrases.owner(report):
        screen.line(owner)


def _bars(report: Report, screen: Screen) -> Table:
    return bars(phrases.efficiencies(report), screen)


def bars(rows: Iterable[tuple[str, float | None, str]], screen: Screen) -> Table:
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "right"):
        table.add_column(justify=justify, no_wrap=True)
    for label, fraction, detail in rows:
        bar = _bar(fraction, screen, judged=label != "Time")
        screen.row(table, screen.text(label, "bold"), bar, units.percent(fraction), detail)
    return table


def _bar(fraction: float | None, screen: Screen, judged: bool) -> Text:
    if fraction is None:
        return screen.text(" " * _BAR_CELLS)
    filled = round(min(1.0, fraction) * _BAR_CELLS)
    colour = "green" if fraction >= 0.7 else "yellow" if fraction >= 0.25 else "red"
    bar = screen.text("█" * filled, colour if judged else "cyan")
    return bar + screen.text("░" * (_BAR_CELLS - filled), "dim")


def _nodes(report: Report, screen: Screen) -> Table:
    several = report["coverage"]["host_fraction"] is not None and len(report["job"]["nodes"]) > 1
    rows: list[Row] = [([node["name"]], node) for node in report["nodes"] if several]
    return _each_or_spread(["Node"], NODE_COLUMNS, rows, _MOST_NODES, ["cpu_efficiency"], screen)


def _gpus(report: Report, screen: Screen) -> Table:
    rows: list[Row] = [
        ([phrases.gpu_label(report, gpu), short_model(gpu["model"]) or units.UNKNOWN], gpu)
        for gpu in report["gpus"]
    ]
    keys = ["busy_fraction", "sm_fraction"]
    return _each_or_spread(["GPU", "Model"], _GPU_COLUMNS, rows, _MOST_GPUS, keys, screen)


def _each_or_spread(
    names: list[str],
    columns: Sequence[Column],
    rows: list[Row],
    most: int,
    keys: list[str],
    screen: Screen,
) -> Table:
    first = (
        units.count(len(rows), names[0].replace("Node", "node")) if len(rows) > most else names[0]
    )
    table = screen.table(first, *names[1:], *(c.header for c in columns), left=len(names))
    if len(rows) > most:
        add_spread(table, columns, rows, screen)
        rows = outliers(rows, *keys)
    add_rows(table, columns, rows, screen)
    return table


def _workload(report: Report, screen: Screen) -> Table:
    table, gpu = Table.grid(padding=(0, 2)), report["gpu"]
    table.add_column(style="bold", no_wrap=True)
    if gpu["real_utilization"] is not None:
        weights = (
            f"{name} {weight:.2g}"
            for name, weight in zip(_INPUTS, gpu["weights"].values(), strict=True)
        )
        screen.row(
            table,
            "Real Utilization",
            f"{units.percent(gpu['real_utilization'])} (weights: {', '.join(weights)})",
        )
        classes = [item for item in gpu["workload_classes"].items() if item[1] >= 0.01][:4]
        screen.row(
            table, "Workload", "; ".join(f"{label} {units.percent(s)}" for label, s in classes)
        )
    elif gpu["busy_fraction"] is not None:
        inputs = gpu["sm_fraction"], gpu["tensor_fraction"], gpu["dram_fraction"]
        lacking = ", ".join(n for n, value in zip(_INPUTS, inputs, strict=False) if value is None)
        instead = f"Busy time is {units.percent(gpu['busy_fraction'])}; any kernel counts as busy."
        screen.row(
            table, "Real Utilization", f"unknown: no {lacking} activity was measured. {instead}"
        )
    unhealthy = [g for g in report["gpus"] if g["health"]["status"] not in ("OK", "unknown")]
    for one in unhealthy[:_MOST_UNHEALTHY]:
        signs = f"{one['health']['status']} on GPU {phrases.gpu_label(report, one)}: "
        screen.row(table, "Health", screen.text(signs + phrases.health(one["health"]), "red"))
    if more := len(unhealthy[_MOST_UNHEALTHY:]):
        screen.row(table, "", screen.text(f"and on {more:,} more: see --format json", "red"))
    return table


def _energy(report: Report, screen: Screen) -> Table:
    energy, carbon = report["energy"], report["carbon"]
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "right"):
        table.add_column(justify=justify, no_wrap=True)
    shown: dict[Component, str] = {
        "gpu": "GPU" * bool(report["job"]["gpus"] or report["gpus"]),
        "cpu": "CPU",
        "memory": "memory",
    }
    shown["base"] = "node base" * (energy["base"]["joules"] is not None)
    shown = {key: label for key, label in shown.items() if label}
    for key, label in shown.items():
        heading = screen.text("" if table.row_count else "Energy", "bold")
        joules, basis = energy[key]["joules"], str(energy[key]["basis"] or "not measured")
        basis += ", on simulated GPUs" * (key == "gpu" and report["simulated"])
        screen.row(table, heading, label, units.energy(joules), basis)
    lacking = " and ".join(label for key, label in shown.items() if energy[key]["joules"] is None)
    note = f"with PUE {energy['pue']:g}" + (
        f"; leaves out {lacking}" if lacking and energy["total_joules"] else ""
    )
    screen.row(table, "", "total", screen.text(units.energy(energy["total_joules"]), "bold"), note)
    factor = f"at {units.figure(carbon['grams_per_kwh'])} g/kWh ({carbon['source']})"
    screen.row(
        table,
        screen.text("CO₂", "bold"),
        "",
        screen.text(units.mass(carbon["grams"]), "bold"),
        factor,
    )
    if carbon["embodied_grams"] is not None:
        embodied = units.mass(carbon["embodied_grams"])
        screen.row(table, "", "embodied", embodied, "apart: its share of making the hardware")
    if (cost := report["cost"])["total"] is not None:
        amount = screen.text(units.money(cost["total"]), "bold")
        screen.row(table, screen.text("Cost", "bold"), "", amount, cost["currency"] or "")
    return table
