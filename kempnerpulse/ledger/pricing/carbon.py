"""The grid's carbon intensity at any time."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from kempnerpulse.core.config import CarbonSettings
from kempnerpulse.core.errors import KpulseError

if TYPE_CHECKING:  # Only a site with a carbon file pays for loading its reader.
    from kempnerpulse.sources.carbon_file import Period

WORLD_GRAMS_PER_KWH = 473.0


class Intensity:
    """A step function: the file's periods, and the fall-back before, between and after them."""

    def __init__(
        self, fallback: float, fallback_source: str, periods: Sequence[Period] = (), file: str = ""
    ) -> None:
        self.fallback, self._fallback_source, self._file = fallback, fallback_source, file
        steps = {end: (fallback, False) for _, end, _ in periods}
        steps |= {start: (grams, True) for start, _, grams in periods}
        self.times = sorted(steps)
        self.grams = [steps[time][0] for time in self.times]
        self._known = [steps[time][1] for time in self.times]
        areas = (
            (b - a) * g for a, b, g in zip(self.times, self.times[1:], self.grams, strict=False)
        )
        self.integrals = list(accumulate(areas, initial=0.0))[: len(self.times)]

    def mean(self, start: float | None, end: float | None) -> float:
        if not self.times or start is None or end is None:
            return self.fallback
        if end <= start:
            return self._step(start)[1]
        return (self._integral(end) - self._integral(start)) / (end - start)

    def source(self, start: float | None = -math.inf, end: float | None = math.inf) -> str:
        """Where the figures for a span come from."""
        if not self.times or start is None or end is None:
            return self._fallback_source
        first, last = (
            bisect_right(self.times, start) - 1,
            bisect_right(self.times, max(start, end - 0.001)),
        )
        known = {at >= 0 and self._known[at] for at in range(first, last)}
        if known == {True}:
            return self._file
        where = f"{self.fallback:g} g/kWh, {self._fallback_source}"
        return (
            f"{self._file}; where it has no figure, {where}"
            if True in known
            else f"{self._fallback_source}; {self._file} has no figure"
        )

    def _step(self, time: float) -> tuple[int, float]:
        at = bisect_right(self.times, time) - 1
        return max(at, 0), self.grams[at] if at >= 0 else self.fallback

    def _integral(self, time: float) -> float:
        at, grams = self._step(time)
        return self.integrals[at] + (time - self.times[at]) * grams


@cache
def grid_intensity(carbon: CarbonSettings) -> Intensity:
    names: tuple[str, ...] = ()
    grams, source = WORLD_GRAMS_PER_KWH, "world average for 2024, Ember"
    if carbon.country:
        names, year, grams = _country(carbon.country)
        source = f"{names[-1]} in {year}, Ember"
    if carbon.grams_per_kwh is not None:
        grams, source = carbon.grams_per_kwh, "the site's constant"
    if not carbon.file:
        return Intensity(grams, source)
    from kempnerpulse.sources.carbon_file import read_periods

    return Intensity(grams, source, *read_periods(carbon, names))


def _country(wanted: str) -> tuple[tuple[str, ...], str, float]:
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
