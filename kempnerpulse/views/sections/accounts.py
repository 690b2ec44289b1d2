"""The sections of a statement."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kempnerpulse.core import units
from kempnerpulse.views import totals_marks
from kempnerpulse.views.labels import heading
from kempnerpulse.views.statement import Statement, StatementLine

from .model import Column, Section, known_columns, row_of, section_of


def _mark_of(figure: str) -> Callable[[StatementLine], str]:
    return lambda line: line.marks[figure]


_USE: list[Column[StatementLine]] = [
    Column("Jobs", lambda line: line.figures["jobs"], "{:,}".format),
    Column("Core-h", lambda line: line.figures["core_hours"], units.hours_cell),
    Column("GPU-h", lambda line: line.figures["gpu_hours"], units.hours_cell),
    Column("CPU", lambda line: line.figures["cpu_efficiency"], units.percent),
    Column("Mem", lambda line: line.figures["memory_efficiency"], units.percent),
    Column(
        "GPU",
        lambda line: line.figures["gpu_efficiency"],
        units.percent,
        mark=_mark_of("gpu_efficiency"),
    ),
]
_USE_IF_KNOWN: list[Column[StatementLine]] = [
    Column("Idle GPU-h", lambda line: line.figures["idle_gpu_hours"], units.hours_cell),
]
_BILLING: Column[StatementLine] = Column(
    "Billing-h", lambda line: line.figures["billing_hours"], units.hours_cell
)
_FOOTPRINT: list[Column[StatementLine]] = [
    Column(
        "kWh", lambda line: line.figures["energy_kwh"], units.kwh_cell, mark=_mark_of("energy_kwh")
    ),
    Column("Measured", lambda line: line.figures["measured_energy_fraction"], units.percent),
    Column(
        "Failed kWh",
        lambda line: line.figures["failed_energy_kwh"],
        units.kwh_cell,
        mark=_mark_of("failed_energy_kwh"),
    ),
    Column("kg CO₂", lambda line: line.figures["co2_kg"], units.kg_cell, mark=_mark_of("co2_kg")),
]
_FOOTPRINT_IF_KNOWN: list[Column[StatementLine]] = [
    Column("Embodied kg", lambda line: line.figures["embodied_co2_kg"], units.kg_cell),
    Column("Cost", lambda line: line.figures["cost"], units.money, mark=_mark_of("cost")),
]


def statement_sections(statement: Statement) -> list[Section]:
    """The groups' use, and their footprint. In one table they would not fit 80 columns."""
    lines = statement.lines()
    blanks = ["" for _ in statement.keys[1:]]
    whole = statement.total()
    total = StatementLine(("Total", *blanks), whole.row(), totals_marks.marks_of(whole))
    names = [_name_column(key, at) for at, key in enumerate(statement.keys)]

    def section(title: str, figures: Sequence[Column[StatementLine]]) -> Section:
        columns = [*names, *figures]
        table = section_of(title, columns, lines)
        if len(lines) == 1 or statement.parents is not None:  # A tree's root is its total.
            return table
        return table._replace(rows=[*table.rows, row_of(columns, total, "total")])

    figures = total.figures
    # Without weights, Slurm's billing is the number of CPUs, and says nothing new.
    has_weights = figures["billing_hours"] not in (None, 0, figures["core_hours"])
    billing = [_BILLING] if has_weights and not figures["runs_without_billing"] else []
    use = section("Use", _USE + known_columns(_USE_IF_KNOWN, [total]) + billing)
    footprint = section("Footprint", _FOOTPRINT + known_columns(_FOOTPRINT_IF_KNOWN, [total]))
    groups = [*statement.groups.values(), whole]
    return [
        use._replace(notes=totals_marks.gpu_legend(groups)),
        footprint._replace(notes=totals_marks.legend(groups)),
    ]


def _name_column(key: str, at: int) -> Column[StatementLine]:
    """The column of one key. In a tree, each account is indented below its parent."""
    return Column(heading(key), lambda line: "  " * line.depth + line.label[at], left=True)
