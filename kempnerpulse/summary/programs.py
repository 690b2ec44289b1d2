"""The programs that a node's summary keeps, of all that its table has."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.metrics.processes import PROGRAMS, Program

_MOST_ACTIVE = 24
_MOST_QUIET_RANKS = 8
_WHOLE_NUMBERS = frozenset(
    {"rank", "processes", "threads", "major_faults", "busiest_pid"}
    | {name for name in PROGRAMS.columns if name.endswith("_bytes")}
)


def active_seconds(program: Program) -> float:
    """The time in which a program worked, or would have if it had not had to wait."""
    return program["cpu_seconds"] + (program["cpu_wait_seconds"] or 0) + program["blocked_seconds"]


def kept_programs(rows: Iterable[Row]) -> list[Program]:
    """The most active first. The quietest ranks of the first are kept too, as one may be stuck."""
    programs = sorted(
        map(_program, rows), key=lambda one: (-active_seconds(one), one["executable"])
    )
    quiet = [
        one
        for one in programs[_MOST_ACTIVE:]
        if one["rank"] is not None and one["executable"] == programs[0]["executable"]
    ]
    return programs[:_MOST_ACTIVE] + quiet[-_MOST_QUIET_RANKS:]


def _program(row: Row) -> Program:
    """A stored row with its proper types, since a job file holds every number as a float."""
    cells = {name: row.get(name) for name in PROGRAMS.columns}
    for name in _WHOLE_NUMBERS:
        if isinstance(value := cells[name], float):
            cells[name] = int(value)
    cells["busiest_is_worker"] = bool(cells["busiest_is_worker"])
    return cast(Program, cells)
