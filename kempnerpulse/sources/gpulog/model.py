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
        """What two descriptions of one GPU tell together; None if they contradict each other."""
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
