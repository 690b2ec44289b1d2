"""Which column of a CSV log holds what."""

from __future__ import annotations

from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.table import Table

from .columns import LogColumn, guess_column
from .model import LogOptions

_MOST_NAMED_COLUMNS = 6


class PlacedColumn(NamedTuple):
    """A column, and where it is in each row."""

    position: int
    column: LogColumn


class LogLayout:
    """The column that a log has for each role. KpulseError if they are too few to read it."""

    def __init__(self, table: Table, options: LogOptions) -> None:
        self.header = table.header
        self.roles = _best_columns(table)
        self.has_times = "time" in self.roles or "date" in self.roles
        self._name_unused_columns(options)
        if not any(placed.column.field for placed in self.roles.values()):
            raise KpulseError(
                f"None of the columns is a GPU reading, such as power.draw: {self.header}."
            )
        if not (self.has_times or options.interval_seconds):
            raise KpulseError(f"{table.file.name} has no time column. Give its --interval.")

    def cell(self, cells: list[str], role: str) -> str:
        """The row's cell for a role, or "" if it has none."""
        placed = self.roles.get(role)
        return cells[placed.position] if placed and placed.position < len(cells) else ""

    def _name_unused_columns(self, options: LogOptions) -> None:
        used = {placed.position for placed in self.roles.values()}
        unused = [
            name
            for position, name in enumerate(self.header)
            if name and position not in used and not _is_export_metadata(name)
        ]
        if unused:
            names = ", ".join(unused[:_MOST_NAMED_COLUMNS])
            if len(unused) > _MOST_NAMED_COLUMNS:
                names += f" and {len(unused) - _MOST_NAMED_COLUMNS} more"
            options.say(f"Columns not used: {names}.")


def _best_columns(table: Table) -> dict[str, PlacedColumn]:
    """For each role, the column whose name fits it best."""
    roles: dict[str, PlacedColumn] = {}
    for position, name in enumerate(table.header):
        column = guess_column(name)
        if column is None:
            continue
        best = roles.get(column.role)
        if best and column.field and best.column.rank == column.rank:
            cause = f"{table.header[best.position]!r} and {name!r} hold the same thing; rename one"
            raise table.file.error(table.header_line or 1, cause)
        if not best or column.rank < best.column.rank:
            roles[column.role] = PlacedColumn(position, column)
    return roles


def _is_export_metadata(name: str) -> bool:
    """True for the columns of `kpulse export` that no import reads, and nobody need hear of."""
    return name.startswith(("record_", "entity_", "gpu_tensor_core_quarter"))
