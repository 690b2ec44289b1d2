"""The columns of sacct that are read. Each is declared here and nowhere else."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from operator import getitem, itemgetter
from typing import Any, NamedTuple

from kempnerpulse.sources.text.numbers import Ambiguous

from . import cells, ids
from .cells import Memo
from .clock import Clock


class Column(NamedTuple):
    name: str
    parse: Callable[[str], object] | None  # None for a time, which takes the dump's clock.
    aliases: tuple[str, ...] = ()
    requested: bool = True  # False for what only stands in for another column.


COLUMNS = (
    Column("JobID", ids.job_id),
    Column("JobIDRaw", ids.job_id),
    Column("Cluster", cells.words),
    Column("User", cells.words, ("UserName",)),
    Column("UID", cells.count),
    Column("Group", cells.words),
    Column("GID", cells.count),
    Column("Account", cells.words),
    Column("Partition", cells.words),
    Column("QOS", cells.words),
    Column("State", cells.state),
    Column("ExitCode", cells.exit_status),
    Column("Submit", None, ("SubmitTime",)),
    Column("Eligible", None),
    Column("Start", None, ("StartTime",)),
    Column("End", None, ("EndTime",)),
    Column("ElapsedRaw", cells.seconds),
    Column("Elapsed", cells.duration, requested=False),
    Column("Suspended", cells.duration),
    Column("Timelimit", cells.duration),
    Column("TimelimitRaw", cells.minutes, requested=False),
    Column("NodeList", cells.node_list),
    Column("NNodes", cells.small_count),
    Column("AllocNodes", cells.small_count, requested=False),
    Column("ReqNodes", cells.small_count, requested=False),
    Column("AllocCPUS", cells.small_count, ("NCPUS",)),
    Column("ReqCPUS", cells.small_count),
    Column("ReqMem", cells.requested_memory),
    Column("AllocTRES", cells.tres),
    Column("ReqTRES", cells.tres),
    Column("AllocGRES", cells.gres, requested=False),
    Column("ReqGRES", cells.gres, requested=False),
    Column("NTasks", cells.small_count),
    Column("TotalCPU", cells.cpu_time),
    Column("UserCPU", cells.cpu_time, requested=False),
    Column("SystemCPU", cells.cpu_time, requested=False),
    Column("MaxRSS", cells.size),
    Column("TRESUsageInTot", cells.usage),
    Column("TRESUsageInMax", cells.usage, requested=False),
    Column("JobName", cells.words, ("Name",)),
)
SACCT_COLUMNS = tuple(column.name for column in COLUMNS if column.requested)
ID_COLUMNS = ("JobID", "JobIDRaw")
TIME_COLUMNS = tuple(column.name for column in COLUMNS if column.parse is None)
# What users write, and sacct prints with its delimiters and newlines unescaped.
FREE_TEXT = (
    *("JobName", "SubmitLine", "Comment", "AdminComment", "SystemComment", "Constraints"),
    *("WorkDir", "Extra", "Container", "StdIn", "StdOut", "StdErr", "WCKey"),
)
_PARTS_OF_TOTAL_CPU = ("UserCPU", "SystemCPU")
PARSERS = {column.name: column.parse for column in COLUMNS}
_SPELLINGS = {name.lower(): name for name in FREE_TEXT} | {
    spelling.lower(): column.name
    for column in COLUMNS
    for spelling in (column.name, *column.aliases)
}


def column_name(spelling: str, *, maybe_cut: bool = False) -> str:
    """The name used here, or "" for a column that is not read. `JobName%30` is JobName."""
    key = re.sub(r"%-?\d+$|[\s_\"\ufeff]", "", spelling).lower()
    if maybe_cut and key not in _SPELLINGS:
        names = {name for known, name in _SPELLINGS.items() if known.startswith(key)}
        return names.pop() if len(names) == 1 else ""
    return _SPELLINGS.get(key, "")


class Parsers:
    """Reads chosen columns of a file's rows, in one call for a row."""

    def __init__(self, names: Sequence[str], clock: Clock) -> None:
        self.names = names
        memos = {parse: Memo(parse or clock.parse) for parse in PARSERS.values()}
        self._memos = {name: memos[parse] for name, parse in PARSERS.items()}
        self._checked = [
            (index, self._memos[name]) for index, name in enumerate(names) if name in PARSERS
        ]

    def memo(self, name: str) -> Memo:
        return self._memos[name]

    def picker(self, wanted: Sequence[str]) -> Callable[[Sequence[str]], tuple[str, ...]]:
        """For rows with one more cell, an empty one, which stands for every absent column."""
        names = set(self.names) - set(_PARTS_OF_TOTAL_CPU if "TotalCPU" in self.names else ())
        return itemgetter(*(self.names.index(name) if name in names else -1 for name in wanted))

    def reader(
        self, wanted: Sequence[str], report: Callable[[int, str], None]
    ) -> Callable[[int, Sequence[str]], list[Any]]:
        """Parses what `picker` picked. An unreadable cell is reported, and None."""
        memos = [self._memos[name] for name in wanted]

        def read(line: int, picked: Sequence[str]) -> list[Any]:
            try:
                return list(map(getitem, memos, picked))
            except ValueError:
                return [careful(line, *each) for each in zip(wanted, picked, strict=False)]

        def careful(line: int, name: str, cell: str) -> Any:
            try:
                return self._memos[name][cell]
            except ValueError as error:
                report(line, f"{name}: {error}")
                return None

        return read

    def faults(self, row: Sequence[str]) -> int:
        """How many cells cannot be read: a shifted row has many."""
        faults = 0
        for index, memo in self._checked:
            try:
                if index < len(row):
                    faults += memo[row[index]] is None and self.names[index] == "JobID"
            except ValueError:
                faults += 1
            except Ambiguous:  # A date all the same.
                pass
        return faults
