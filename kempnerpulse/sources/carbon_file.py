"""A file of grid intensity over time, as its publisher ships it."""

from __future__ import annotations

import os
import re
import statistics
import sys
import unicodedata
from collections import defaultdict
from itertools import islice, pairwise
from typing import NamedTuple

from kempnerpulse.core.config import CarbonSettings
from kempnerpulse.core.errors import KpulseError

from .text.cut import CellKind, looks_cut
from .text.lines import TextFile
from .text.numbers import Ambiguous, NumberParser
from .text.table import Table, TableRow
from .text.times import TimeParser, day_comes_first, find_zone, year_or_month_start

# For each role that a column can have, patterns of its name, the best first.
_ROLES = {
    "intensity": (
        r"(intens|co\W?2).*(lca|life)",
        r"^actual$|actual.*(intens|co\W?2)|(intens|co\W?2).*actual",
        r"intens(?!.*forecast)",
        r"co\W?2|moer|grams|forecast",
    ),
    "time": (
        r"^(?!.*\b(end|to|until)\b).*(date.?time|time.?stamp|point.time)|^from|^start",
        r"date.?time|time.?stamp|point.time",
        r"^time\b|^hour",
        r"^date|^day",
        r"^year$",
    ),
    "date": (r"^date\b(?!.?time)|^day$",),
    "place": (r"^(zone|region).?(id|code)", r"^code$", r"^(entity|country|zone|region)"),
}
# A column with such a name is never taken for the intensity just because no other is there.
_OTHER_QUANTITIES = (
    r"price|cost(?!a)|tariff|eur(?!op)|usd|gbp|[€$£%]|demand|load|power|generat|consum|temp|share|"
    r"percent|renew|\b[kmg]?wh?\b|^(value|count)$"
)
_NUMBERS_ROWS = r"^(|index|row|period)$|\bid$|code$|hour|heure|stunde"
_CLOCK = r"(?i)\d\d?:\d\d(:\d\d)?( ?[ap]m)?"
_HOUR = r"(hours?|hr|heures?|stunde|hora)\b"
_END_OF_PERIOD = re.compile(r"(?<=[ T]\d\d:\d\d)-\d\d:\d\d$")
_EARLY_ROWS = 200
_MOST_CLASHING_FRACTION = 0.1
_GRAMS_PER_UNIT = {"lb": 453.59237, "kg": 1000, "t": 1e6, "ton": 1e6, "g": 1, "gram": 1}
_MOST_GRAMS_PER_KWH = 3000
_MOST_KG_PER_KWH = 1.5  # Above that of any grid.


class Period(NamedTuple):
    """A stretch of time for which the file has a figure."""

    start_unix_seconds: float
    end_unix_seconds: float
    grams_per_kwh: float


class _Point(NamedTuple):
    """The time and the intensity of one row, as they are written."""

    line: int
    time: str
    intensity: str


def read_periods(carbon: CarbonSettings, country: tuple[str, ...]) -> tuple[list[Period], str]:
    """The periods that have a figure, and the file's name for reports.

    `country` holds the codes and, last, the name of the place to take from a file of several.
    """
    with TextFile(str(carbon.file), carbon.encoding, "carbon.encoding") as file:
        table = Table.find(file, _has_a_role)
        header = table.header if table else []
        time_column = _find_column(header, "time")
        intensity_column = _intensity_column(table, carbon.column) if table else None
        if (
            not table
            or intensity_column is None
            or time_column is None
            or time_column == intensity_column
        ):
            raise KpulseError(
                f"The carbon file {file.name} needs a column of times and one of intensities, "
                "such as `datetime` and `carbon intensity gCO2/kWh`."
            )
        rows, place = _rows_of_one_place(table, country, intensity_column)
        intensity_name = _normalised(header[intensity_column])
        scale = _grams_per_kwh_of_unit(table, intensity_name)
        scale = scale or _scale_in_rows(table, rows, intensity_column)
        time_columns = _time_columns(table, time_column)
        if any("utc" in _normalised(header[column]) for column in time_columns):
            carbon = carbon._replace(timezone="UTC")
        points = _without_ends(_points(table, rows, time_columns, intensity_column))
        periods = _periods(_intensities(table, points, scale, carbon))
        for warning in file.encoding_warnings():
            print(warning, file=sys.stderr)
        for warning in file.warnings():
            print(f"{file.name}: {warning}", file=sys.stderr)
    kind = ", life-cycle" if re.search("lca|life", intensity_name) else ""
    return periods, f"{os.path.basename(file.name)}{place}{kind}"


def _normalised(name: str) -> str:
    """A column's name as the patterns expect it: "gCO₂_per_kWh" is "gco2/kwh"."""
    return unicodedata.normalize("NFKC", name).lower().replace("_", " ").replace(" per ", "/")


def _find_column(header: list[str], role: str) -> int | None:
    """The position of the column that best fits a role, if any fits."""
    names = list(map(_normalised, header))
    for pattern in _ROLES[role]:
        for position, name in enumerate(names):
            if re.search(pattern, name):
                return position
    return None


def _intensity_column(table: Table, chosen: str | None) -> int | None:
    """The column that the site chose, or whose name says so, or else the only one of numbers."""
    names = list(map(_normalised, table.header))
    if chosen:
        if _normalised(chosen) not in names:
            cause = f"carbon.column is {chosen!r}, but the columns are {', '.join(table.header)}"
            raise table.file.error(table.header_line, cause)
        return names.index(_normalised(chosen))
    numeric = _columns_like(table, r"[\d.,]+([eE][-+]?\d+)?")
    for pattern in _ROLES["intensity"]:
        if fitting := [at for at, name in enumerate(names) if re.search(pattern, name)]:
            if rival := next((table.header[at] for at in fitting[1:] if at in numeric), None):
                said = f"Taking {table.header[fitting[0]]}, and not {rival}; set carbon.column."
                print(f"{table.file.name}: {said}", file=sys.stderr)
            return fitting[0]
    others = [
        at
        for at in numeric
        if _find_column([names[at]], "time") is None and not re.search(_NUMBERS_ROWS, names[at])
    ]
    if len(others) > 1:
        listed = ", ".join(table.header[at] for at in others[:6])
        cause = f"any of {listed} may be the intensity; name one with carbon.column"
        raise table.file.error(table.header_line, cause)
    return next((at for at in others if not re.search(_OTHER_QUANTITIES, names[at])), None)


def _columns_like(table: Table, pattern: str) -> list[int]:
    """The columns in which most of the early cells have this pattern."""
    early = [row.cells for row in islice(table.rows(), _EARLY_ROWS)]
    return [
        at
        for at in range(len(table.header))
        if 2 * sum(bool(re.fullmatch(pattern, "".join(row[at : at + 1]))) for row in early)
        > len(early)
    ]


def _has_a_role(name: str) -> bool:
    return any(_find_column([name], role) is not None for role in _ROLES)


def _grams_per_kwh_of_unit(table: Table, name: str) -> float | None:
    """What the unit in a column's name, or in a cell, is worth in g/kWh. None if it has none."""
    mass = re.search(r"\b(lb|kg|ton|gram|t|g)(?:s|nes?)?(?:\b|co)", name)
    energy = re.search(r"([km])wh\b", name)
    if mass and energy:
        return _GRAMS_PER_UNIT[mass[1]] / (1000 if energy[1] == "m" else 1)
    if "/" in name or energy or (mass and _GRAMS_PER_UNIT[mass[1]] != 1):
        raise table.file.error(table.header_line, f"the unit of {name!r} is not known; use g/kWh")
    return None


def _scale_in_rows(table: Table, rows: list[TableRow], intensity_column: int) -> float | None:
    """What the unit is worth that stands in a column of units, under the name or after a figure."""
    columns = [at for at, name in enumerate(table.header) if re.fullmatch(r"(?i)units?", name)]
    texts = {
        _normalised(cell).lstrip("0123456789.,+- ")
        for row in rows
        for at in (intensity_column, *columns)
        if "wh" in (cell := "".join(row.cells[at : at + 1])).lower()
    }
    scales = {_grams_per_kwh_of_unit(table, text) for text in texts}
    if len(scales) > 1:
        raise table.file.error(table.header_line, "its figures have several units; keep one")
    return scales.pop() if scales else None


def _rows_of_one_place(
    table: Table, country: tuple[str, ...], intensity_column: int
) -> tuple[list[TableRow], str]:
    """The rows to use, and what to add to the file's name if they were chosen among several."""
    place_column = _find_column(table.header, "place")
    places: dict[str, list[TableRow]] = defaultdict(list)
    for row in table.rows():
        if place_column is not None and place_column < len(row.cells):
            rows = places[row.cells[place_column]]
        else:
            rows = places[""]
        if _is_cut(row, rows, intensity_column):
            table.file.skipped("row", row.line, "it is cut off")
        else:
            rows.append(row)
    named = {place: rows for place, rows in places.items() if place and len(rows) > 1}
    if len(named) <= 1:
        return sorted(row for rows in places.values() for row in rows), ""
    for name in country or ("OWID_WRL", "World"):
        if name in named:
            return named[name], f", {country[-1] if country else 'world'}"
    raise KpulseError(
        f"The carbon file {table.file.name} has {len(named)} places, such as {next(iter(named))}. "
        "Keep one, or set carbon.country to one of them."
    )


def _is_cut(row: TableRow, earlier: list[TableRow], column: int) -> bool:
    """True if the row ends before `column`, or the file seems to have been cut off in it."""
    if len(row.cells) <= column:
        return True
    if row.has_newline or len(row.cells) > column + 1:
        return False
    above = [each.cells[column] for each in earlier[-32:]]
    return looks_cut(row.cells[column], above, CellKind.READING)


def _time_columns(table: Table, time_column: int) -> list[int]:
    """The one column of times, or that of the dates and that of the times of day."""
    columns = [time_column]
    date_column = _find_column(table.header, "date")
    if date_column == time_column:  # The time of day may stand under any name.
        hours = [at for at, name in enumerate(table.header) if re.match(_HOUR, _normalised(name))]
        if time_column not in _columns_like(table, r".*\d:\d.*"):
            columns += (_columns_like(table, _CLOCK) or hours)[:1]
    elif date_column is not None:
        columns.insert(0, date_column)
    return columns


def _points(
    table: Table, rows: list[TableRow], columns: list[int], intensity_column: int
) -> list[_Point]:
    """The rows' times, joined from these columns, and their intensities."""
    whole = [row for row in rows if len(row.cells) > max(columns)]
    if columns[1:] and columns[1] in _columns_like(table, r"\d\d?"):
        whole = _with_hours_as_clock(table, whole, columns[1])
    return [
        _Point(line, " ".join(cells[column] for column in columns), cells[intensity_column])
        for line, cells, _ in whole
    ]


def _without_ends(points: list[_Point]) -> list[_Point]:
    """The points with a period such as 06:00-07:00 cut to its start.

    Its end looks like an offset from UTC, but one place has at most two of those.
    """
    ends = {found[0] for point in points if (found := _END_OF_PERIOD.search(point.time))}
    if len(ends) <= 2:
        return points
    return [point._replace(time=_END_OF_PERIOD.sub("", point.time)) for point in points]


def _with_hours_as_clock(table: Table, rows: list[TableRow], column: int) -> list[TableRow]:
    """The rows with an hour such as 7 written as 07:00."""
    for line, cells, _ in rows:
        if cells[column].isdecimal():
            if int(cells[column]) > 23:
                cause = f"{table.header[column]} runs past 23; give each hour's start, from 0 to 23"
                raise table.file.error(line, cause)
            cells[column] = f"{int(cells[column]):02d}:00"
    return rows


def _intensities(
    table: Table, points: list[_Point], stated_scale: float | None, carbon: CarbonSettings
) -> dict[float, float | None]:
    """The g/kWh from each Unix time on. It is None where the file has the time but no figure."""
    file = table.file
    scale = stated_scale or 1
    day_first = carbon.day_first
    if day_first is None:
        day_first = day_comes_first(point.time for point in points)
    advice = "set carbon.day_first to true or false"
    times = TimeParser(find_zone(carbon.timezone), day_first, advice)
    numbers = NumberParser((point.intensity for point in points), table.splitter.delimiter)
    intensities: dict[float, float | None] = {}
    clashes: dict[float, int] = {}  # By the time, the line of a row that gives it another figure.
    for point in points:
        try:
            start = year_or_month_start(point.time)
            if start is None:
                start = times.next_in_series(point.time)
            intensities.setdefault(start, None)
            if quantity := numbers.parse(point.intensity):
                if not 0 <= quantity.number * scale <= _MOST_GRAMS_PER_KWH:
                    raise ValueError(f"{point.intensity} g/kWh is out of range")
                if intensities[start] not in (None, quantity.number * scale):
                    clashes[start] = point.line
                intensities[start] = quantity.number * scale
        except Ambiguous as cause:
            raise file.error(point.line, cause) from None
        except (ValueError, OverflowError) as cause:
            file.skipped("row", point.line, cause)
    _drop_clashes(file, intensities, clashes)
    figures = [figure for figure in intensities.values() if figure is not None]
    if not figures:
        raise KpulseError(f"The carbon file {file.name} has no figure. {' '.join(file.warnings())}")
    if not stated_scale and 0 < max(figures) < _MOST_KG_PER_KWH:
        doubt = "figures this small may be kg/kWh or g/kWh; add the unit to their column's name"
        raise file.error(table.header_line, doubt)
    return intensities


def _drop_clashes(
    file: TextFile, intensities: dict[float, float | None], clashes: dict[float, int]
) -> None:
    """Take the figure from each time that has several. If many have, the file was misread."""
    cause = "an earlier row has the same time and another figure"
    if len(clashes) > _MOST_CLASHING_FRACTION * len(intensities):
        advice = "keep one region, and give each row its time of day"
        raise file.error(min(clashes.values()), f"{cause}; {advice}")
    for start, line in clashes.items():
        intensities[start] = None
        file.skipped("row", line, cause)


def _periods(intensities: dict[float, float | None]) -> list[Period]:
    """The period of each figure: until the next time in the file, unless that leaves a gap."""
    starts = sorted(intensities)
    steps_seconds = [later - earlier for earlier, later in pairwise(starts)] or [3600.0]
    periods = []
    for index, start in enumerate(starts):
        # The usual step is taken from nearby, since publishers move from hours to quarters.
        # Months and years vary a little in length, and anything longer is a gap.
        step_seconds = statistics.median_low(steps_seconds[max(0, index - 8) : index + 8])
        if index < len(steps_seconds) and steps_seconds[index] <= 1.2 * step_seconds:
            step_seconds = steps_seconds[index]
        if (grams_per_kwh := intensities[start]) is not None:
            periods.append(Period(start, start + step_seconds, grams_per_kwh))
    return periods
