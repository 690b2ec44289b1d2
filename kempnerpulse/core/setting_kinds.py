"""The kinds of value that a setting can have, each with the check of what the file says."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

Weights = tuple[float, float, float, float]  # Of SM, tensor, DRAM and engine in Real Utilization.

WEIGHT_PRESETS: dict[str, Weights] = {
    "ai": (0.35, 0.35, 0.20, 0.10),
    "hpc": (0.45, 0.15, 0.25, 0.15),
    "mem": (0.35, 0.10, 0.40, 0.15),
}


# A check takes a value from the file. It returns the value to use, or raises ValueError with the
# words that complete "... must be".
Check = Callable[[Any], object]


def _at_least(least: float) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        if type(value) not in (int, float) or not least <= value < math.inf:
            raise ValueError(f"a number of at least {least:g}")
        return float(value)

    return check


def _positive(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError("a number above 0")
    return float(value)


def _fraction(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= 1:
        raise ValueError("a fraction from 0 to 1")
    return float(value)


def _names(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise ValueError('a list of names, such as ["gpu", "long"]')
    return tuple(value)


def _patterns(value: object) -> tuple[str, ...]:
    with suppress(re.error, ValueError):
        if all(re.compile(pattern).groups for pattern in _names(value)):
            return _names(value)
    raise ValueError("a list of regular expressions with a group each, such as ['(align)-.*']")


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ValueError("text in quotes")
    return value


def _path(value: object) -> str:
    path = _text(value)
    if not os.path.isabs(path):  # Hooks, timers and users all start in different directories.
        raise ValueError("an absolute path")
    return os.path.normpath(path)


def _url(value: object) -> str:
    url = _text(value)
    if not url.startswith(("http://", "https://")):
        raise ValueError("an address such as http://localhost:9400/metrics")
    return url


def _amounts_by_year(value: Any) -> tuple[tuple[int, float], ...]:
    with suppress(AttributeError, ValueError):
        pairs = sorted((int(year), _at_least(0)(amount)) for year, amount in value.items())
        if all(1971 <= year < 3000 for year, _ in pairs):
            return tuple(pairs)
    raise ValueError("a number for each year, such as { 2025 = 380, 2026 = 340 }")


def parse_weights(value: Any) -> Weights:
    """The weights for a preset's name, or for four numbers, which are scaled to sum to 1."""
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        if isinstance(value, str):
            return WEIGHT_PRESETS[value]
        sm, tensor, dram, engine = map(_at_least(0), value)
        total = sm + tensor + dram + engine
        return sm / total, tensor / total, dram / total, engine / total
    raise ValueError(f"{', '.join(WEIGHT_PRESETS)} or four numbers for SM, tensor, DRAM and engine")


# The kinds of key, each with its check.
Flag = Annotated[bool, _flag]
Text = Annotated[str, _text]
AbsolutePath = Annotated[str, _path]
Url = Annotated[str, _url]
Names = Annotated[tuple[str, ...], _names]
Patterns = Annotated[tuple[str, ...], _patterns]
Fraction = Annotated[float, _fraction]
Amount = Annotated[float, _at_least(0)]
AtLeastATenth = Annotated[float, _at_least(0.1)]
AtLeastOne = Annotated[float, _at_least(1)]
Positive = Annotated[float, _positive]
AmountsByYear = Annotated[tuple[tuple[int, float], ...], _amounts_by_year]
