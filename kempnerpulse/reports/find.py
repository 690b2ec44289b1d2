"""The reports for what a user typed, or the reason why there are none."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import store_at
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.slurm_syntax import parse_int
from kempnerpulse.summary.model import Summary

from .choice import choose_job, described, is_own
from .clusters import are_several, clusters_in, is_here, local_cluster, require_known
from .gather import gather_large_array, gather_reports
from .lookup import NotYet, find_files, is_path, why_missing
from .model import Report
from .same_id import LONGEST_PAUSE_SECONDS, begins_unix_seconds, is_slurm_job


def find_reports(
    job: str,
    settings: Settings,
    failed: Callable[[KpulseError], None],
    cluster: str | None = None,
    only_own: bool = False,
    for_people: bool = False,
) -> list[Report]:
    """A report for each run of a job id or job file, in the order of ids and starts.

    The runs may be of several jobs, among which `choice` chooses. An id is narrowed by `cluster`
    and `only_own`. The error of a file that cannot be read goes to `failed`, and the others are
    still reported. `for_people` lets most tasks of a large array have an `unread_file`.
    """
    large = gather_large_array(job, settings, failed) if for_people else None
    paths = [] if large else find_files(job, settings, cluster)
    summaries: dict[Path, Summary] = {}
    all_were_read = True
    for path in paths:
        try:
            summaries[path.resolve()] = read_summary(path)
        except KpulseError as error:
            all_were_read = False
            failed(error)
    reports = sorted(large or gather_reports(job, paths, summaries, settings), key=_order)
    known_clusters = clusters_in(store_at(settings.store_path))
    several_clusters = are_several([*known_clusters, *(r["job"]["cluster"] for r in reports)])
    if not is_path(job):
        if only_own:
            reports = [report for report in reports if _is_callers(report, summaries, cluster)]
        elif cluster:
            reports = [report for report in reports if report["job"]["cluster"] == cluster]
        if not reports and all_were_read:
            raise _why_none(job, cluster, settings)
        if is_here(cluster):
            _refuse_stand_ins(job, reports, several_clusters, settings)
    if any(map(_is_pending, reports)) and all(map(_is_pending, choose_job(reports).runs)):
        raise NotYet(f"Job {job} was pending at the last sync. Its report begins once it runs.")
    for report in reports:
        report["several_clusters"] = several_clusters
    if any(report["findings"] for report in reports):
        from .earlier_runs import check_against_other_runs

        check_against_other_runs(reports, settings)
    return reports


def _is_pending(report: Report) -> bool:
    return report["job"]["state"] == "PENDING"


def _is_callers(report: Report, summaries: dict[Path, Summary], cluster: str | None) -> bool:
    """True if the caller ran this, even if accounting has since given it to another user."""
    job = report["job"]
    if cluster and job["cluster"] not in (cluster, None):  # A dump need not name its cluster.
        return False
    summary = summaries.get(Path(report["file"])) if report["file"] else None
    return is_own(job) or (summary is not None and is_own(summary["job"]))


def _why_none(job: str, cluster: str | None, settings: Settings) -> KpulseError:
    """The error for an id without a report. Only this cluster's Slurm can be asked why."""
    store = store_at(settings.store_path)
    if cluster:
        store.require()
        require_known(cluster, settings)
        if cluster != local_cluster():
            return KpulseError(f"Job {job} is unknown on {cluster}. Check the id and the cluster.")
    return why_missing(job, store)


def _refuse_stand_ins(
    job: str, reports: list[Report], several_clusters: bool, settings: Settings
) -> None:
    """Raise KpulseError if the job that is meant has no report, and these only share its id.

    Slurm is asked only if they are all another cluster's, or are other users' of long ago.
    """
    found = [report["job"] for report in reports]
    if not found or not all(map(is_slurm_job, found)):
        return
    has_own = any(map(is_own, found))
    elsewhere = several_clusters and not any(is_here(run["cluster"]) for run in found)
    reused_after = max(map(begins_unix_seconds, found)) + LONGEST_PAUSE_SECONDS
    if not elsewhere and (has_own or time.time() < reused_after):
        return
    from kempnerpulse.sources.slurm.job_status import query_status

    for status in query_status(job):
        is_later = status.state == "PENDING" or (parse_int(status.start) or 0) > reused_after
        is_callers = status.uid == str(os.getuid())
        if (elsewhere and (is_callers or not has_own)) or (is_later and is_callers):
            error = why_missing(job, store_at(settings.store_path))
            hint = f"; add --cluster {found[-1]['cluster']} for it" if elsewhere else ""
            raise type(error)(f"{error} The id is also that {described(found[-1])}{hint}.")


def _order(report: Report) -> tuple[int, str, float]:
    job = report["job"]
    return len(job["id"]), job["id"], begins_unix_seconds(job)
