"""The section of `kpulse jobs`, with as many columns as fit."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core import units
from kempnerpulse.ledger.pricing.energy_total import left_out_in
from kempnerpulse.ledger.queries import ListedRun, listed_energy
from kempnerpulse.views import energy_marks, phrases

from .model import Column, Link, Section, account_link, job_link, known_columns, section_of

_WIDE_COLUMNS = 100
_VERY_WIDE_COLUMNS = 120
_LONG_ID = 20


def _job_link(run: ListedRun) -> Link:
    return job_link(run["id"], run["cluster"])


def _account_link(run: ListedRun) -> Link | None:
    return account_link(run["account"])


def _energy_mark(run: ListedRun) -> str:
    return energy_marks.mark(listed_energy(run))


def _has_unpriced_hours(run: ListedRun) -> bool:
    return any((run["unpriced_gpu_hours"], run["unpriced_core_hours"], run["unpriced_shard_hours"]))


def _cost_mark(run: ListedRun) -> str:
    if _has_unpriced_hours(run) and run["cost"] is not None:
        return energy_marks.AT_LEAST
    return energy_marks.cost_mark(left_out_in(run["cost_leaves_out"]))


def _gpu_mark(run: ListedRun) -> str:
    return energy_marks.gpu_mark(run["gpu_from_accounting"])


_FIGURES: list[Column[ListedRun]] = [
    Column("Elapsed", lambda run: run["elapsed_seconds"], units.duration),
    Column("CPU", lambda run: run["cpu_efficiency"], units.percent),
    Column("Mem", lambda run: run["memory_efficiency"], units.percent),
    Column("GPU", lambda run: run["gpu_efficiency"], units.percent, mark=_gpu_mark),
]
# By the ledger's column that sorts by them.
_FURTHER_FIGURES: dict[str, Column[ListedRun]] = {
    "core_seconds": Column("Core-h", lambda run: run["core_hours"], units.hours_cell),
    "gpu_seconds": Column("GPU-h", lambda run: run["gpu_hours"], units.hours_cell),
    "energy_kwh": Column("kWh", lambda run: run["energy_kwh"], units.kwh_cell, mark=_energy_mark),
    "co2_kg": Column("kg CO₂", lambda run: run["co2_kg"], units.kg_cell, mark=_energy_mark),
    "cost": Column("Cost", lambda run: run["cost"], units.money, mark=_cost_mark),
}
_SLURM_ENERGY: Column[ListedRun] = Column("Slurm kWh", lambda run: run["slurm_energy_kwh"])


def job_list_section(
    runs: Sequence[ListedRun],
    sorted_by: str,
    several_clusters: bool,
    width: int,
    widest_name: int | None = None,
) -> Section:
    """A row for each run, for a screen of `width` characters. What they are sorted by is shown.

    A terminal gives the `widest_name` that it shows uncut, and gets only the columns that fit.
    """
    # The ids that `kpulse run` makes up are long, but they hold their date.
    crowded = width < _WIDE_COLUMNS and any(len(run["id"]) > _LONG_ID for run in runs)
    several_users = len({run["user"] for run in runs}) > 1

    names: list[Column[ListedRun]] = [
        Column("Job", lambda run: run["id"], left=True, link=_job_link),
        Column("Name", lambda run: run["name"] or None, left=True),
    ]
    if several_clusters:
        names.append(Column("Cluster", lambda run: run["cluster"], left=True))
    if several_users:
        names.append(Column("User", lambda run: run["user"] or None, left=True))
    # A site that charges wants to see who pays, and how much, before the date and the energy.
    has_cost = any(run["cost"] is not None for run in runs)
    shows_account = width >= _WIDE_COLUMNS or (has_cost and not (crowded or several_users))
    if shows_account and any(run["account"] for run in runs):
        names.append(Column("Account", lambda run: run["account"], left=True, link=_account_link))
    names.append(Column("State", lambda run: run["state"] or None, left=True))
    if width >= _WIDE_COLUMNS or not (crowded or several_users or several_clusters or has_cost):
        names.append(Column("Start", _start_date, left=True))

    further = []
    if sorted_by in _FURTHER_FIGURES:
        further.append(sorted_by)
    elif not crowded:
        further.append("cost" if has_cost else "energy_kwh")
    if width >= _WIDE_COLUMNS and has_cost:
        further += "energy_kwh", "cost"
    if width >= _VERY_WIDE_COLUMNS:
        further += "core_seconds", "gpu_seconds", "energy_kwh", "co2_kg"
    figures = [*_FIGURES, *(_FURTHER_FIGURES[key] for key in dict.fromkeys(further))]
    if width >= _VERY_WIDE_COLUMNS:
        figures += known_columns([_SLURM_ENERGY], runs)

    columns = [*names, *figures]
    if widest_name and width >= _WIDE_COLUMNS:
        # Or dates and states would break across lines. The first further figure always stays.
        optional = [column for column in names if column.header in ("Account", "Start")]
        optional += figures[len(_FIGURES) + 1 :]
        while optional and _width_of(columns, runs, widest_name) > width:
            columns.remove(optional.pop())
    return section_of("Jobs", columns, runs, _notes(runs, columns))


def _width_of(
    columns: Sequence[Column[ListedRun]], runs: Sequence[ListedRun], widest_name: int
) -> int:
    section = section_of("", columns, runs)
    cells = zip(section.headers, *(row.cells for row in section.rows), strict=True)
    widths = [max(map(len, column)) for column in cells]
    widths[1 : section.left] = (min(own, widest_name) for own in widths[1 : section.left])
    return sum(widths) + 2 * (len(widths) - 1)


def _notes(runs: Sequence[ListedRun], figures: Sequence[Column[ListedRun]]) -> list[str]:
    notes = energy_marks.gpu_legend(any(map(_gpu_mark, runs)))
    if any(column.mark is _energy_mark for column in figures):
        notes += energy_marks.legend(map(listed_energy, runs))
    if any(column.mark is _cost_mark for column in figures):
        marked = list(filter(_cost_mark, runs))
        notes += energy_marks.unpriced_legend(any(map(_has_unpriced_hours, marked)))
        notes += energy_marks.cost_legend(any(run["cost_leaves_out"] for run in marked))
    if any(run["profiled"] and run["state"] in ("RUNNING", "SUSPENDED") for run in runs):
        notes.append("A running job's figures are those until its latest samples.")
    if _SLURM_ENERGY in figures:
        notes.append("Slurm's meter counts whole nodes, with any other job on them.")
    if implausible := sum(run["implausible_cpu_seconds"] is not None for run in runs):
        notes.append(phrases.implausible_cpu(implausible))
    return notes


def _start_date(run: ListedRun) -> str:
    return units.moment(run["start_unix_seconds"]).partition(" ")[0]
