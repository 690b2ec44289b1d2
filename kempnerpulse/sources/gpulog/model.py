"""What every log format is read into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import tzinfo
from typing import NamedTuple

LATEST_SECONDS = 1e10  # The year 2286.


class Entity(NamedTuple):
    """A GPU or MIG instance, by as much as the log tells. Unknown text is empty."""

    host: str = ""
    gpu: int | None = None
    uuid: str = ""
    instance: int | None = None
    model: str = ""
    board_share: float | None = None
    simulated: bool = False

    def joined(self, other: Entity) -> Entity | None:
        """Two descriptions of one GPU as one, or None if they contradict each other."""
        pairs = (
            (self.uuid.lower(), other.uuid.lower()),
            (self.model.lower(), other.model.lower()),
            (self.board_share, other.board_share),
        )
        if any(ours and theirs and ours != theirs for ours, theirs in pairs):
            return None
        return self._replace(
            uuid=self.uuid or other.uuid,
            model=self.model or other.model,
            board_share=self.board_share or other.board_share,
            simulated=self.simulated or other.simulated,
        )


class Reading(NamedTuple):
    """What a log says of one GPU at one time."""

    line: int
    seconds: float  # Unix time, or since any start.
    entity: Entity
    fields: dict[str, float]  # With the names and the units of a RawRecord.


class LogOptions(NamedTuple):
    """What the user says about a log, and how to answer them."""

    say: Callable[[str], None]  # Shows a warning.
    interval_seconds: float | None = None
    columns: Sequence[str] = ()
    zone: tzinfo | None = None
    day_first: bool | None = None
    encoding: str | None = None

    def interval_or(self, usual_seconds: float, tool: str) -> float:
        """The seconds between samples that the user gave, or else the tool's, with a warning."""
        if self.interval_seconds is None:
            self.say(
                f"The log has no times. Taking {tool}'s usual {usual_seconds:g} s between "
                "samples; if yours differs, import it with --interval."
            )
        return self.interval_seconds or usual_seconds
