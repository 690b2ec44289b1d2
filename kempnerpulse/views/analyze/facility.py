"""The topic `facility` of `kpulse analyze`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kempnerpulse.analytics import totals
from kempnerpulse.analytics.enums import ArgumentError, Resolution
from kempnerpulse.analytics.facility import FacilityRow, facility
from kempnerpulse.analytics.workload import Workload
from kempnerpulse.core import units
from kempnerpulse.core.maths import total
from kempnerpulse.ledger.rollup import Totals
from kempnerpulse.sources.meter_file import read_meter
from kempnerpulse.views import energy_marks
from kempnerpulse.views.sections.model import Column, known_columns, section_of
from kempnerpulse.views.statement import unknown_energy
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.tables import show_section

from .layout import View

_KEYS = {"gpu": "idle_gpu_watts", "cpu": "idle_cpu_watts", "memory": "idle_memory_watts"}


def facility_view(workload: Workload, resolution: Resolution | None, meter: str | None) -> View:
    """A row for each month or other bucket."""
    if any(values for name, values in workload.selection.filters.items() if name != "cluster"):
        raise ArgumentError("The facility is all jobs and nodes, so its only filter is --cluster.")
    warnings: list[str] = []
    metered = read_meter(meter, workload.zone, warnings.append) if meter else []
    rows = facility(workload, resolution or Resolution.MONTH, metered)
    overall = totals.consumers(workload)[()] if workload.exists(workload.runs) else Totals()
    shown = [
        row for row in rows if row["jobs_kwh"] or row["snapshot_fraction"] or row["meter_fraction"]
    ]
    lacking = rows[0]["nodes_leave_out"]
    jobs_mark = energy_marks.mark(overall.energy)
    nodes_mark = energy_marks.AT_LEAST if lacking else ""

    def column(
        header: str, value: Callable[[FacilityRow], float | None], mark: str
    ) -> Column[FacilityRow]:
        return Column(header, value, units.kwh_cell, mark=lambda _: mark)

    is_incomplete = lacking or overall.energy.leaves_out
    columns: list[Column[FacilityRow]] = [
        Column(
            "From", lambda row: row["time"].strftime("%F %H:%M").removesuffix(" 00:00"), left=True
        ),
        column("Jobs", lambda row: row["jobs_kwh"], jobs_mark),
        column("Idle nodes", lambda row: row["idle_nodes_kwh"], nodes_mark),
        column("Drained nodes", lambda row: row["drained_nodes_kwh"], nodes_mark),
    ]
    columns += known_columns(
        [
            column("Meter", lambda row: row["metered_kwh"], ""),
            column(
                "Unexplained",
                lambda row: row["unexplained_kwh"],
                energy_marks.AT_MOST if is_incomplete else "",
            ),
        ],
        rows,
    )

    def show(screen: Screen) -> None:
        show_section(section_of("Facility", columns, shown, _notes(rows)), screen)

    warnings += [*energy_marks.legend([overall.energy]), *unknown_energy(overall)]
    warnings += _warnings(shown or rows, bool(meter))
    flat = [
        {
            **row,
            "time": row["time"].isoformat(),
            "energy_leaves_out": overall.energy.leaves_out_cell,
        }
        for row in rows
    ]
    return View(flat, show, warnings)


def _notes(rows: Sequence[FacilityRow]) -> list[str]:
    notes = ["All figures are kWh, with PUE. Those of nodes are modelled from the snapshots."]
    compared = [row for row in rows if row["unexplained_kwh"] is not None]
    if metered := total(row["metered_kwh"] for row in compared):
        share = units.percent(
            abs(unexplained := sum(row["unexplained_kwh"] or 0 for row in compared)) / metered
        )
        what = "remains unexplained" if unexplained >= 0 else "too much is modelled"
        notes.append(f"Of the meter's {units.figure(metered)} kWh in those rows, {share} {what}.")
    return notes


def _warnings(rows: Sequence[FacilityRow], has_meter: bool) -> list[str]:
    warnings = []
    if lacking := rows[0]["nodes_leave_out"]:
        keys = ", ".join(f"energy.{_KEYS[name]}" for name in lacking.split("+"))
        warnings.append(f"The nodes' figures lack some of their idle power. Set {keys}.")
    if not any(row["snapshot_fraction"] for row in rows):
        warnings.append(
            "There are no snapshots of the nodes in this time. `kpulse sync` takes them."
        )
    elif unseen := sum(row["snapshot_fraction"] < 0.99 for row in rows):
        warnings.append(
            f"Snapshots cover only a part of {units.count(unseen, 'row')}. The rest is modelled "
            "like that part, or is unknown if that is under half."
        )
    if has_meter and (uncovered := sum(row["metered_kwh"] is None for row in rows)):
        warnings.append(
            f"The meter does not cover all of {units.count(uncovered, 'row')}. Choose other dates "
            "or a finer --resolution."
        )
    return warnings
