"""Two runs side by side."""

from __future__ import annotations

from rich.text import Text

from kempnerpulse.core import units
from kempnerpulse.reports.compare import Change, Comparison
from kempnerpulse.views import phrases

from .outliers import Column
from .screen import Screen

_ASKED = (
    Column("Nodes", "nodes", units.quantity),
    Column("CPUs", "cpus", units.quantity),
    Column("GPUs", "gpus", units.quantity),
    Column("Memory", "memory_bytes", units.size),
    Column("Time limit", "time_limit_seconds", units.duration),
)
_MORE_IS_BETTER = (
    Column("CPU efficiency", "cpu_efficiency", units.percent),
    Column("Memory efficiency", "memory_efficiency", units.percent),
    Column("Time efficiency", "time_efficiency", units.percent),
    Column("GPU busy", "gpu_busy_fraction", units.percent),
    Column("SM activity", "sm_fraction", units.percent),
    Column("Tensor activity", "tensor_fraction", units.percent),
)
_LESS_IS_BETTER = (
    Column("Elapsed", "elapsed_seconds", units.duration),
    Column("Peak memory", "memory_peak_bytes", units.size),
    Column("Core-hours", "core_hours", units.figure),
    Column("GPU-hours", "gpu_hours", units.figure),
    Column("Energy", "total_joules", units.energy),
    Column("CO₂", "co2_grams", units.mass),
    Column("Cost", "cost", units.money),
    Column("Joules per token", "joules_per_token", units.figure),
    Column("Joules per step", "joules_per_step", units.figure),
)
_SAME = 0.02


def show_comparison(comparison: Comparison, screen: Screen) -> None:
    a, b = comparison["a"], comparison["b"]
    if a["simulated"] or b["simulated"]:
        screen.line(phrases.SIMULATED, "bold magenta")
    table = screen.table("", f"Job {a['job']['id']}", f"Job {b['job']['id']}", "Change")
    for column in table.columns[1:3]:
        column.no_wrap = False  # Names can be long.
    screen.row(table, "Name", *(run["job"]["name"] or units.UNKNOWN for run in (a, b)))
    screen.row(table, "State", phrases.state(a), phrases.state(b))
    changes = {str(key): change for key, change in comparison["changes"].items()}
    for columns, sign in ((_ASKED, 0), (_MORE_IS_BETTER, 1), (_LESS_IS_BETTER, -1)):
        screen.row(table, "")
        for header, key, spell in columns:
            if (change := changes[key])["a"] or change["b"]:
                cells = spell(change["a"]), spell(change["b"]), _change(change, sign, screen)
                screen.row(table, header, *cells)
    screen.show(table)
    titles = {finding["id"]: finding["title"] for run in (a, b) for finding in run["findings"]}
    kinds = dict.fromkeys((finding["id"] for finding in b["findings"]), ("Still", "yellow"))
    kinds |= dict.fromkeys(comparison["findings_new"], ("New", "red"))
    kinds |= dict.fromkeys(comparison["findings_resolved"], ("Resolved", "green"))
    if kinds:
        screen.line()
    for finding, (kind, colour) in kinds.items():
        screen.line(f"{kind + ':':10}{titles[finding]}  [{finding}]", colour)
    if any(a["energy"][part]["basis"] != b["energy"][part]["basis"] for part in ("gpu", "cpu")):
        screen.line("The two energy figures do not have the same basis: see each report.", "yellow")


def _change(change: Change, better: int, screen: Screen) -> Text:
    """Efficiencies change by points, and the rest by per cent."""
    if change["a"] is None or change["b"] is None or (better <= 0 and change["ratio"] is None):
        return screen.text("")
    difference = change["b"] - change["a"] if better > 0 else (change["ratio"] or 0) - 1
    if abs(difference) < _SAME:
        return screen.text("")
    text = f"{100 * difference:+.0f} points" if better > 0 else f"{difference:+,.0%}"
    return screen.text(text, "" if not better else "green" if difference * better > 0 else "red")
