"""What every log format is read into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import tzinfo
from typing import NamedTuple


class Entity(NamedTuple):
    """A GPU or MIG instance, by as much as the log tells. Unknown text is empty."""

    host: str = ""
    gpu: int | None = None
    uuid: str = ""
    instance: int | None = None
    model: str = ""
    board_share: float | None = None
    simulated: bool = False


class Reading(NamedTuple):
    line: int
    seconds: float  # Unix time, or since any start.
    entity: Entity
    fields: dict[str, float]  # As in a RawRecord.


class Options(NamedTuple):
    say: Callable[[str], None]
    interval_seconds: float | None = None
    columns: Sequence[str] = ()
    zone: tzinfo | None = None
    day_first: bool | None = None

    def interval_or(self, usual_seconds: float, tool: str) -> float:
        if self.interval_seconds is None:
            self.say(
                f"The log has no times. Taking {tool}'s usual {usual_seconds:g} s between "
                "samples; if yours differs, import it with --interval."
            )
        return self.interval_seconds or usual_seconds
