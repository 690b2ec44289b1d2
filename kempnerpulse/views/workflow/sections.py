"""A workflow's heading and tables, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kempnerpulse.core import units
from kempnerpulse.reports.wording import listed
from kempnerpulse.reports.workflow.model import (
    Spread,
    TaskKind,
    Workflow,
    task_row,
    unused_core_hours,
    unused_gib_hours,
)
from kempnerpulse.reports.workflow.resources import Amount, Resources
from kempnerpulse.views import totals_marks
from kempnerpulse.views.sections.model import Column, Section, known_columns, row_of, section_of

_NAME: Column[TaskKind] = Column("Task", lambda task: task.name, left=True)


def heading(workflow: Workflow) -> str:
    """How many jobs these are, whose, and when they ran."""
    first, last = (
        units.moment(at)[:16] for at in (workflow.since_unix_seconds, workflow.until_unix_seconds)
    )
    whose = f" of {listed(workflow.users)}" if workflow.users else ""
    where = f" on {listed(workflow.clusters)}" if workflow.clusters[1:] else ""
    return f"{units.count(workflow.total().row()['jobs'], 'job')}{whose}{where}, {first} to {last}"


def task_sections(workflow: Workflow, name_width: int = 80) -> list[Section]:
    """What the tasks used, how they differ, what they wasted, and what they should ask for."""
    failed_runs = sum(task.failed_runs for task in workflow.tasks)
    total = workflow.total()
    whole = TaskKind("Total", None, total, failed_runs, Spread(), Spread(), Resources(), None)
    names = _short_names([task.name for task in workflow.tasks], name_width)
    tasks = [task._replace(name=name) for task, name in zip(workflow.tasks, names, strict=True)]
    waste = _waste(tasks, whole)._replace(title="Waste")
    return [_use(tasks, whole), _spread(tasks), waste, _advice(tasks)]


def _short_names(names: list[str], width: int) -> list[str]:
    """The ends of long names, since a pipeline's tasks begin alike. Whole, if ends are alike."""
    ends = [name if len(name) <= width else f"…{name[1 - width :]}" for name in names]
    return ends if len(set(ends)) == len(names) else names


def _figure(header: str, name: str, spell: Callable[[float], str]) -> Column[TaskKind]:
    """The column of one of the figures of `kpulse accounts`, with its marks."""

    def value(task: TaskKind) -> float | None:
        found = dict(task.totals.row())[name]
        return found if isinstance(found, int | float) else None

    return Column(
        header, value, spell, mark=lambda t: totals_marks.marks_of(t.totals).get(name, "")
    )


def _with_total(
    columns: list[Column[TaskKind]], tasks: Sequence[TaskKind], whole: TaskKind, notes: list[str]
) -> Section:
    columns = known_columns(columns, [whole])
    section = section_of("Tasks", [_NAME, *columns], tasks if columns else [], notes)
    if len(section.rows) < 2:
        return section
    return section._replace(rows=[*section.rows, row_of([_NAME, *columns], whole, "total")])


def _use(tasks: Sequence[TaskKind], whole: TaskKind) -> Section:
    columns: list[Column[TaskKind]] = [
        _figure("Jobs", "jobs", "{:,}".format),
        Column("Failed", lambda task: task.failed_runs, "{:,}".format),
        _figure("Core-h", "core_hours", units.hours_cell),
        Column("GPU-h", lambda task: task.totals.row()["gpu_hours"] or None, units.hours_cell),
        _figure("kWh", "energy_kwh", units.kwh_cell),
        _figure("kg CO₂", "co2_kg", units.kg_cell),
        _figure("Cost", "cost", units.money),
    ]
    return _with_total(columns, tasks, whole, totals_marks.legend(task.totals for task in tasks))


def _spread(tasks: Sequence[TaskKind]) -> Section:
    columns: list[Column[TaskKind]] = [
        _NAME,
        Column("Shortest", lambda task: task.seconds.least, units.duration),
        Column("Median", lambda task: task.seconds.median, units.duration),
        Column("Longest", lambda task: task.seconds.most, units.duration),
        Column("Least mem", lambda task: task.memory_bytes.least, units.size),
        Column("Median", lambda task: task.memory_bytes.median, units.size),
        Column("Most", lambda task: task.memory_bytes.most, units.size),
    ]
    completed = [task for task in tasks if task.seconds.most is not None]
    return section_of(
        "Time and memory of those that completed", known_columns(columns, completed), completed
    )


def _waste(tasks: Sequence[TaskKind], whole: TaskKind) -> Section:
    columns: list[Column[TaskKind]] = [
        Column("Unused core-h", lambda task: unused_core_hours(task.totals), units.hours_cell),
        Column("Unused GiB-h", lambda task: unused_gib_hours(task.totals), units.hours_cell),
        _figure("Idle GPU-h", "idle_gpu_hours", units.hours_cell),
    ]
    if whole.failed_runs:
        columns.append(_figure("Failed kWh", "failed_energy_kwh", units.kwh_cell))
    notes = [f"{t.name}: {t.finding['title']}. {t.finding['evidence']}" for t in tasks if t.finding]
    return _with_total(columns, tasks, whole, notes)


def _advice(tasks: Sequence[TaskKind]) -> Section:
    def column(
        header: str, amount: Callable[[Resources], Amount | None], spell: Callable[[float], str]
    ) -> Column[TaskKind]:
        def cell(task: TaskKind) -> str:
            found = amount(task.resources)
            return spell(found.value) + ("" if found.certain else "?") if found else "as it is"

        return Column(header, cell)

    columns = [
        _NAME,
        column("Ask for memory", lambda one: one.memory_bytes, units.size),
        column("Time", lambda one: one.seconds, units.duration),
        column("CPUs", lambda one: one.cpus, str),
    ]
    rows = list(map(task_row, tasks))
    notes = [
        f"Nothing is cut for {row['task']}: {row['nothing_cut_because']}."
        for row in rows
        if row["nothing_cut_because"]
    ]
    if any(row["suggestion_is_certain"] is False for row in rows):
        notes.append("A request marked ? is a guess, or rests on samples that can miss a spike.")
    for manager in sorted({task.manager for task in tasks if task.manager}):
        notes.append(f"For settings to paste, add --format {manager}.")
    has_advice = notes or any(row["suggestion_is_certain"] for row in rows)
    return section_of("Requests", columns, tasks if has_advice else [], notes)
