"""The grid's carbon intensity at any time."""

from __future__ import annotations

import math
import os
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from kempnerpulse.core.config import CarbonSettings, Settings
from kempnerpulse.core.errors import KpulseError

from .zone import site_zone

if TYPE_CHECKING:  # Only a site with a carbon file pays for loading its reader.
    from kempnerpulse.sources.carbon_file import Period

WORLD_GRAMS_PER_KWH = 473.0
_BY_YEAR = "the site's figure for the year"


class Intensity:
    """Grams of CO₂ per kWh as steps in time: a file's periods, and a fall-back outside them."""

    def __init__(
        self,
        fallback: float,
        fallback_source: str,
        periods: Sequence[Period] = (),
        file: str = "",
        years: Sequence[Period] = (),
    ) -> None:
        self.fallback = fallback
        self._fallback_source = fallback_source
        self._file = file
        self.periods = periods
        # By the time at which a step begins: its g/kWh in the file, or None between its periods.
        in_file: dict[float, float | None] = {end: None for _, end, _ in periods}
        in_file |= {start: grams for start, _, grams in periods}
        self.times = sorted({*in_file, *(edge for year in years for edge in year[:2])})
        self.grams = []
        self._sources: list[str | None] = []  # None is the fall-back.
        of_file = None
        for time in self.times:
            of_file = in_file.get(time, of_file)
            of_year = next((grams for start, end, grams in years if start <= time < end), None)
            known = [(of_file, file), (of_year, _BY_YEAR), (fallback, None)]
            grams, source = next((grams, source) for grams, source in known if grams is not None)
            self.grams.append(grams)
            self._sources.append(source)
        areas = (
            (b - a) * g for a, b, g in zip(self.times, self.times[1:], self.grams, strict=False)
        )
        # From the first step to each, so that a mean over any span is one subtraction.
        self.integrals = list(accumulate(areas, initial=0.0))[: len(self.times)]

    def mean(self, start: float | None, end: float | None) -> float:
        """The mean g/kWh between two Unix times, or the fall-back if either is unknown."""
        if not self.times or start is None or end is None:
            return self.fallback
        if end <= start:
            return self._step(start)[1]
        return (self._integral(end) - self._integral(start)) / (end - start)

    def source(self, start: float | None = -math.inf, end: float | None = math.inf) -> str:
        """Where the figures for a span come from, in words."""
        if not self.times or start is None or end is None:
            return self._fallback_source
        first = bisect_right(self.times, start) - 1
        after_last = bisect_right(self.times, max(start, end - 0.001))
        sources = dict.fromkeys(
            self._sources[at] if at >= 0 else None for at in range(first, after_last)
        )
        named = " and ".join(filter(None, sources))
        if None not in sources:
            return named
        if named:
            fallback = f"{self.fallback:g} g/kWh, {self._fallback_source}"
            return f"{named}; where it has no figure, {fallback}"
        return self._fallback_source + (f"; {self._file} has no figure" if self._file else "")

    def _step(self, time: float) -> tuple[int, float]:
        """The index of the step that holds a time, or of the first, and the g/kWh at that time."""
        at = bisect_right(self.times, time) - 1
        return max(at, 0), self.grams[at] if at >= 0 else self.fallback

    def _integral(self, time: float) -> float:
        at, grams = self._step(time)
        return self.integrals[at] + (time - self.times[at]) * grams


def grid_intensity(settings: Settings) -> Intensity:
    """The site's intensity. The fall-back is its constant, else its country's, else the world's."""
    zone = None
    if settings.carbon.grams_per_kwh_by_year:
        with suppress(KpulseError):  # Whatever prices says so, and New Year moves by hours at most.
            zone = site_zone(settings)
    stamp = 0  # So that a program that runs for long sees the file grow.
    if settings.carbon.file:
        with suppress(OSError):
            stamp = os.stat(settings.carbon.file).st_mtime_ns
    return _intensity(settings.carbon, zone, stamp)


@lru_cache(maxsize=4)
def _intensity(carbon: CarbonSettings, zone: tzinfo | None, _stamp: int) -> Intensity:
    names: tuple[str, ...] = ()
    grams = WORLD_GRAMS_PER_KWH
    source = "world average for 2024, Ember"
    if carbon.country:
        names, year, grams = _country(carbon.country)
        source = f"{names[-1]} in {year}, Ember"
    if carbon.grams_per_kwh is not None:
        grams = carbon.grams_per_kwh
        source = "the site's constant"
    if not carbon.file and not carbon.grams_per_kwh_by_year:
        return Intensity(grams, source)
    from kempnerpulse.sources.carbon_file import Period, read_periods

    def new_year(year: int) -> float:
        return datetime(year, 1, 1, tzinfo=zone).timestamp()

    years = [Period(new_year(y), new_year(y + 1), g) for y, g in carbon.grams_per_kwh_by_year]
    periods, file = read_periods(carbon, names) if carbon.file else ([], "")
    return Intensity(grams, source, periods, file, years)


def _country(wanted: str) -> tuple[tuple[str, ...], str, float]:
    """A country's two codes and its name, the year of its figure, and its g/kWh."""
    lines = Path(__file__).with_name("countries.txt").read_text().splitlines()
    rows = [line.split(" ", 4) for line in lines if not line.startswith("#")]
    by_name = {name.lower(): row for row in rows for name in (row[0], row[1], row[4])}
    by_name["uk"] = by_name["gb"]
    if wanted.lower() not in by_name:
        from difflib import get_close_matches

        nearest = by_name[get_close_matches(wanted.lower(), by_name, 1, 0)[0]]
        raise KpulseError(
            f"carbon.country {wanted!r} is not known; the nearest is {nearest[4]!r} ({nearest[0]})."
        )
    short, code, year, grams, name = by_name[wanted.lower()]
    return (short, code, name), year, float(grams)
