"""Which column of a CSV log holds what."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.table import Table

from .columns import LogColumn, guess_column
from .dialects import dialect_in
from .model import LogOptions

_MOST_NAMED_COLUMNS = 6
_EARLY_ROWS = 2000
# A number from 200 on, or one with a unit of bytes.
_LIKE_A_SIZE = re.compile(r"(?i)[2-9]\d\d|\d{4}|\d[\d.,]*\s*[kmg]?i?b")
_NUMBERED_GPU = re.compile(r"(?i)(?<![a-z])(?:gpu|cuda|card|device)[ _.:-]?(\d{1,4})(?!\d)")


class PlacedColumn(NamedTuple):
    """A column, and where it is in each row."""

    position: int
    column: LogColumn


class LogLayout:
    """The column that a log has for each role. KpulseError if they are too few to read it."""

    def __init__(self, table: Table, options: LogOptions) -> None:
        self.header = table.header
        self.dialect = dialect_in(table)
        columns = list(map(self.dialect.column, table.header))
        for position, name in enumerate(table.header):
            if not self.dialect.names and _is_doubtful_mem(table, position):
                columns[position] = None
                options.say(
                    f"{name} is left out, since it may be a size, a percentage or a temperature. "
                    "Name it mem_used_mib, mem_used_gib, mem_util or mem_temp."
                )
        self.roles = _best_columns(table, enumerate(columns))
        self.names_gpus = bool({"index", "uuid", "bus"} & self.roles.keys())
        # The columns of readings: of each GPU that has its own, or under None those of a row's GPU.
        self.readings: dict[int | None, dict[str, PlacedColumn]] = {None: self.roles}
        if not self.names_gpus and (numbered := _columns_by_gpu(table)):
            self.roles = {role: one for role, one in self.roles.items() if not one.column.field}
            self.readings = {number: _best_columns(table, own) for number, own in numbered.items()}
            self.names_gpus = True
        self.has_times = "time" in self.roles or "date" in self.roles
        self._name_unused_columns(options)
        if not any(placed.column.field for placed in self._used()):
            raise KpulseError(
                f"None of the columns is a GPU reading, such as power.draw: {self.header}."
            )
        if not (self.has_times or options.interval_seconds):
            raise KpulseError(f"{table.file.name} has no time column. Give its --interval.")

    def cell(self, cells: list[str], role: str) -> str:
        """The row's cell for a role, or "" if it has none."""
        placed = self.roles.get(role)
        return cells[placed.position] if placed and placed.position < len(cells) else ""

    def _used(self) -> list[PlacedColumn]:
        return [placed for own in (self.roles, *self.readings.values()) for placed in own.values()]

    def _name_unused_columns(self, options: LogOptions) -> None:
        used = {placed.position for placed in self._used()}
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


def numbered_column(name: str) -> tuple[int, LogColumn] | None:
    """The GPU and the reading of a name such as `gpu1_power_w`."""
    found = _NUMBERED_GPU.search(name)
    column = guess_column(_NUMBERED_GPU.sub(" gpu ", name, 1)) if found else None
    return (int(found[1]), column) if found and column and column.field else None


def _columns_by_gpu(table: Table) -> dict[int, list[tuple[int, LogColumn]]]:
    by_gpu = defaultdict(list)
    for position, name in enumerate(table.header):
        if found := numbered_column(name):
            by_gpu[found[0]].append((position, found[1]))
    return by_gpu


def _best_columns(
    table: Table, columns: Iterable[tuple[int, LogColumn | None]]
) -> dict[str, PlacedColumn]:
    """For each role, the column whose name fits it best, unless it is blank and another is not."""
    by_role: defaultdict[str, list[PlacedColumn]] = defaultdict(list)
    for position, column in columns:
        if column:
            by_role[column.role].append(PlacedColumn(position, column))
    roles = {}
    for role, rivals in by_role.items():
        rivals.sort(key=lambda placed: placed.column.rank)
        if len(rivals) > 1 and rivals[0].column.field:
            rivals = [one for one in rivals if _has_readings(table, one.position)] or rivals[:1]
        best, *others = rivals
        if others and best.column.field and best.column.rank == others[0].column.rank:
            first, second = table.header[best.position], table.header[others[0].position]
            cause = f"{first!r} and {second!r} hold the same thing; rename one"
            raise table.file.error(table.header_line or 1, cause)
        roles[role] = best
    return roles


def _has_readings(table: Table, position: int) -> bool:
    """Whether any early row has a number there. nvidia-smi prints [N/A] for what a GPU lacks."""
    cells = (row.cells[position : position + 1] for row in islice(table.rows(), _EARLY_ROWS))
    return any(re.match(r"[-+.,]?\d", cell.strip()) for found in cells for cell in found)


def _is_doubtful_mem(table: Table, position: int) -> bool:
    """True for a column called just `mem` in which no unit and no large number shows a size."""
    if table.header[position].lower() != "mem" or not _has_readings(table, position):
        return False
    cells = ("".join(row.cells[position : position + 1]) for row in table.rows())
    return not any(_LIKE_A_SIZE.match(cell) for cell in cells)


def _is_export_metadata(name: str) -> bool:
    """True for the columns of `kpulse export` that no import reads, and nobody need hear of."""
    return name.startswith(("record_", "entity_", "gpu_tensor_core_quarter"))
