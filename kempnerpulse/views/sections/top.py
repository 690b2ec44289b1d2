"""The table of `kpulse top`, and the sentences around it."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core import units
from kempnerpulse.reports.top.model import GroupRow, JobRow
from kempnerpulse.views.energy_marks import ABOUT, AT_LEAST

from .model import Column, Link, Section, job_link, section_of

_WIDE_COLUMNS = 110
_VERY_WIDE_COLUMNS = 130
_PARTIAL = "*"
_WORDS = {"none": "no data", "stale": "stale data", "partial": "partial data"}

_Group = tuple[str, GroupRow]


def _job_link(row: JobRow) -> Link:
    return job_link(row["id"], row["cluster"])


def _power_mark(row: JobRow | GroupRow) -> str:
    if row["power_watts"] is None:
        return ""
    if row["power_leaves_out"]:
        return AT_LEAST
    return "" if row["measured_power_fraction"] == 1 else ABOUT


def _brief(seconds: float) -> str:
    """A length of time in at most six characters."""
    return f"{seconds:.0f}s" if seconds < 100 else _hours_and_minutes(round(seconds / 60))


def _hours_and_minutes(minutes: int) -> str:
    return f"{minutes}m" if minutes < 100 else f"{minutes // 60}h{minutes % 60:02d}"


def _status(row: JobRow) -> str:
    """The main finding, unless something else must be known first."""
    if row["state"] != "RUNNING":
        return row["state"].lower()
    return _WORDS.get(row["data"]) or row["finding"] or ""


def jobs_section(rows: Sequence[JobRow], width: int) -> Section:
    """A row for each job, with as many columns as fit a screen of `width` characters."""
    columns: list[Column[JobRow]] = [
        Column("Job", lambda row: row["id"], left=True, link=_job_link),
        Column("User", lambda row: row["user"], left=True),
    ]
    if width >= _WIDE_COLUMNS:
        columns.append(Column("Account", lambda row: row["account"], left=True))
        columns.append(Column("Name", lambda row: row["name"], left=True))
    columns.append(Column("Finding", _status, left=True))
    if width >= _VERY_WIDE_COLUMNS:
        columns.append(Column("Time", lambda row: row["elapsed_seconds"], _brief))
        columns.append(Column("CPUs", lambda row: row["cpus"], units.quantity))
    columns += [
        Column("CPU", lambda row: row["cpu_efficiency"], units.percent),
        Column("Mem", lambda row: row["memory_efficiency"], units.percent),
        Column("GPUs", lambda row: row["gpus"], units.quantity),
        Column("GPU", lambda row: row["gpu_busy_fraction"], units.percent),
        Column("Power", lambda row: row["power_watts"], units.power, mark=_power_mark),
        Column("Idle", lambda row: _idle(row["idle_seconds"])),
        Column("Age", lambda row: row["age_seconds"], _brief),
    ]
    notes = []
    if any(row["data"] == "partial" for row in rows):
        notes.append("A job with partial data has the figures of the nodes that sent some.")
    return section_of("Jobs", columns, rows, notes)


def _idle(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return _brief(seconds) if seconds >= 1 else ""


def groups_section(by: str, groups: Sequence[_Group]) -> Section:
    """A row for each node, user or account."""

    def partial(group: _Group) -> str:
        return _PARTIAL if group[1]["jobs_without_data"] else ""

    columns: list[Column[_Group]] = [
        Column(by.title(), lambda group: group[0], left=True),
        Column("Jobs", lambda group: group[1]["jobs"], units.quantity, mark=partial),
        Column("CPUs", lambda group: group[1]["cpus"], units.quantity),
        Column("CPU", lambda group: group[1]["cpu_efficiency"], units.percent),
        Column("Memory", lambda group: group[1]["memory_bytes"], units.size),
        Column("GPUs", lambda group: group[1]["gpus"], units.quantity),
        Column("GPU", lambda group: group[1]["gpu_busy_fraction"], units.percent),
        Column("Idle GPUs", lambda group: group[1]["idle_gpus"], lambda gpus: f"{gpus:,.1f}"),
        Column(
            "Power",
            lambda group: group[1]["power_watts"],
            units.power,
            mark=lambda group: _power_mark(group[1]),
        ),
        Column("Age", lambda group: group[1]["age_seconds"], _brief),
    ]
    note = f"{_PARTIAL} Some of these jobs lack fresh data, and the figures leave them out."
    return section_of("Groups", columns, groups, [note] if any(map(partial, groups)) else [])


def totals_line(total: GroupRow) -> str:
    """What all the jobs hold and use."""
    parts = [units.count(total["jobs"], "job")]
    for held, noun, used, word in (
        (total["cpus"], "CPU", total["cpu_efficiency"], "used"),
        (total["gpus"], "GPU", total["gpu_busy_fraction"], "busy"),
    ):
        if held:
            share = "" if used is None else f", {units.percent(used)} {word}"
            parts.append(units.count(held, noun) + share)
    if total["power_watts"] is not None:
        parts.append(_power_mark(total) + units.power(total["power_watts"]))
    if total["jobs_without_data"]:
        parts.append(f"{total['jobs_without_data']:,} without fresh data")
    return " · ".join(parts)


def power_legend(rows: Sequence[JobRow | GroupRow]) -> list[str]:
    """The sentence on the marks that these rows' power has, if any has one."""
    marks = set(map(_power_mark, rows))
    meanings = {ABOUT: "is in part modelled", AT_LEAST: "leaves out what sent no reading"}
    parts = [f"marked {mark} {meaning}" for mark, meaning in meanings.items() if mark in marks]
    return [f"Power {', and '.join(parts)}."] if parts else []
