"""Whether all jobs of an array or a workflow have shown their needs. Until then, none is cut."""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.core.tasks import task_of

from .clusters import is_here
from .findings.needs import has_failed_step
from .job_facts import JobFacts
from .model import Report

_NOT_ENDED = ("PENDING", "RUNNING", "SUSPENDED")
_MAY_NEED_MORE = "other tasks of its array still run or wait, and may need more"
_TIMEOUT_SECONDS = 5


class SiblingDoubts:
    """Looks into each array once, however many of its tasks are reported."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._known: dict[tuple[str | None, str], str | None] = {}
        self._unfinished: dict[int, set[str | None] | None] = {}  # By uid. None: no answer.

    def of_task(self, job: JobFacts, even_alone: bool = False) -> str | None:
        """Why other jobs of this kind may need more than any has shown, or None.

        A job whose name is all of its kind was submitted by itself, and counts only `even_alone`.
        """
        is_alone = job["task"] == job["name"] and not even_alone
        if is_alone or job["uid"] is None or not is_here(job["cluster"]):
            return None
        if job["uid"] not in self._unfinished:
            self._unfinished[job["uid"]] = self._unfinished_tasks(job["uid"])
        if (tasks := self._unfinished[job["uid"]]) is None:
            return "Slurm did not say whether other jobs of its kind still run or wait"
        if job["task"] in tasks:
            return "other jobs of its kind still run or wait, and may need more"
        return None

    def _unfinished_tasks(self, uid: int) -> set[str | None] | None:
        from kempnerpulse.sources.slurm.client import NoSlurm, SlurmUnavailable
        from kempnerpulse.sources.slurm.job_status import query_unfinished

        try:
            return {task_of(*job, self._patterns).name for job in query_unfinished(uid)}
        except NoSlurm:
            return set()
        except SlurmUnavailable:
            return None

    def of_array(self, job: JobFacts, runs: Sequence[Report]) -> str | None:
        """Why this task's siblings may need more than `runs` show, or None if they cannot."""
        array_id = job["array_job_id"]
        if not array_id:
            return None
        key = job["cluster"], array_id
        if key not in self._known:
            tasks = [run for run in runs if run["job"]["array_job_id"] == array_id]
            self._known[key] = self._doubt(job["cluster"], array_id, tasks)
        return self._known[key]

    def _doubt(self, cluster: str | None, array_id: str, tasks: list[Report]) -> str | None:
        from kempnerpulse.sources.slurm.client import NoSlurm, SlurmUnavailable, query_queue

        if any(map(has_failed_step, tasks)):
            return "a step failed in a task of its array, which may need more once that is mended"
        ended = [task["job"] for task in tasks if task["job"]["state"] not in _NOT_ENDED]
        ended_ids = {job["id"] for job in ended}
        try:
            entries = query_queue(array_id, _TIMEOUT_SECONDS) if is_here(cluster) else []
        except NoSlurm:
            entries = []
        except SlurmUnavailable:
            return "Slurm did not say whether other tasks of its array still run or wait"
        shown = {job["raw_id"] for job in ended if job["start_unix_seconds"]}
        for entry in entries:
            if entry.state in _NOT_ENDED:
                return _MAY_NEED_MORE
            if entry.raw_id not in shown:  # It was cancelled first, or its file is on its way.
                return "some tasks of its array have not shown what they need"
        if not entries and any(task["job"]["id"] not in ended_ids for task in tasks):
            return _MAY_NEED_MORE
        if any(job["state"] == "CANCELLED" for job in ended):
            return "some tasks of its array were cancelled before they had shown what they need"
        if ended_ids - {job["id"] for job in ended if job["state"] == "COMPLETED"}:
            return "some tasks of its array did not complete, and may need more once they do"
        return None
