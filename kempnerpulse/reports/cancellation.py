"""Why a job was cancelled, if a policy did it."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from contextlib import suppress
from typing import TypedDict

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

from .job_facts import JobFacts

_SLACK_SECONDS = 120  # Between the clocks of the controller and of the machine that runs policies.


class Cancellation(TypedDict):
    """A policy's cancel of a run."""

    finding: str
    evidence: str
    unix_seconds: float
    warned_unix_seconds: list[float]


def cancellation_of(job: JobFacts, store: Store) -> Cancellation | None:
    """The cancel that ended this run, or None if no policy ended it."""
    start, end = job["start_unix_seconds"], job["end_unix_seconds"]
    if job["state"] != "CANCELLED" or job["uid"] is None or not (start and end and job["raw_id"]):
        return None
    from kempnerpulse.archive.store.policy_log import actions_on_id

    logged = []
    with suppress(OSError, KpulseError):  # The report stands without it.
        logged = actions_on_id(store, job["uid"], job["raw_id"])
    of_run = [
        one
        for one in logged
        if one.action["cluster"] == job["cluster"]
        and start - _SLACK_SECONDS <= one.action["start_unix_seconds"] <= end
        and job["restart_count"] in (None, one.action["restart_count"])
        and one.status != "failed"
    ]
    for cancel in (one.action for one in reversed(of_run) if one.action["step"] == "cancel"):
        if abs(cancel["unix_seconds"] - end) <= _SLACK_SECONDS:
            warnings = (one for one in of_run if one.action["step"] != "cancel" and one.outcome)
            return Cancellation(
                finding=cancel["finding"],
                evidence=cancel["evidence"],
                unix_seconds=cancel["unix_seconds"],
                warned_unix_seconds=[one.action["unix_seconds"] for one in warnings],
            )
    return None
