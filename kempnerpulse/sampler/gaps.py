"""The times in which a source could not be read, written to the journal and logged."""

from __future__ import annotations

import time

from .journal import Journal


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
