"""Which runs a command is about. Filter values are always parameters, never SQL."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError

FILTERS = ("account", "user", "partition", "qos", "cluster", "gpu_model", "state", "name")

# The first release named a run that asked for no type of GPU by its product, as scripts still do.
_IS_PRODUCT = "(accounting.gpu_model IS NULL AND list_contains($gpu_model_is, gpu_product)) IS TRUE"
_IS_FOUND = """(starts_with(id, $search) OR raw_id = $search
    OR contains(lower(concat_ws(chr(10), name, account, state)), $search))"""


def parse_moment(text: str, zone: tzinfo | None = None) -> float:
    """A date, a time or an age as people type it, in Unix seconds. None is the local zone."""
    text = text.strip()
    if ago := re.fullmatch(r"(\d{1,4})([hdw])", text):
        return time.time() - int(ago[1]) * {"h": 3600, "d": 86400, "w": 604800}[ago[2]]
    try:
        if day := re.fullmatch(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?))?)?", text):
            moment = datetime(int(day[1]), int(day[2] or 1), int(day[3] or 1))
        else:
            moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise KpulseError(
            f"{text!r} is not a date. Write 2026-03, 2026-03-01, 2026-03-01T12:00, "
            "or an age such as 12h, 30d or 4w."
        ) from None


class Selection(NamedTuple):
    """Which runs to read: those that overlap a period, in Unix seconds, and pass the filters."""

    since: float = -math.inf
    until: float = math.inf
    # The values to keep, by column. The keys go into SQL, so they never come from a user.
    filters: Mapping[str, Sequence[str]] = {}
    undated: bool = False  # Only the runs that have no date.
    search: str = ""  # The start of an id, or a part of a name, an account or a state.

    @property
    def bounded(self) -> bool:
        """True if the period has a start or an end."""
        return math.isfinite(self.since) or math.isfinite(self.until)

    def where(self, period: bool = True) -> tuple[str, dict[str, object]]:
        """The SQL condition and its parameters. Without `period`, only the filters apply.

        A run of no length belongs to the period that it begins in, and an undated one to none.
        """
        conditions = ["counted"]
        parameters: dict[str, object] = {}
        if self.undated:
            conditions.append("begins IS NULL")
        for name, values in self.filters.items():
            if values:
                condition = f"list_contains(${name}_is, coalesce(\"{name}\", 'unknown'))"
                if name == "gpu_model":
                    condition = f"({condition} OR {_IS_PRODUCT})"
                conditions.append(condition)
                parameters[f"{name}_is"] = list(values)
        if self.search:
            conditions.append(_IS_FOUND)
            parameters["search"] = self.search.lower()
        if period and self.bounded:
            conditions.append(
                "begins < $until AND stops >= $since AND (stops > $since OR begins = stops)"
            )
            parameters |= {"since": self.since, "until": self.until}
        return " AND ".join(conditions), parameters


def typed_filters(typed: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Each filter's values, from texts as people type them: with commas, and in any case."""
    filters = {
        name: [one for text in typed.get(name, ()) for one in map(str.strip, text.split(","))]
        for name in FILTERS
    }
    filters["name"] = list(typed.get("name", ()))  # A job's name may hold a comma.
    filters["state"] = [state.upper() for state in filters["state"]]
    filters["gpu_model"] = [model.lower() for model in filters["gpu_model"]]
    return filters
