"""Adds a job's request and its steps to its facts, while Slurm still has them at hand.

A job file does without whatever Slurm does not tell.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress

from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.core.job import Job
from kempnerpulse.core.slurm_records import STACK_STEP_NAME, Request, StepRecord
from kempnerpulse.sources.sacct.job_steps import AccountedSteps, query_steps
from kempnerpulse.sources.slurm.client import SlurmUnavailable
from kempnerpulse.sources.slurm.job_request import query_record, query_script_options

_MOST_STEPS = 50  # Of those that failed, and again of the longest.
_CLOCK_SLACK_SECONDS = 60.0
_SLOW_SECONDS = 2.0
_REST_SECONDS = 60.0


class StepsOnTheirWay(Exception):
    """The end of the job has not reached accounting yet."""


class SlurmRecords:
    """Asks Slurm about ended jobs, and leaves accounting alone for a minute after it has hung."""

    def __init__(self) -> None:
        self._rest_until = 0.0

    def add_to(self, job: Job, parts: Parts, judged_seconds: float, may_wait: bool = False) -> Job:
        """A copy of the job with its records. Raises StepsOnTheirWay only if `may_wait`.

        To spare Slurm, a job under `judged_seconds` without any srun costs only one question.
        """
        if job["state"] in ("REQUEUED", "RESIZING", None):  # Slurm's records are of another run.
            return job
        job = job.copy()
        with suppress(SlurmUnavailable):
            if record := query_record(job["raw_id"]):
                job["request"] = record.request
                if record.highest_step_exit_code is not None:
                    job["highest_step_exit_code"] = record.highest_step_exit_code
        may_get_advice = job["elapsed_seconds"] >= judged_seconds
        used_srun = any(map(str.isdecimal, parts.step_names)) or job.get("highest_step_exit_code")
        steps = self._steps(job) if may_get_advice or used_srun else None
        if steps and not steps.complete and may_wait:
            raise StepsOnTheirWay
        if steps and steps.records:
            job["step_records"] = _worth_keeping(steps.records, parts.step_names)
            if steps.complete:
                job["step_totals"] = steps.totals
        if may_get_advice and "request" in job:
            _add_written_options(job["request"], job["raw_id"], steps)
        return job

    def _steps(self, job: Job) -> AccountedSteps | None:
        began = time.monotonic()
        if began < self._rest_until:
            return None
        slack_seconds = 0 if job["restart_count"] else _CLOCK_SLACK_SECONDS
        try:
            return query_steps(job["raw_id"], job["start_unix_seconds"] - slack_seconds)
        except SlurmUnavailable:
            if time.monotonic() - began > _SLOW_SECONDS:
                self._rest_until = time.monotonic() + _REST_SECONDS
            return None


def _add_written_options(request: Request, raw_id: str, steps: AccountedSteps | None) -> None:
    request["command_options"] = steps.command_options if steps else None
    with suppress(SlurmUnavailable):
        request["script_options"] = [] if request["interactive"] else query_script_options(raw_id)
    written = {*(request["script_options"] or ()), *(request["command_options"] or ())}
    if request["gpu_option"] == "--gres" and "--gpus-per-node" in written:
        request["gpu_option"] = "--gpus-per-node"


def _worth_keeping(records: list[StepRecord], sampled: Collection[str]) -> list[StepRecord]:
    """The records of the sampled steps, of the first that failed, and of the longest."""
    own = [one for one in records if one["outcome"]["slurm_name"] != STACK_STEP_NAME]
    failed = [one for one in own if one["outcome"]["failed"]][:_MOST_STEPS]
    longest = sorted(own, key=lambda one: -one["seconds"])[:_MOST_STEPS]
    kept = {*sampled, *(one["name"] for one in (*failed, *longest))}
    return [one for one in records if one["name"] in kept]


SLURM_RECORDS = SlurmRecords()
