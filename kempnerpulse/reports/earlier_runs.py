"""Checking advice against the job's other runs, so that no cut would have broken one of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import files_behind, is_of_cluster, safe_name
from kempnerpulse.archive.store.user_index import files_of_same_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError

from .build import build_report, report_of_row
from .findings import add_findings
from .findings.needs import Needs
from .job_facts import JobFacts
from .lookup import stores, stores_with_ledgers
from .model import Report
from .same_id import split_into_jobs
from .siblings import SiblingDoubts

MOST_OF_SAME_NAME = 200
_MOST_SIBLINGS = 200  # Each task's report reads them, perhaps on a node as the task ends.


class _Arrays:
    """The stored runs of the arrays of which one task is being reported. Each is listed once."""

    def __init__(self, reports: list[Report], settings: Settings) -> None:
        self._settings = settings
        self._whole: dict[int, list[Report]] = {}  # By the id() of each run's facts.
        tasks = [report for report in reports if report["job"]["array_job_id"]]
        for array in split_into_jobs(tasks, lambda task: task["job"]):
            if len({task["job"]["id"] for task in array}) > 1:
                self._whole.update((id(task["job"]), array) for task in array)
        self._entries: dict[str, list[str]] = {}

    def reported_with(self, similar: list[Report]) -> list[Report]:
        """All runs of these tasks' arrays, where the whole is reported. Some may be renamed."""
        arrays = {id(array): array for one in similar if (array := self._whole.get(id(one["job"])))}
        is_command = similar[0]["job"]["source"] == "run"
        runs = (run for array in arrays.values() for run in array)
        return [run for run in runs if (run["job"]["source"] == "run") == is_command]

    def entries(self, job: JobFacts) -> list[str]:
        """The store's entries for a task's array on its cluster, unless the whole is reported."""
        array_id = job["array_job_id"]
        if not array_id or id(job) in self._whole:
            return []
        if array_id not in self._entries:
            self._entries[array_id] = []
            for store in stores(self._settings):
                with suppress(KpulseError):
                    self._entries[array_id] += store.entries(array_id)
        place = f"/{safe_name(job['cluster'])}/" if job["cluster"] else ""
        return [entry for entry in self._entries[array_id] if place in entry]


def check_against_other_runs(reports: list[Report], settings: Settings) -> None:
    """Judge again each report that would change a request, with the needs of all similar runs."""
    by_script = defaultdict(list)
    doubts = SiblingDoubts(settings.tasks.patterns)
    arrays = _Arrays(reports, settings)
    for report in reports:
        by_script[_script_key(report)].append(report)
    for similar in by_script.values():
        advised = [report for report in similar if _changes_a_request(report)]
        if not advised:
            continue
        advised = [one for one in advised if not _left_to_its_array(one, arrays, settings)]
        if not advised:
            continue
        at_hand = list({id(run): run for run in similar + arrays.reported_with(similar)}.values())
        profiled = list(_other_profiled_runs(advised[0], at_hand, arrays, settings))
        found = [*profiled, *_runs_in_ledgers(advised[0], profiled + at_hand, settings), *at_hand]
        runs = {_run_key(run): run for run in found if run["job"]["elapsed_seconds"]}
        needs = Needs.of(list(runs.values()), settings.findings)
        for report in advised:
            doubt = doubts.of_array(report["job"], found) or doubts.of_task(report["job"])
            add_findings(report, settings, needs._replace(unknown_because=doubt))


def _left_to_its_array(report: Report, arrays: _Arrays, settings: Settings) -> bool:
    """If a task has too many siblings to read, take its cuts back and say where they are."""
    job = report["job"]
    if (runs := sum(entry.endswith(".id") for entry in arrays.entries(job))) <= _MOST_SIBLINGS:
        return False
    command = f"kpulse report {job['array_job_id']}"
    where = f"its array has {runs:,} runs, which `{command}` weighs together"
    needs = Needs.of([report], settings.findings, where)
    add_findings(report, settings, needs._replace(weighed_elsewhere=True))
    return True


def _changes_a_request(report: Report) -> bool:
    advises_a_slice = any(finding["id"] == "fits-mig" for finding in report["findings"])
    return report["suggestion"] is not None or advises_a_slice


def _script_key(report: Report) -> tuple[object, ...]:
    """What is equal for runs of the same kind of task.

    The components of a heterogeneous job share a name but not their needs, so each has its own.
    """
    job = report["job"]
    component = job["id"].partition("+")[2]
    return job["cluster"], job["user"], job["task"], component, job["source"] == "run"


def _file_of(report: Report) -> str | None:
    return report["file"] or report.get("unread_file")


def _run_key(report: Report) -> object:
    return _file_of(report) or (report["job"]["id"], report["job"]["start_unix_seconds"])


def _other_profiled_runs(
    report: Report, already_read: list[Report], arrays: _Arrays, settings: Settings
) -> Iterator[Report]:
    """The other tasks of its array, and the user's latest runs of that kind on its cluster."""
    job = report["job"]
    known = set(map(_file_of, already_read))
    paths: set[Path] = set()
    with suppress(OSError):
        paths.update(files_behind(arrays.entries(job)))
    for store in stores(settings):
        for name in {job["task"], job["name"]}:
            same_name = (
                path
                for path in files_of_same_name(store, job["uid"], name)
                if job["cluster"] and is_of_cluster(path, job["cluster"])
            )
            paths.update(islice(same_name, MOST_OF_SAME_NAME))
    others = []
    for path in paths:
        if str(path) not in known:
            with suppress(KpulseError):
                others.append(build_report(read_summary(path), settings, file=path, judged=False))
    own_job = split_into_jobs([report, *others], lambda run: run["job"])[0]
    yield from own_job[1:]
    yield from (other for other in others if _script_key(other) == _script_key(report))


def _runs_in_ledgers(report: Report, read: list[Report], settings: Settings) -> Iterator[Report]:
    """The user's latest runs of the same kind on its cluster that the links did not lead to.

    They have no profile, or were linked by the first release or under other patterns.
    """
    job = report["job"]
    if not job["user"] or not job["task"]:
        return
    known = set(map(_file_of, read))
    for store in stores_with_ledgers(settings):
        from kempnerpulse.ledger.task_runs import runs_of_task

        with suppress(KpulseError):
            jobs = store.jobs.resolve()
            whose = job["cluster"], job["user"], job["task"]
            for run in runs_of_task(store, *whose, settings.tasks.patterns, MOST_OF_SAME_NAME):
                if not run["file"] or f"{jobs}/{run['file']}" not in known:
                    other = report_of_row(run, store, settings, judged=False)
                    if _script_key(other) == _script_key(report):
                        yield other
