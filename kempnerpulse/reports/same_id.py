"""Telling apart the jobs that share an id, since clusters number alike and Slurm reuses ids."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from kempnerpulse.core.job import Job, whole_id

from .job_facts import JobFacts

Run = TypeVar("Run")
Facts = Job | JobFacts

_STATES_THAT_RUN_AGAIN = ("REQUEUED", "PREEMPTED", "NODE_FAIL", "RESIZING")
# Both are also in ledger/resolve.sql, which counts jobs.
_SHORT_PAUSE_SECONDS = 86400
LONGEST_PAUSE_SECONDS = 90 * 86400  # After a longer one, the id has been reused.


def is_slurm_job(run: Facts) -> bool:
    """True unless the run is from `kpulse run` or an imported log, whose id a user may choose."""
    return run["source"] in ("hooks", "accounting")


def begins_unix_seconds(run: Facts) -> float:
    """When a run started or else was submitted, and 0 if neither is known."""
    return run["start_unix_seconds"] or run["submit_unix_seconds"] or 0


def split_into_jobs(runs: Sequence[Run], facts_of: Callable[[Run], Facts]) -> list[list[Run]]:
    """The runs of each job, in the order given.

    A job has its requeues, its tasks or components, and what `kpulse run` recorded inside it.
    """
    facts = [facts_of(run) for run in runs]
    jobs = [sorted(job) for alike in _alike(facts) for job in _split_in_time(alike, facts)]
    return [[runs[place] for place in job] for job in sorted(jobs)]


def _alike(facts: Sequence[Facts]) -> Iterator[list[int]]:
    """The places of the runs that have the same id, submitter and cluster."""
    by_id: defaultdict[object, defaultdict[str | None, list[int]]]
    by_id = defaultdict(lambda: defaultdict(list))
    for place, (run, user) in enumerate(zip(facts, _submitters(facts), strict=True)):
        key = whole_id(run["id"]), user, run["source"] == "import"
        by_id[key][run["cluster"]].append(place)
    for by_cluster in by_id.values():
        if None in by_cluster and len(by_cluster) == 2:  # A dump need not name its cluster.
            yield [place for places in by_cluster.values() for place in places]
        else:
            yield from by_cluster.values()


def _submitters(facts: Sequence[Facts]) -> list[str | None]:
    """Each run's user, with one name for all users who share a submission of an id on a cluster.

    Accounting can give a single task to another user. Its requeues follow it.
    """
    if len({run["user"] for run in facts}) == 1:
        return [run["user"] for run in facts]
    first_user: dict[tuple[str, str | None, float], str | None] = {}
    renamed: dict[tuple[str, str | None, str | None], str | None] = {}
    for run in facts:
        if is_slurm_job(run) and (submitted := run["submit_unix_seconds"]):
            job = whole_id(run["id"]), run["cluster"]
            user = renamed.get((*job, run["user"]), run["user"])
            renamed[*job, run["user"]] = first_user.setdefault((*job, submitted), user)
    return [
        renamed.get((whole_id(run["id"]), run["cluster"], run["user"]), run["user"])
        for run in facts
    ]


def _split_in_time(places: list[int], facts: Sequence[Facts]) -> Iterator[list[int]]:
    """The places of each job's runs, among runs that differ only in when they ran."""
    job = _JobSoFar()
    for place in sorted(places, key=lambda place: begins_unix_seconds(facts[place])):
        if job.places and not job.goes_on_with(facts[place]):
            yield job.places
            job = _JobSoFar()
        job.add(place, facts[place])
    yield job.places


class _JobSoFar:
    """The runs of one job up to some time."""

    def __init__(self) -> None:
        self.places: list[int] = []
        self._last_by_member: dict[str, Facts] = {}
        self._separators: set[str] = set()
        self._end_unix_seconds = 0.0

    def add(self, place: int, run: Facts) -> None:
        self.places.append(place)
        end_unix_seconds = run["end_unix_seconds"] or begins_unix_seconds(run)
        self._end_unix_seconds = max(self._end_unix_seconds, end_unix_seconds)
        if is_slurm_job(run):
            self._last_by_member[run["id"]] = run
            self._separators.add(_separator(run))

    def goes_on_with(self, run: Facts) -> bool:
        """True if this later run is the same job's."""
        # Waiting in the queue is no pause: an array's tasks were all submitted at once, and a
        # requeued run when the one before it ended.
        queued_unix_seconds = run["submit_unix_seconds"] or begins_unix_seconds(run)
        pause_seconds = queued_unix_seconds - self._end_unix_seconds
        if not self._end_unix_seconds:  # A dump without dates.
            pause_seconds = 0
        soon = pause_seconds < _SHORT_PAUSE_SECONDS
        if not is_slurm_job(run):
            return soon or not self._last_by_member
        if pause_seconds >= LONGEST_PAUSE_SECONDS:
            return False
        before = self._last_by_member.get(run["id"])
        if before is None:
            # A task that ended while the controller was down has only its raw id.
            return soon or _separator(run) in self._separators
        if before["state"] in _STATES_THAT_RUN_AGAIN or (soon and run["state"] == "RESIZING"):
            return True
        if run["restart_count"] is None or before["restart_count"] is None:
            # Accounting does not count restarts, and a job that has ended can be requeued by hand.
            return soon and begins_unix_seconds(run) > begins_unix_seconds(before)
        return run["restart_count"] > before["restart_count"]


def _separator(run: Facts) -> str:
    """What follows the number in an id: `_` for a task, `+` for a component, or nothing."""
    return run["id"].removeprefix(whole_id(run["id"]))[:1]
