"""The job files of the one job that a user means, for what reads samples."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.summary.model import Summary

from .choice import Choice, choose_job, described
from .clusters import may_share_id
from .find import find_reports
from .lookup import find_runs, is_path
from .same_id import is_slurm_job, split_into_jobs


def find_profiled(
    job: str, settings: Settings, cluster: str | None, warn: Callable[[str], None]
) -> list[tuple[Path, Summary]]:
    """The profiled runs of a job id or job file, in the order of ids and starts.

    If other jobs have the id too, `warn` is told which was chosen.
    """
    if is_path(job) or not cluster:
        runs = find_runs(job, settings)
        is_one_job = len(split_into_jobs(runs, lambda run: run[1]["job"])) == 1
        store = Store(settings.store_path)
        if is_path(job) or (is_one_job and not may_share_id(runs[0][1]["job"], store)):
            return runs
    choice = _with_samples(choose_job(find_reports(job, settings, _raise, cluster)))
    paths = [Path(run["file"]) for run in choice.runs if run["file"]]
    note = choice.note(job)
    if not paths:
        note = note or f"It is that {described(choice.runs[0]['job'])}."
        raise KpulseError(f"Job {job} has no job file: it still runs, or was not profiled. {note}")
    if note:
        warn(note)
    return [(path, read_summary(path)) for path in paths]


def _with_samples(choice: Choice) -> Choice:
    """The choice or, if its job has no file, a log or a command that was filed under that id."""
    if not any(run["file"] for run in choice.runs):
        for other in choice.others:
            if not any(is_slurm_job(run["job"]) for run in other):
                return Choice(other, [job for job in choice.others if job is not other])
    return choice


def _raise(error: KpulseError) -> NoReturn:
    raise error
