"""Rules about the time limit."""

from __future__ import annotations

from kempnerpulse.core.units import duration

from .case import Case, Finding, Line
from .sbatch import rounded_seconds, time_option


def timeout(case: Case) -> Finding | None:
    """Find a job that Slurm ended at its limit."""
    if case.job["state"] != "TIMEOUT":
        return None
    limit_seconds = case.job["time_limit_seconds"] or case.seconds
    option = time_option(max(limit_seconds, case.needs.seconds) * case.limits.time_headroom)
    return Finding(
        "Stopped at its time limit",
        f"Slurm ended the job after {duration(limit_seconds)}. What it had not saved is lost.",
        "Ask for more time, or save a checkpoint on --signal=USR1@300 and resume from it.",
        case.whole_run_waste(),
        [Line(option, f"was {duration(limit_seconds)}; if the partition allows", certain=False)],
    )


def excess_time(case: Case) -> Finding | None:
    """Find a completed job whose limit is far longer than any of its runs took."""
    limit_seconds = case.job["time_limit_seconds"]
    # A requeued job's last run may have done only the rest of the work.
    if not case.completed or not limit_seconds or case.job["restart_count"]:
        return None
    longest_seconds = case.needs.seconds
    wanted_seconds = rounded_seconds(longest_seconds * case.limits.time_headroom)
    mostly_unused = longest_seconds < case.limits.excess_time_fraction * limit_seconds
    if not mostly_unused or limit_seconds - wanted_seconds <= case.limits.excess_time_seconds:
        return None
    reason = f"was {duration(limit_seconds)}; longest run {duration(longest_seconds)}"
    evidence = f"The job took {duration(case.seconds)} of {duration(limit_seconds)}."
    if duration(longest_seconds) != duration(case.seconds):
        evidence += f" Its longest run took {duration(longest_seconds)}."
    return Finding(
        "A far longer time limit than it needed",
        evidence,
        "Ask for less time: short jobs fit the scheduler's gaps and start sooner.",
        case.waste(),
        [Line(time_option(wanted_seconds), reason)],
    )
