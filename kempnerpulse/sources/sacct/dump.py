"""Runs from a file that `sacct` wrote, or that a spreadsheet saved again."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, tzinfo

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.json_stream import json_items
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.times import day_comes_first

from .clock import DumpClock
from .columns import SACCT_COLUMNS, TIME_COLUMNS
from .json_rows import JSON_COLUMNS, json_rows
from .layout import DumpLayout, find_layout
from .model import AccountedRun
from .row_parser import RowParser
from .rows import RepairedRows
from .steps import StepJoiner

__all__ = ["SACCT_COLUMNS", "read_dump"]

# What may come before JSON. Sites keep what sacct wrote to standard error in the same file.
_BEFORE_JSON = re.compile(r"\ufeff?(?:\s*sacct: .*\n)*\s*(?=\{\s*(?:\"|\}|$))")


def read_dump(
    file: TextFile,
    *,
    columns: Sequence[str] = (),
    zone: tzinfo | None = None,
    delimiter: str | None = None,
    day_first: bool | None = None,
    on_time_without_offset: Callable[[datetime], None] | None = None,
) -> Iterator[AccountedRun]:
    """The runs in a dump. What is left out is counted in `file`.

    `on_time_without_offset` is called at the end with one such time, if the dump has any.
    KpulseError can come after some runs have, so keep none until the last has been read.
    """
    with file.text() as text:
        before_json = _BEFORE_JSON.match(text.read(4096))
    if before_json:
        clock = DumpClock(zone, day_first)
        joiner = StepJoiner(file, RowParser(JSON_COLUMNS, clock))
        yield from joiner.runs(
            json_rows(file, json_items(file, "jobs", "job_id", before_json.end()))
        )
    else:
        layout = find_layout(file, columns, delimiter)
        if day_first is None:
            day_first = day_comes_first(_time_cells(file, layout))
        clock = DumpClock(zone, day_first)
        parser = RowParser(layout.names, clock)
        joiner = StepJoiner(file, parser, from_spreadsheet=layout.splitter.quoted)
        yield from joiner.runs(RepairedRows(file, layout, parser))
    if not joiner.rows_read and file.skipped_count("row"):
        raise KpulseError(f"No row of {file.name} is a job as sacct lists it. {file.warnings()[0]}")
    if on_time_without_offset and clock.last_without_offset:
        on_time_without_offset(clock.last_without_offset)


def _time_cells(file: TextFile, layout: DumpLayout) -> Iterator[str]:
    """The cells of the time columns. A line whose cells may have shifted gives an empty one."""
    indexes = [index for index, name in enumerate(layout.names) if name in TIME_COLUMNS]
    if not indexes:
        return
    for _, line in file:
        row = layout.split(line.rstrip("\n"))
        if abs(len(row) - len(layout.names)) < 2:
            yield from (row[index] for index in indexes if index < len(row))
        else:
            yield ""
