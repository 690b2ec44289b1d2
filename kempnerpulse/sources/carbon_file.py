"""A file of grid intensity over time, as its publisher ships it."""

from __future__ import annotations

import os
import re
import statistics
import sys
import unicodedata
from collections import defaultdict
from datetime import UTC, datetime
from itertools import pairwise

from kempnerpulse.core.config import CarbonSettings
from kempnerpulse.core.errors import KpulseError

from .text.lines import TextFile, looks_cut
from .text.numbers import Ambiguous, Numbers
from .text.table import Table
from .text.times import Times, day_comes_first, find_zone

Period = tuple[float, float, float]  # Start, end, grams per kWh.

# For each role, patterns of column names, the best first.
_ROLES = {
    "grams": (
        r"(intens|co\W?2).*(lca|life)",
        r"^actual$|actual.*(intens|co\W?2)|(intens|co\W?2).*actual",
        r"intens(?!.*forecast)",
        r"co\W?2|moer|grams|forecast",
    ),
    "time": (
        r"date.?time|time.?stamp|^from|^start|point.time",
        r"^time\b|^hour",
        r"^date|^day",
        r"^year$",
    ),
    "date": (r"^date\b(?!.?time)|^day$",),
    "place": (r"^(zone|region).?(id|code)", r"^code$", r"^(entity|country|zone|region)"),
}
_GRAMS = {"lb": 453.59237, "kg": 1000, "t": 1e6, "ton": 1e6, "g": 1, "gram": 1}
_MOST_GRAMS_PER_KWH = 3000


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).lower().replace("_", " ").replace(" per ", "/")


def _column(header: list[str], role: str) -> int | None:
    names = list(map(_plain, header))
    found = (
        at for pattern in _ROLES[role] for at, name in enumerate(names) if re.search(pattern, name)
    )
    return next(found, None)


def read_periods(carbon: CarbonSettings, country: tuple[str, ...]) -> tuple[list[Period], str]:
    """The periods that have a figure, and the file's name for reports."""
    with TextFile(str(carbon.file)) as file:
        table = Table.find(file, lambda name: any(_column([name], role) == 0 for role in _ROLES))
        at = {role: _column(table.header if table else [], role) for role in _ROLES}
        if not table or at["grams"] is None or at["time"] is None or at["grams"] == at["time"]:
            raise KpulseError(
                f"The carbon file {file.name} needs a column of times and one of intensities, "
                "such as `datetime` and `carbon intensity gCO2/kWh`."
            )
        rows, place = _rows_of_one_place(table, at["place"], country, at["grams"])
        name = _plain(table.header[at["grams"]])
        scale = _grams_per_kwh(table, name)
        if "utc" in _plain(table.header[at["time"]]):
            carbon = carbon._replace(timezone="UTC")
        both = at["date"] not in (None, at["time"])
        columns = [c for c in (at["date"] if both else None, at["time"]) if c is not None]
        points = [
            (line, " ".join(cells[c] for c in columns), cells[at["grams"]])
            for line, cells in rows
            if len(cells) > max(at["grams"], *columns)
        ]
        periods = _periods(table, points, scale, carbon)
        for warning in file.warnings():
            print(f"{file.name}: {warning}", file=sys.stderr)
    kind = ", life-cycle" if re.search("lca|life", name) else ""
    return periods, f"{os.path.basename(file.name)}{place}{kind}"


def _grams_per_kwh(table: Table, name: str) -> float:
    """What the unit in a column's name is worth. Without one, it is g/kWh."""
    mass = re.search(r"\b(lb|kg|ton|gram|t|g)(?:s|nes?)?(?:\b|co)", name)
    energy = re.search(r"([km])wh\b", name)
    if mass and energy:
        return _GRAMS[mass[1]] / (1000 if energy[1] == "m" else 1)
    if "/" in name or energy or (mass and _GRAMS[mass[1]] != 1):
        raise table.file.error(table.header_line, f"the unit of {name!r} is not known; use g/kWh")
    return 1


def _rows_of_one_place(
    table: Table, column: int | None, country: tuple[str, ...], grams: int
) -> tuple[list[tuple[int, list[str]]], str]:
    places: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
    for line, cells, ended in table.rows():
        rows = places[cells[column] if column is not None and column < len(cells) else ""]
        earlier = (above[grams] for _, above in rows[-32:] if grams < len(above))
        if len(cells) <= grams or (
            not ended and len(cells) == grams + 1 and looks_cut(cells[grams], list(earlier))
        ):
            table.file.skipped("row", line, "it is cut off")
        else:
            rows.append((line, cells))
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


def _periods(
    table: Table, points: list[tuple[int, str, str]], scale: float, carbon: CarbonSettings
) -> list[Period]:
    file, day_first = table.file, carbon.day_first
    day_first = day_comes_first(stamp for _, stamp, _ in points) if day_first is None else day_first
    times = Times(find_zone(carbon.timezone), day_first, "set carbon.day_first to true or false")
    numbers = Numbers((cell for _, _, cell in points), table.delimiter)
    grams_at: dict[float, float | None] = {}
    for line, stamp, cell in points:
        try:
            time = _time(stamp, times)
            grams_at.setdefault(time, None)
            if (number := numbers.parse(cell)) is not None:
                if not 0 <= number[0] * scale <= _MOST_GRAMS_PER_KWH:
                    raise ValueError(f"{cell} g/kWh is out of range")
                grams_at[time] = number[0] * scale
        except Ambiguous as cause:
            raise file.error(line, cause) from None
        except (ValueError, OverflowError) as cause:
            file.skipped("row", line, cause)
    if all(grams is None for grams in grams_at.values()):
        raise KpulseError(f"The carbon file {file.name} has no figure. {' '.join(file.warnings())}")
    starts = sorted(grams_at)
    steps = [b - a for a, b in pairwise(starts)] or [3600.0]
    periods = []
    for at, start in enumerate(starts):
        # The usual step nearby, since publishers move from hours to quarters. Months and years
        # vary a little; anything longer is a gap.
        usual = statistics.median_low(steps[max(0, at - 8) : at + 8])
        step = steps[at] if at < len(steps) and steps[at] <= 1.2 * usual else usual
        if (grams := grams_at[start]) is not None:
            periods.append((start, start + step, grams))
    return periods


def _time(stamp: str, times: Times) -> float:
    if month := re.fullmatch(r"(\d{4})(?:-(\d\d))?", stamp):
        return datetime(int(month[1]), int(month[2] or 1), 1, tzinfo=UTC).timestamp()
    if stamp.isdecimal() and len(stamp) in (10, 13):
        return float(stamp[:10])
    return times.parse(stamp)
