"""Checks of why a job has no profile, or less of one than its owner expects."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store, safe_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.slurm_syntax import expand_hostlist, parse_int
from kempnerpulse.core.units import duration, moment
from kempnerpulse.reports.lookup import find_files
from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.sources.slurm.client import UNSETTLED_STATES
from kempnerpulse.sources.slurm.job_status import JobStatus, query_status
from kempnerpulse.summary.model import Summary

from .check import Check, Checks, Site, failed, ok, warning
from .node import log_lines
from .slurm import installed_hooks
from .store import switch

_MOST_RUNS = 10  # So many of an array's runs are explained one by one.


def explain(job_id: str, site: Site, settings: Settings) -> Checks:
    """Check each profile that a job has, and find the cause for each run that has none."""
    known = query_status(job_id)
    # Another cluster's job with this id would hide that this cluster's has no profile.
    cluster = site.slurm.value("ClusterName") if site.slurm and known else None
    profiled = set()
    with as_service_account(settings):
        for index, path in enumerate(find_files(job_id, settings, cluster)):
            profiled.add(path.name.partition("@")[0])
            if index >= _MOST_RUNS:
                continue
            try:
                yield from _check_profile(read_summary(path), str(path))
            except KpulseError as error:
                yield failed("job.unreadable", str(error), "Ask an admin to check the file.")
    missing = [job for job in known if job.raw_id not in profiled or job.state == "RUNNING"]
    for job in islice(missing, _MOST_RUNS):
        yield from _why_no_profile(job, site, settings)
    if len(missing) > _MOST_RUNS:
        more = f"{len(missing) - _MOST_RUNS} more of its jobs have no profile."
        yield warning("job.more", more, "Ask about one of them by its own id.")
    if not known and not profiled:
        yield from _in_spool_or_log(job_id, settings)
        yield failed(
            "job.unknown",
            f"Neither Slurm nor the store {settings.store_path} shows you a job {job_id}.",
            "Check the id, the cluster and the store. A private site shows only your own jobs.",
        )


def _check_profile(summary: Summary, path: str) -> Checks:
    job = summary["job"]
    nodes = summary["nodes"]
    yield ok("job.profile", f"Job {job['id']} has a profile: {path}")
    if absent := sorted(set(job["nodes"]) - {node["name"] for node in nodes}):
        remedy = f"Run kpulse recover on {absent[0]}; a part that turns up is added."
        yield warning("job.partial", f"It lacks the part of {', '.join(absent)}.", remedy)
    if any(node["opted_out"] for node in nodes):
        message = "It has no samples, since it was submitted with --kpulse=off."
        yield warning("job.opted-out", message, "Submit it without that option.")
    elif empty := [node["name"] for node in nodes if not node["sampled_seconds"]]:
        yield warning(
            "job.unsampled",
            f"Nothing was sampled on {', '.join(empty)} in its {duration(job['elapsed_seconds'])}.",
            f"A job of about a second ends before its sampler starts. For a longer one, run "
            f"kpulse doctor as root on {empty[0]}.",
        )


def _why_no_profile(job: JobStatus, site: Site, settings: Settings) -> Checks:
    name = f"Job {job.raw_id}"
    state = job.state
    if state == "PENDING":
        yield ok("job.pending", f"{name} is pending. It gets a profile when it runs.")
    elif job.nodes in ("", "None assigned"):
        yield ok("job.never-started", f"{name} ended ({state}) before it started on any node.")
    elif not settings.sampler.covers(job.partition):
        yield failed(
            "job.partition",
            f"{name} is in the partition {job.partition}, which the site leaves out.",
            "Use another, or change sampler.only_partitions or sampler.skip_partitions.",
        )
    elif state in UNSETTLED_STATES | {"SUSPENDED"}:
        yield ok("job.running", f"{name} is {state.lower()}. Its file follows a moment after it.")
        yield from _site_faults(site, settings)
    else:
        nodes = expand_hostlist(job.nodes)
        found = [*_pending_parts(job, nodes, settings), *_in_spool_or_log(job.raw_id, settings)]
        yield from found
        yield from _site_faults(site, settings)
        if not any(check.status == "failed" for check in found):
            yield _nothing_found(job, nodes, site)


def _site_faults(site: Site, settings: Settings) -> Checks:
    """The faults that keep any job from being profiled now."""
    with as_service_account(settings):
        yield from switch(Store(settings.store_path))
    yield from (check for check in installed_hooks(site, settings) if check.status == "failed")


def _pending_parts(job: JobStatus, nodes: list[str], settings: Settings) -> Checks:
    """A failed check if the job's parts wait in the store to be merged."""
    with as_service_account(settings):
        parts = Store(settings.store_path).pending_parts.glob(f"*.{job.raw_id}.*.*/*.part")
        arrived = {part.stem for part in parts}
    if arrived:
        late = [node for node in nodes if safe_name(node) not in arrived]
        awaited = f"the part of {', '.join(late)}" if late else "Slurm's word on how it ended"
        yield failed(
            "job.waiting",
            f"Job {job.raw_id} is waiting in the store for {awaited}.",
            f"Run kpulse doctor {job.raw_id} as root on {(late or nodes)[0]}. After 15 minutes, "
            "kpulse sync publishes what has come.",
        )


def _in_spool_or_log(raw_id: str, settings: Settings) -> Checks:
    """A failed check if this machine's spool or log holds something of the job."""
    with suppress(FileNotFoundError, PermissionError):
        spool = settings.spool
        about = re.compile(rf"\b(job|run) {re.escape(raw_id)}(\.\d+)?:")
        logged = [line for line in log_lines(spool) if about.search(line)][-1:]
        runs = SpooledRun.ended(spool) + SpooledRun.having(spool, ".start")
        if run := next((run for run in runs if run.raw_id == raw_id), None):
            cause = "It is not sealed yet." if os.path.exists(run.end) else "It had no epilog."
            message = " ".join([f"Job {raw_id} is in this node's spool.", *(logged or [cause])])
            remedy = "Mend what kpulse doctor finds here, and run kpulse recover."
            yield failed("job.spooled", message, remedy)
        elif logged:
            yield failed("job.logged", logged[0], "Mend that; kpulse doctor here says how.")


def _nothing_found(job: JobStatus, nodes: list[str], site: Site) -> Check:
    """The failed check for a job that ran, when no cause has been found."""
    message = f"Job {job.raw_id} ran on {job.nodes}, and the store has nothing of it."
    private = site.settings and Store(site.settings.store_path).hides_others()
    if private and job.uid != str(os.geteuid()):
        message = f"Job {job.raw_id} is another user's. This site shows a job to its owner alone."
        return failed("job.missing", message, "Ask its owner, or an admin.")
    start = parse_int(job.start)
    prologs = site.hook_files("prolog")
    if start and prologs and start < (written := prologs[0].stat().st_mtime):
        message += f" It began before the hooks were last written, at {moment(written)}."
    if site.node and site.node.name in nodes and os.geteuid() == 0:
        look = "Search this node's syslog for kpulse and the id"
    else:
        look = f"Run kpulse doctor {job.raw_id} as root on {nodes[0]}"
    later = "" if private else " After the next sync, kpulse report has what accounting knows."
    return failed("job.missing", message, f"If it has only just ended, try again. {look}.{later}")
