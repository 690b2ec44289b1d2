"""Which job a user means by an id that several jobs have."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.job import NO_CLUSTER

from .clusters import are_several, local_cluster
from .model import Report
from .same_id import Facts, begins_unix_seconds, is_slurm_job, split_into_jobs

_MOST_NAMED = 5


class Choice(NamedTuple):
    """The runs that were chosen, and the jobs under the same id that were passed over."""

    runs: list[Report]
    others: list[list[Report]]

    def note(self, typed: str) -> str | None:
        """The sentences that name the other jobs and say how to get them, or None without any."""
        if not self.others:
            return None
        named = [described(job[0]["job"]) for job in self.others[:_MOST_NAMED]]
        if more := len(self.others[_MOST_NAMED:]):
            named.append(f"{more:,} more")
        chosen_cluster = self.runs[0]["job"]["cluster"]
        clusters = (job[0]["job"]["cluster"] for job in self.others)
        if elsewhere := next((name for name in clusters if name and name != chosen_cluster), None):
            remedy = f"Choose with --cluster, as in --cluster {elsewhere}."
        else:
            remedy = "Choose one by the path of its job file, which `report --format json` gives."
        return (
            f"This is job {typed} {described(self.runs[0]['job'])}. "
            f"The id is also that {'; '.join(named)}. {remedy}"
        )


def is_own(run: Facts) -> bool:
    """True if the run is the caller's."""
    return run["uid"] == os.getuid() or run["user"] == user_name()


def choose_job(reports: Sequence[Report]) -> Choice:
    """The one job that the caller most likely means, among the reports of an id."""
    jobs = _likeliest_first(reports)
    return Choice(jobs[0].runs, [job.runs for job in jobs[1:]]) if jobs else Choice([], [])


def choose_cluster(reports: Sequence[Report]) -> Choice:
    """The jobs of the cluster that the caller means, the likeliest first.

    Those of every cluster are kept if nothing speaks for one of them.
    """
    jobs = _likeliest_first(reports)
    on_clusters = [job for job in jobs if job.cluster not in (None, NO_CLUSTER)]
    meant = {job.cluster for job in on_clusters if job.claim == on_clusters[0].claim}
    choice = Choice([], [])
    for job in jobs:
        if job.cluster in meant or job.cluster in (None, NO_CLUSTER):
            choice.runs.extend(job.runs)
        else:
            choice.others.append(job.runs)
    return choice


def of_same_job(earlier: Report, reports: Sequence[Report]) -> list[Report]:
    """Those of the reports that are of the job which an earlier report showed running."""
    job = earlier["job"]
    alike = [
        report
        for report in reports
        if (report["job"]["cluster"], report["job"]["user"]) == (job["cluster"], job["user"])
    ]
    jobs = split_into_jobs(alike, lambda report: report["job"])
    ends = ((run["job"]["end_unix_seconds"] or math.inf, runs) for runs in jobs for run in runs)
    return next((runs for end, runs in ends if end >= begins_unix_seconds(job)), [])


class _Candidate(NamedTuple):
    """One of the jobs under an id."""

    runs: list[Report]
    cluster: str | None
    claim: tuple[bool, bool]  # Whether it is the caller's own, and whether it is on their cluster.


def _likeliest_first(reports: Sequence[Report]) -> list[_Candidate]:
    """The caller's own jobs, then those of this cluster, then the latest.

    Among equals, Slurm's job comes before a log that was imported under its id.
    """
    jobs = split_into_jobs(reports, lambda report: report["job"])
    # Slurm is asked only where its answer matters.
    here = local_cluster() if are_several(run["job"]["cluster"] for run in reports) else None
    candidates = []
    for runs in jobs:
        cluster = next(filter(None, (run["job"]["cluster"] for run in runs)), None)
        owners = {(run["job"]["uid"], run["job"]["user"]): run["job"] for run in runs}
        own = any(map(is_own, owners.values()))
        candidates.append(_Candidate(runs, cluster, (own, here is not None and cluster == here)))

    def likelihood(job: _Candidate) -> tuple[bool, bool, bool, float]:
        facts = [run["job"] for run in job.runs]
        own, is_here = job.claim
        return own, is_here, any(map(is_slurm_job, facts)), max(map(begins_unix_seconds, facts))

    return sorted(candidates, key=likelihood, reverse=True)


def described(job: Facts) -> str:
    """What tells a job from others with its id, such as "of ada on lab, 2026-03-01"."""
    text = f"of {job['user'] or 'an unknown user'}"
    if job["source"] == "import":
        text = "of an imported log"
    elif job["cluster"] not in (None, NO_CLUSTER):
        text += f" on {job['cluster']}"
    if begins := begins_unix_seconds(job):
        text += f", {units.moment(begins).partition(' ')[0]}"
    return text
