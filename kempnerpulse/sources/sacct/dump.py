"""Runs from a file that `sacct` wrote, or that a spreadsheet saved again."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import tzinfo

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.times import day_comes_first

from .clock import Clock
from .columns import SACCT_COLUMNS, TIME_COLUMNS, Parsers
from .jsonrows import JSON_COLUMNS, json_rows
from .jsonstream import JsonStream
from .layout import Layout, find_layout
from .model import AccountedRun
from .rows import Rows
from .steps import StepJoiner

__all__ = ["SACCT_COLUMNS", "read_dump"]

_YEAR_LAST = re.compile(r"(?<![\d./-])\d\d?([-/.])\d\d?\1\d\d")


def read_dump(
    file: TextFile,
    *,
    columns: Sequence[str] = (),
    zone: tzinfo | None = None,
    delimiter: str | None = None,
    day_first: bool | None = None,
) -> Iterator[AccountedRun]:
    """What is left out is counted in `file`. KpulseError can come after some runs have."""
    stream = JsonStream(file)
    if stream.is_json:
        folder = StepJoiner(file, Parsers(JSON_COLUMNS, Clock(zone, day_first)))
        yield from folder.runs(json_rows(file, stream.jobs()))
    else:
        layout = find_layout(file, columns, delimiter)
        if day_first is None:
            day_first = _day_first(file, layout)
        parsers = Parsers(layout.names, Clock(zone, day_first))
        folder = StepJoiner(file, parsers, resaved=layout.quoted)
        yield from folder.runs(Rows(file, layout, parsers))
    if not folder.rows_read and file.skipped_count("row"):
        raise KpulseError(f"No row of {file.name} is a job as sacct lists it. {file.warnings()[0]}")


def _day_first(file: TextFile, layout: Layout) -> bool | None:
    """The order of 01/02/2026, from any date in the file that shows it."""
    if not any(_YEAR_LAST.search(line) for _, line in file.head()):
        return None
    indexes = [index for index, name in enumerate(layout.names) if name in TIME_COLUMNS]
    rows = (layout.split(line.rstrip("\n")) for _, line in file)
    whole = (row for row in rows if abs(len(row) - len(layout.names)) < 2)
    return day_comes_first(row[index] for row in whole for index in indexes if index < len(row))
