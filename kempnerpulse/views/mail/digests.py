"""The letters about a week."""

from __future__ import annotations

import io
from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.ledger.rollup import Totals
from kempnerpulse.reports.digest import UserWeek, Week
from kempnerpulse.views import totals_marks
from kempnerpulse.views.labels import marked_cell
from kempnerpulse.views.sections.model import Column, section_of
from kempnerpulse.views.statement import unknown_energy
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.tables import show_section

from .letter import Letter, Verbatim, fill

_MOST_USERS = 10
_FIGURES = {
    "jobs": "Jobs",
    "core_hours": "Core-hours",
    "cpu_efficiency": "CPU efficiency",
    "gpu_hours": "GPU-hours",
    "gpu_efficiency": "GPU efficiency",
    "energy_kwh": "Energy (kWh)",
    "co2_kg": "CO₂ (kg)",
}
_USER_COLUMNS: list[Column[UserWeek]] = [
    Column("User", lambda one: one.user, left=True),
    Column("Costliest habit", lambda one: one.habits[0].example["id"], left=True),
    Column("Runs", lambda one: one.runs, units.quantity),
    Column("Unused GPU-hours", lambda one: one.wasted_gpu_hours),
    Column("Unused core-hours", lambda one: one.wasted_core_hours),
]


class SiteWeek(NamedTuple):
    """What the admins learn of a week."""

    totals: Totals
    users: list[UserWeek]  # The worst first.
    told_users: int
    warnings: int
    cancels: int
    fleet_problems: list[str]


def digest_letter(week: Week, own: UserWeek, settings: Settings) -> Letter:
    """One user's digest."""
    wasted = _hours(own.wasted_gpu_hours, own.wasted_core_hours)
    subject = f"Your jobs left {wasted} unused in {week.name}"
    currency = settings.cost.currency
    return fill(
        "digest", subject, settings.mail, week=week, own=own, wasted=wasted, currency=currency
    )


def admin_digest_letter(week: Week, site: SiteWeek, settings: Settings) -> Letter:
    """The admins' digest."""
    row = site.totals.row()
    marks = totals_marks.marks_of(site.totals)
    wasters = [one for one in site.users if one.habits]
    section = section_of("Who wasted most", _USER_COLUMNS, wasters[:_MOST_USERS])
    text = io.StringIO()
    show_section(section, Screen(text))
    legend = [*totals_marks.gpu_legend([site.totals]), *totals_marks.legend([site.totals])]
    context = {
        "week": week,
        "site": site,
        "figures": [(label, marked_cell(name, row, marks)) for name, label in _FIGURES.items()],
        "notes": [*legend, *unknown_energy(site.totals)],
        "wasted": _hours(
            sum(one.wasted_gpu_hours for one in wasters),
            sum(one.wasted_core_hours for one in wasters),
        ),
        "wasters": section,
        "wasters_text": Verbatim(text.getvalue()),
        "simulated": row["simulated"],
    }
    return fill("admin_digest", f"The cluster in {week.name}", settings.mail, **context)


def _hours(gpu_hours: float, core_hours: float) -> str:
    hours = {"GPU": gpu_hours, "core": core_hours}
    parts = [f"{units.figure(amount)} {kind}-hours" for kind, amount in hours.items() if amount]
    return " and ".join(parts) or "no hours"
