"""The times in which a source could not be read, written to the journal and logged."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Reports need only the names below.
    from .journal import Journal

# The sources of two gaps that concern every collector.
SAMPLER = "sampler"  # An outage: the time from one sampler's death until the next one's start.
STOPPED = "further"  # The moment from which the run was given up.

RESPAWNED = "the sampler died and was started again"
RESPAWNED_EARLY = f"{RESPAWNED}, before its first readings"  # No counter bridges this one.
DIED = "the sampler died before the job ended"
UNKNOWN_PHASE = "(unknown)"  # From an outage until the job next names its phase.


def note_stop(journal: Journal, cause: str) -> None:
    """Write that the rest of the run is not sampled, and why."""
    now = time.monotonic()
    journal.event({"kind": "gap", "source": STOPPED, "cause": cause, "start": now, "end": now})


class Gaps:
    """Follows one source. A gap runs from its last success until its next."""

    def __init__(self, journal: Journal, source: str) -> None:
        self._journal, self._source = journal, source
        self._cause: str | None = None
        self._logged = False
        self.last_good = time.monotonic()

    def failed(self, cause: object) -> None:
        if not self._logged:  # Once: a flapping source must not fill the log.
            self._journal.log(f"{self._source} is not being recorded: {cause}")
        self._cause = self._cause or str(cause)
        self._logged = True

    def succeeded(self) -> None:
        if self._cause is not None:
            self.close()
        self.last_good = time.monotonic()

    def close(self) -> None:
        """Write the open gap, if there is one."""
        cause, self._cause = self._cause, None
        if cause is not None:
            self._journal.event(
                {
                    "kind": "gap",
                    "source": self._source,
                    "cause": cause,
                    "start": self.last_good,
                    "end": time.monotonic(),
                }
            )
