"""A file of a facility's electricity meter, as building systems export it."""

from __future__ import annotations

import re
import statistics
import unicodedata
from collections.abc import Callable
from datetime import tzinfo
from itertools import pairwise
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError

from .text.cut import CellKind, looks_cut
from .text.lines import TextFile
from .text.numbers import Ambiguous, NumberParser
from .text.table import Table, TableRow
from .text.times import TimeParser, day_comes_first

_UNIT = re.compile(r"\b([km]?)(wh?)\b")
_DATE = re.compile(r"^(date|day)\b(?!.?time)")
_TIME = re.compile(r"date|time|^(day|month|period|from|start|to|end|until)\b|^interval (start|end)")
_END = re.compile(r"\b(to|end|ending|until)\b")
_COUNTER = re.compile(r"reading|counter|cumulative|register|meter")
_INTERVAL = re.compile(r"consum|usage|used|interval")
_WATTS = {"": 1.0, "k": 1e3, "m": 1e6}


class Metered(NamedTuple):
    """What the meter counted between two Unix times."""

    since: float
    until: float
    joules: float


def read_meter(path: str, zone: tzinfo | None, warn: Callable[[str], None]) -> list[Metered]:
    """The spans that the file covers, in order. Times without an offset are in `zone`.

    A column of power or of consumption is for the step after each time, or before it if the times
    are called ends. A counter's readings give the energy between them.
    """
    with TextFile(path) as file:
        table = Table.find(
            file, lambda name: _TIME.search(_plain(name)) or _UNIT.search(_plain(name))
        )
        names = [_plain(name) for name in table.header] if table else []
        values = [at for at, name in enumerate(names) if _UNIT.search(name)]
        times = [at for at, name in enumerate(names) if _TIME.search(name) and at not in values]
        if not table or len(values) != 1 or not times:
            raise KpulseError(
                f"The meter file {file.name} needs a column of times and one of figures with its "
                "unit, such as `time` and `reading kWh`, `consumption kWh` or `power kW`."
            )
        (value,) = values
        times = times[:2] if _DATE.search(names[times[0]]) else times[:1]
        points = _points(table, times, value, zone)
        spans = _spans(points, names[value], bool(_END.search(names[times[-1]])), file.name)
        for warning in (*file.encoding_warnings(), *file.warnings()):
            warn(f"{file.name}: {warning}")
    return spans


def _plain(name: str) -> str:
    words = unicodedata.normalize("NFKC", name).lower().replace("_", " ")
    # A unit can come apart, as in "K Wh" or "kW·h".
    return re.sub(r"\b([km]) (?=wh?\b)", r"\1", re.sub(r"w[ ·.-]h\b", "wh", words))


def _points(
    table: Table, time_columns: list[int], column: int, zone: tzinfo | None
) -> list[tuple[float, float | None]]:
    """Each Unix time with its figure, which is None where the file has none."""
    rows: list[TableRow] = []
    for row in table.rows():
        is_last_cell = not row.has_newline and len(row.cells) == column + 1
        above = [one.cells[column] for one in rows[-32:]]
        if len(row.cells) <= max(column, *time_columns) or (
            is_last_cell and looks_cut(row.cells[column], above, CellKind.READING)
        ):
            table.file.skipped("row", row.line, "it is cut off")
        else:
            rows.append(row)
    texts = [" ".join(row.cells[at] for at in time_columns) for row in rows]
    times = TimeParser(zone, day_comes_first(texts), "write its dates as 2026-03-01")
    numbers = NumberParser((row.cells[column] for row in rows), table.splitter.delimiter)
    points: dict[float, float | None] = {}
    for row, text in zip(rows, texts, strict=True):
        try:
            points.setdefault(at := times.next_in_series(text), None)
            if quantity := numbers.parse(row.cells[column]):
                if quantity.number < 0:
                    raise ValueError(f"{row.cells[column]} is negative")
                points[at] = quantity.number
        except Ambiguous as cause:
            raise table.file.error(row.line, cause) from None
        except (ValueError, OverflowError) as cause:
            table.file.skipped("row", row.line, cause)
    if sum(figure is not None for figure in points.values()) < 2:
        problems = " ".join(table.file.warnings())
        raise KpulseError(f"The meter file {table.file.name} has under two figures. {problems}")
    return sorted(points.items())


def _spans(
    points: list[tuple[float, float | None]], name: str, times_are_ends: bool, file: str
) -> list[Metered]:
    ((prefix, unit), *_) = _UNIT.findall(name)
    scale = _WATTS[prefix]
    known = [(at, figure) for at, figure in points if figure is not None]
    if unit == "wh" and _is_counter(name, [figure for _, figure in known], file):
        return [
            Metered(since, until, (after - before) * scale * 3600)
            for (since, before), (until, after) in pairwise(known)
            if after >= before  # Otherwise the meter was reset or replaced.
        ]
    steps = [later - earlier for (earlier, _), (later, _) in pairwise(points)]
    usual = statistics.median_low(steps)
    spans = []
    own_steps = [usual, *steps] if times_are_ends else [*steps, usual]
    for (at, figure), step in zip(points, own_steps, strict=True):
        seconds = step if step <= 1.2 * usual else usual  # Months vary, and more is a gap.
        since = at - seconds if times_are_ends else at
        if figure is not None:
            joules = figure * scale * (3600 if unit == "wh" else seconds)
            spans.append(Metered(since, since + seconds, joules))
    return spans


def _is_counter(name: str, figures: list[float], file: str) -> bool:
    """Whether a column of energy counts up, and does not give each interval's own."""
    falls = sum(after < before for before, after in pairwise(figures))
    often_falls = falls > 1 + len(figures) // 100
    if _INTERVAL.search(name) and "cumulative" not in name:
        return False
    if bool(_COUNTER.search(name)) == often_falls:
        raise KpulseError(
            f"The column {name!r} of {file} may be a counter or each interval's energy. Call it "
            "`reading kWh` if it counts up, and otherwise `consumption kWh`."
        )
    return not often_falls
