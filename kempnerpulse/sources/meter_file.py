"""A file of a facility's electricity meter, as building systems export it."""

from __future__ import annotations

import calendar
import math
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError

from .text.cut import CellKind, looks_cut
from .text.lines import TextFile
from .text.numbers import Ambiguous, NumberParser
from .text.table import Table, TableRow
from .text.times import TimeParser, day_comes_first

_UNIT = re.compile(r"\b([km]?)(wh?)\b")
_DATE = re.compile(r"\b(date|day)\b(?!.?time)")
_MONTH = re.compile(r"\d{4}-\d\d")
_TIME = re.compile(r"date|time|^(day|month|period|from|start|to|end|until)\b|^interval (start|end)")
_END = re.compile(r"\b(to|end|ending|until)\b")
_COUNTER = re.compile(r"reading|counter|cumulative|register|meter")
_INTERVAL = re.compile(r"consum|usage|used|interval")
_WATTS = {"": 1.0, "k": 1e3, "m": 1e6}
_DAY_SECONDS = 86400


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
        are_dates = [bool(_DATE.search(names[at])) for at in times[:2]]
        times = times[:2] if are_dates == [True, False] else times[:1]
        points = _points(table, times, value, zone)
        spans = _spans(points, names[value], bool(_END.search(names[times[-1]])), zone, file.name)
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
    numbers = NumberParser((row.cells[column] for row in rows), table.splitter.delimiter)
    unit = _UNIT.findall(_plain(table.header[column]))[:1]
    figures: dict[float, set[float]] = {}
    for at, row in _timed(table, rows, texts, zone):
        own = figures.setdefault(at, set())
        try:
            if quantity := numbers.parse(row.cells[column]):
                if quantity.number < 0:
                    raise ValueError(f"{row.cells[column]} is negative")
                if _UNIT.findall(_plain(quantity.unit)) not in ([], unit):
                    raise ValueError(f"{row.cells[column]} is not in its column's unit")
                own.add(quantity.number)
                if len(own) > 1:
                    raise ValueError("its time has another figure too, as of a second meter")
        except Ambiguous as cause:
            raise table.file.error(row.line, cause) from None
        except (ValueError, OverflowError) as cause:
            table.file.skipped("row", row.line, cause)
    points = {at: own.pop() if len(own) == 1 else None for at, own in figures.items()}
    if sum(figure is not None for figure in points.values()) < 2:
        problems = " ".join(table.file.warnings())
        raise KpulseError(f"The meter file {table.file.name} has under two figures. {problems}")
    return sorted(points.items())


def _timed(
    table: Table, rows: list[TableRow], texts: list[str], zone: tzinfo | None
) -> Iterator[tuple[float, TableRow]]:
    """Each row with its Unix time. In the hour that comes twice, the rows' order tells which."""
    times = TimeParser(zone, day_comes_first(texts), "write its dates as 2026-03-01")
    read = []
    for row, text in zip(rows, texts, strict=True):
        try:
            read.append((times.readings(f"{text}-01" if _MONTH.fullmatch(text) else text), row))
        except Ambiguous as cause:
            raise table.file.error(row.line, cause) from None
        except (ValueError, OverflowError) as cause:
            table.file.skipped("row", row.line, cause)
    is_newest_first = read and read[0][0] > read[-1][0]
    seen = set()
    for (first, second), row in reversed(read) if is_newest_first else read:
        yield max(first, second) if first in seen else first, row
        seen.add(first)


def _spans(
    points: list[tuple[float, float | None]],
    name: str,
    times_are_ends: bool,
    zone: tzinfo | None,
    file: str,
) -> list[Metered]:
    ((prefix, unit), *_) = _UNIT.findall(name)
    scale = _WATTS[prefix]
    known = [(at, figure) for at, figure in points if figure is not None]
    if unit == "wh" and _is_counter(name, [figure for _, figure in known], file):
        return [
            Metered(since, until, (after - before) * scale * 3600)
            for (since, before), (until, after) in pairwise(_without_dropouts(known))
            if after >= before  # Otherwise the meter was reset or replaced.
        ]
    steps = [later - earlier for (earlier, _), (later, _) in pairwise(points)]
    usual = statistics.median_low(steps)
    spans = []
    own_steps = [math.inf, *steps] if times_are_ends else [*steps, math.inf]
    for (at, figure), step in zip(points, own_steps, strict=True):
        seconds = step
        if step > 1.2 * usual:  # Months vary, and more is a gap.
            seconds = _usual_seconds(at, -usual if times_are_ends else usual, zone)
        since = at - seconds if times_are_ends else at
        if figure is not None:
            joules = figure * scale * (3600 if unit == "wh" else seconds)
            spans.append(Metered(since, since + seconds, joules))
    return spans


def _without_dropouts(readings: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """A counter's readings, but for zeros and for those that are out of line with both neighbours.

    The way back from either would count as energy.
    """
    live = [reading for at, reading in enumerate(readings) if reading[1] or not at]
    strays = {
        at
        for (_, before), (at, figure), (_, after) in zip(live, live[1:], live[2:], strict=False)
        if before <= after and not before <= figure <= after
    }
    return [reading for reading in live if reading[0] not in strays]


def _usual_seconds(at: float, step: float, zone: tzinfo | None) -> float:
    """The length of a usual step from a time, forwards or back. Days and months vary."""
    if abs(step) < _DAY_SECONDS - 3600:
        return abs(step)
    moment = datetime.fromtimestamp(at, zone)
    days = round(step / _DAY_SECONDS)
    if 28 <= abs(days) <= 31:
        crossed = moment if days > 0 else moment.replace(day=1) - timedelta(days=1)
        days = calendar.monthrange(crossed.year, crossed.month)[1] * (1 if days > 0 else -1)
    return abs((moment + timedelta(days=days)).timestamp() - at)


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
