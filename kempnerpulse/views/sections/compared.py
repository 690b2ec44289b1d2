"""The sections of several runs or arrays side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.maths import product
from kempnerpulse.reports import arrays
from kempnerpulse.reports.model import Cost, Report
from kempnerpulse.reports.scaling import ComparedRun
from kempnerpulse.reports.step_model import PhaseReport
from kempnerpulse.views import energy_marks

from .model import Column, Section, known_columns, section_of
from .runs import accounting_notes
from .steps import per_work_mark, work_pace_mark

_ASSUMED = {
    "step": "This takes a step for the same work at every size. If it is not, count tokens.",
    "run": "This takes each run for the same work. If it is not, count tokens or steps.",
}


class _Item(NamedTuple):
    """A row, with what its marks come from."""

    row: ComparedRun
    figures: arrays.Figures
    phases: list[PhaseReport]  # Those that counted any work.


def _items(rows: Sequence[ComparedRun], groups: Sequence[Sequence[Report]]) -> list[_Item]:
    return [
        _Item(
            row,
            arrays.totals(runs),
            [phase for run in runs for phase in run["phases"] if phase["tokens"] or phase["steps"]],
        )
        for row, runs in zip(rows, groups, strict=True)
    ]


def _label(item: _Item) -> str:
    return item.row["id"] + (f" ({item.row['runs']:,} tasks)" if item.row["runs"] > 1 else "")


def _energy_mark(item: _Item) -> str:
    return energy_marks.mark(item.figures.energy)


def _cost_mark(item: _Item) -> str:
    return energy_marks.cost_mark(item.figures.cost_leaves_out)


def _has_unpriced_hours(cost: Cost) -> bool:
    return any(
        (cost["unpriced_gpu_hours"], cost["unpriced_core_hours"], cost["unpriced_shard_hours"])
    )


def _pace_mark(item: _Item) -> str:
    return work_pace_mark(item.phases)


_JOB: Column[_Item] = Column("Job", _label, left=True)
_SIZE: list[Column[_Item]] = [
    Column("CPUs", lambda item: item.row["cpus"], units.quantity),
    Column("GPUs", lambda item: item.row["gpus"] or None, units.quantity),
]


def runs_sections(rows: Sequence[ComparedRun], groups: Sequence[Sequence[Report]]) -> list[Section]:
    """What each run was, what it used and, if they are of one task, how that scales."""
    items = _items(rows, groups)
    what: list[Column[_Item]] = [
        _JOB,
        Column("Name", lambda item: item.row["name"], left=True),
        Column("State", lambda item: item.row["state"] or "several", left=True),
        *_SIZE,
        Column("Time", lambda item: item.row["elapsed_seconds"], units.duration),
        Column("CPU", lambda item: item.row["cpu_efficiency"], units.percent),
        Column(
            "GPU",
            lambda item: item.row["gpu_busy_fraction"],
            units.percent,
            mark=lambda item: energy_marks.gpu_mark(item.figures.gpu_from_accounting),
        ),
    ]
    used: list[Column[_Item]] = [
        _JOB,
        Column("Memory", lambda item: item.row["memory_peak_bytes"], units.size),
        Column("Energy", lambda item: item.row["total_joules"], units.energy, mark=_energy_mark),
        Column("CO₂", lambda item: item.row["co2_grams"], units.mass, mark=_energy_mark),
        Column("Cost", lambda item: item.row["cost"], units.money, mark=_cost_mark),
        Column("Tokens/s", lambda item: item.row["tokens_per_second"], mark=_pace_mark),
        Column("s/step", lambda item: item.row["seconds_per_step"], mark=_pace_mark),
    ]
    notes = accounting_notes([run for runs in groups for run in runs])
    if any(row["runs"] > 1 for row in rows):
        notes.append("An array has the size of its largest task, and the sum of their times.")
    legend = energy_marks.legend(item.figures.energy for item in items)
    costs = [run["cost"] for runs in groups for run in runs if run["cost"]["leaves_out"]]
    legend += energy_marks.unpriced_legend(any(map(_has_unpriced_hours, costs)))
    legend += energy_marks.cost_legend(not all(map(_has_unpriced_hours, costs)))
    sections = [
        section_of("Runs", known_columns(what, items), items, notes),
        section_of("Use", known_columns(used, items), items, legend),
    ]
    has_work = any(row["speed_up"] or row["work_unit"] in ("token", "step") for row in rows)
    return [*sections, scaling_section(rows, groups)] if has_work else sections


def scaling_section(rows: Sequence[ComparedRun], groups: Sequence[Sequence[Report]]) -> Section:
    """The speed-up of runs of one task, and what a unit of their work takes."""
    items = _items(rows, groups)
    unit = rows[0]["work_unit"] or "run"
    # The price of one token would be all zeros.
    many, of_many = {"token": (1e6, "M tokens"), "step": (1e3, "k steps"), "run": (1, "run")}[unit]

    def pace_mark(item: _Item) -> str:
        return "" if unit == "run" else _pace_mark(item)

    def energy_mark(item: _Item) -> str:
        return _energy_mark(item) if unit == "run" else per_work_mark(item.phases)

    columns: list[Column[_Item]] = [
        _JOB,
        *_SIZE,
        Column("Speed-up", lambda item: item.row["speed_up"], "{:.2f}×".format, mark=pace_mark),
        Column("Scaling", lambda i: i.row["scaling_efficiency"], units.percent, mark=pace_mark),
        Column(
            f"Energy/{of_many}",
            lambda item: product(item.row["joules_per_work"], many),
            units.energy,
            mark=energy_mark,
        ),
        Column(
            f"Cost/{of_many}",
            lambda item: product(item.row["cost_per_work"], many),
            mark=_cost_mark,
        ),
    ]
    notes = [_ASSUMED[unit]] if unit in _ASSUMED else []
    return section_of("Scaling", known_columns(columns, items), items, notes)
