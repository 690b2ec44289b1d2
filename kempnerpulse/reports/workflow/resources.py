"""What every job of a kind of task should ask for. docs/workflows.md gives the rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core.finding_settings import FindingSettings
from kempnerpulse.core.maths import most
from kempnerpulse.core.tasks import is_snakemake_run
from kempnerpulse.core.units import count, duration, figure, size
from kempnerpulse.reports.findings.cpu import cores_needed
from kempnerpulse.reports.findings.needs import (
    Needs,
    memory_limit_bytes,
    was_killed_for_memory,
    why_it_may_need_more,
)
from kempnerpulse.reports.findings.sbatch import rounded_bytes, rounded_seconds
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.same_id import begins_unix_seconds, is_slurm_job

NOT_ENDED = ("PENDING", "RUNNING", "SUSPENDED")
_START_SECONDS = 300  # A busy file system can add minutes to the shortest job.
_SLURM_SAMPLE_SECONDS = 60  # Accounting's peak of a briefer job may rest on its first sample.


class Amount(NamedTuple):
    """One suggested request."""

    value: int
    reason: str
    certain: bool = True


class Resources(NamedTuple):
    """The suggested requests of a kind of task. None: leave that one as it is."""

    memory_bytes: Amount | None = None  # For each node.
    seconds: Amount | None = None
    cpus: Amount | None = None
    withheld: str | None = None  # Why nothing is cut.
    memory_by_cpus: int | None = None  # If it asks for memory by the CPU: among how many.


def resources_for(reports: Sequence[Report], needs: Needs, limits: FindingSettings) -> Resources:
    """The requests that would have suited all these runs, of which `needs` has the largest."""
    ran = [run for run in reports if _has_run(run)]
    if not ran or not all(is_slurm_job(run["job"]) for run in ran):
        return Resources()
    troubled = _not_made_good([run for run in reports if run["job"]["state"] not in NOT_ENDED])
    withheld = needs.unknown_because or _doubt(reports, troubled)
    memory = _more_memory(reports, troubled, limits)
    seconds = _more_time(reports, troubled, needs, limits)
    cpus = None
    if not withheld:
        memory = memory or _less_memory(ran, needs, limits)
        seconds = _less_time(ran, needs, limits)
        cpus = _fewer_cpus(ran, needs)
    options = {run["job"]["request"]["memory_option"] for run in ran if run["job"]["request"]}
    if "--mem-per-gpu" in options:  # Neither workflow manager has a setting for it.
        memory = None
    by_cpus = None
    if "--mem-per-cpu" in options:
        fewest = min((run["job"]["cpus"] or 1) // (run["job"]["node_count"] or 1) for run in ran)
        by_cpus = cpus.value if cpus else max(1, fewest)
    if cpus and not memory and options != {"--mem"}:  # Its memory would go with the CPUs.
        cpus = None
    return Resources(memory, seconds, cpus, withheld, by_cpus)


def _has_run(report: Report) -> bool:
    job = report["job"]
    return bool(job["start_unix_seconds"] or job["elapsed_seconds"]) and (
        job["state"] not in NOT_ENDED
    )


def _has_succeeded(report: Report) -> bool:
    return report["job"]["state"] == "COMPLETED" and not why_it_may_need_more(report)


def _not_made_good(ended: Sequence[Report]) -> list[Report]:
    """The runs that did not succeed, unless one of the same work was submitted later and did."""
    last_success: dict[object, float] = {}
    for run in filter(_has_succeeded, ended):
        # A sibling that only waited longer in the queue is no second attempt.
        submitted = run["job"]["submit_unix_seconds"] or begins_unix_seconds(run["job"])
        last_success[_work(run)] = max(submitted, last_success.get(_work(run), 0))
    return [
        run
        for run in ended
        if not _has_succeeded(run)
        and last_success.get(_work(run), 0) < (run["job"]["end_unix_seconds"] or math.inf)
    ]


def _work(report: Report) -> object:
    """What is equal for attempts at the same work. Snakemake gives all samples one name."""
    job = report["job"]
    if job["workflow_manager"] == "snakemake" or is_snakemake_run(job["name"]):
        return job["id"]
    return job["name"], job["array_task_id"]


def _doubt(reports: Sequence[Report], troubled: Sequence[Report]) -> str | None:
    if unfinished := sum(run["job"]["state"] in NOT_ENDED for run in reports):
        return f"{count(unfinished, 'job')} had yet to end, and may need more"
    if troubled:
        return f"{count(len(troubled), 'run')} did not succeed, and may need more"
    return None


def _more_memory(
    reports: Sequence[Report], troubled: Sequence[Report], limits: FindingSettings
) -> Amount | None:
    limit_bytes = most(map(memory_limit_bytes, reports))
    if not limit_bytes:
        return None
    if killed_bytes := most(map(memory_limit_bytes, filter(was_killed_for_memory, troubled))):
        wanted_bytes = rounded_bytes(max(2 * killed_bytes, limit_bytes))
        return Amount(wanted_bytes, f"killed at {size(killed_bytes)}", certain=False)
    peak_bytes = most(node["memory_peak_bytes"] for run in reports for node in run["nodes"]) or 0
    if peak_bytes >= limits.near_memory_limit_fraction * limit_bytes:
        reason = f"was {size(limit_bytes)}; peak {size(peak_bytes)}"
        return Amount(rounded_bytes(peak_bytes * limits.memory_headroom), reason)
    return None


def _less_memory(ran: Sequence[Report], needs: Needs, limits: FindingSettings) -> Amount | None:
    needed_bytes = needs.memory_with_files_bytes
    limit_bytes = _mean_limit_bytes(ran)
    if not needed_bytes or not limit_bytes or not all(map(_has_shown_its_memory, ran)):
        return None
    bound_bytes = max(needs.kernel_peak_bytes or math.inf, needed_bytes)
    # The kernel's peak misses no spike, but has page cache in it, which can fill any limit.
    for peak_bytes, certain in ((bound_bytes, True), (needed_bytes, False)):
        if peak_bytes < limit_bytes * (limits.near_memory_limit_fraction if certain else 1):
            wanted_bytes = rounded_bytes(peak_bytes * limits.memory_headroom)
            reason = f"was {size(most(map(memory_limit_bytes, ran)))}; peak {size(peak_bytes)}"
            certain &= needs.seen_to_the_end and all(run["profiled"] for run in ran)
            return Amount(wanted_bytes, reason, certain) if wanted_bytes < limit_bytes else None
    return None


def _mean_limit_bytes(ran: Sequence[Report]) -> float | None:
    """The mean over time. Where each job asks for its own amount, one for all may be no saving."""
    seconds = [max(1, run["job"]["elapsed_seconds"] or 0) for run in ran]
    limits = [memory_limit_bytes(run) or 0 for run in ran]
    if not all(limits):
        return None
    return sum(a * b for a, b in zip(seconds, limits, strict=True)) / sum(seconds)


def _has_shown_its_memory(report: Report) -> bool:
    if not _has_succeeded(report):
        return True  # A later attempt has.
    if not report["memory"]["peak_bytes"] or report["missing_nodes"]:
        return False
    if report["nodes"] and all(node["memory_kernel_peak_bytes"] for node in report["nodes"]):
        return True
    is_long = (report["job"]["elapsed_seconds"] or 0) >= _SLURM_SAMPLE_SECONDS
    return is_long and not report["coverage"]["gaps"]


def _more_time(
    reports: Sequence[Report], troubled: Sequence[Report], needs: Needs, limits: FindingSettings
) -> Amount | None:
    jobs = (run["job"] for run in troubled if run["job"]["state"] == "TIMEOUT")
    if not (stopped := most(job["time_limit_seconds"] or job["elapsed_seconds"] for job in jobs)):
        return None
    wanted_seconds = rounded_seconds(max(stopped, needs.seconds) * limits.time_headroom)
    # A second attempt may have been given more than that, and may need it.
    unproven = (run["job"] for run in reports if not _has_succeeded(run))
    limit_seconds = most(job["time_limit_seconds"] for job in unproven) or 0
    wanted_seconds = max(wanted_seconds, math.ceil(limit_seconds))
    return Amount(wanted_seconds, f"stopped at {duration(stopped)}", certain=False)


def _less_time(ran: Sequence[Report], needs: Needs, limits: FindingSettings) -> Amount | None:
    limit_seconds = min(run["job"]["time_limit_seconds"] or 0 for run in ran)
    longest = needs.seconds
    wanted_seconds = rounded_seconds(max(longest * limits.time_headroom, longest + _START_SECONDS))
    if wanted_seconds >= limit_seconds or not all(map(_has_shown_its_time, ran)):
        return None
    return Amount(wanted_seconds, f"was {duration(limit_seconds)}; longest run {duration(longest)}")


def _has_shown_its_time(report: Report) -> bool:
    """An attempt that follows another may have done only the rest of the work."""
    job = report["job"]
    was_stopped = job["state"] in ("TIMEOUT", "REQUEUED", "PREEMPTED", "NODE_FAIL")
    return job["elapsed_seconds"] is not None and not was_stopped and not job["restart_count"]


def _fewer_cpus(ran: Sequence[Report], needs: Needs) -> Amount | None:
    """A cut only if each run's own report says that it left CPUs unused, and waited for none."""

    def left_cpus_unused(run: Report) -> bool:
        found = {finding["id"] for finding in run["findings"]}
        request = run["job"]["request"]
        is_one_task = run["job"]["tasks"] == 1 and request and not request["exclusive"]
        return bool(is_one_task and run["nodes"] and found & {"low-cpu", "serial-code"})

    if needs.cores is None or not all(map(left_cpus_unused, filter(_has_succeeded, ran))):
        return None
    wanted = cores_needed(needs)
    if any(run["job"]["gpus"] for run in ran):
        wanted *= 2  # A GPU must never wait for a core.
    held = min(run["job"]["cpus"] or 0 for run in ran)
    reason = f"was {held}; peak {figure(needs.cores)} cores"
    return Amount(wanted, reason) if wanted < held else None
