"""Which column of a CSV log holds what."""

from __future__ import annotations

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.table import Table

from .columns import Column, guess
from .model import Options


class Layout:
    def __init__(self, table: Table, options: Options) -> None:
        self.header = table.header
        self.roles = _choose(table)
        self.timed = bool({"time", "date"} & self.roles.keys())
        self._name_unused(options)
        if not any(column.field for _, column in self.roles.values()):
            raise KpulseError(
                f"None of the columns is a GPU reading, such as power.draw: {self.header}."
            )
        if not (self.timed or options.interval_seconds):
            raise KpulseError(f"{table.file.name} has no time column. Give its --interval.")

    def cell(self, cells: list[str], role: str) -> str:
        at = self.roles[role][0] if role in self.roles else len(cells)
        return cells[at] if at < len(cells) else ""

    def _name_unused(self, options: Options) -> None:
        used = {at for at, _ in self.roles.values()}
        unused = [n for at, n in enumerate(self.header) if n and at not in used and not _is_ours(n)]
        if unused:
            more = f" and {len(unused) - 6} more" * (len(unused) > 6)
            options.say(f"Columns not used: {', '.join(unused[:6])}{more}.")


def _choose(table: Table) -> dict[str, tuple[int, Column]]:
    """For each role, the place of the best column."""
    roles: dict[str, tuple[int, Column]] = {}
    for at, name in enumerate(table.header):
        column = guess(name)
        if column is None:
            continue
        held = roles.get(column.role)
        if held and column.field and held[1].rank == column.rank:
            cause = f"{table.header[held[0]]!r} and {name!r} hold the same thing; rename one"
            raise table.file.error(table.header_line or 1, cause)
        if not held or column.rank < held[1].rank:
            roles[column.role] = at, column
    return roles


def _is_ours(name: str) -> bool:
    """An export's columns of metadata, which nobody need be told about."""
    return name.startswith(("record_", "entity_", "gpu_tensor_core_quarter"))
