"""Reports of the commands that `kpulse run` is profiling now."""

from __future__ import annotations

import time

from kempnerpulse.archive.store.live_commands import LiveCommand, read_commands
from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import Job

from .build import build_report
from .lookup import NotYet, stores
from .model import Report

_SLACK_SECONDS = 2  # The last sample comes after the command's end.


def running_commands(settings: Settings) -> list[LiveCommand]:
    """Those in the site's store and in the caller's personal one."""
    return [command for store in stores(settings) for command in read_commands(store)]


def command_reports(job_id: str, others: list[Report], settings: Settings) -> list[Report]:
    """The live reports of the commands with an id, but for those that `others` show as ended.

    NotYet if there is nothing to report but a command that has only just begun.
    """
    commands = [
        command
        for command in running_commands(settings)
        if command["job"]["id"] == job_id and not any(_is_end_of(command["job"], r) for r in others)
    ]
    reports = []
    for command in commands:
        if part := command["part"]:
            from kempnerpulse.summary.joining import summarise

            job = command["job"].copy()
            job["state"] = "RUNNING"
            age_seconds = max(0.0, time.time() - job["end_unix_seconds"])
            summary = summarise(job, [part])
            reports.append(build_report(summary, settings, live_age_seconds=age_seconds))
    if commands and not reports and not any(run["live"] for run in others):
        raise NotYet(f"Job {job_id} has only just begun. Its report follows in a few seconds.")
    return reports


def _is_end_of(job: Job, report: Report) -> bool:
    """True if this is the report of the job file that a command has just got."""
    ended = report["job"]
    is_alike = (ended["source"], ended["nodes"], ended["name"]) == (
        "run",
        job["nodes"],
        job["name"],
    )
    last_seen = max(job["start_unix_seconds"], job["end_unix_seconds"] - _SLACK_SECONDS)
    return is_alike and (ended["end_unix_seconds"] or 0) > last_seen
