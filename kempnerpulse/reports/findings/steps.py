"""The rule about steps that failed."""

from __future__ import annotations

from kempnerpulse.core.units import count, duration
from kempnerpulse.reports.step_model import StepReport
from kempnerpulse.reports.step_outcomes import exit_cause

from .case import Case, Finding
from .needs import has_failed_step

_WHOLE_RUN_FRACTION = 0.9
_ENDINGS = {
    "OUT_OF_MEMORY": "ran out of memory",
    "TIMEOUT": "reached its own time limit",
    "NODE_FAIL": "lost a node",
}


def failed_step(case: Case) -> Finding | None:
    """Find a step that failed in a job which Slurm nevertheless calls completed."""
    if not case.completed or not has_failed_step(case.report):
        return None
    totals = case.job["step_totals"]
    failed = [step for step in case.report["steps"] if step["failed"] and step["name"] != "batch"]
    title = "A step failed, though the job completed"
    action = "Look for its error in the job's output before you trust the results."
    request = case.job["request"]
    if not request or not request["interactive"]:
        action += " With `set -e` in the script, the job fails with its step."
    if not failed and (known := case.job["failed_step_count"]):
        return Finding(
            title, f"Accounting lists {count(known, 'failed step')}.", action, case.waste()
        )
    if not failed:  # Without accounting, only the controller's one figure is known.
        evidence = f"A step exited with code {case.job['highest_step_exit_code']}."
        return Finding(title, evidence, action, case.waste())
    first = failed[0]
    name = f" ({first['slurm_name']})" if first["slurm_name"] else ""
    subject = f"Step {first['name']}{name}"
    if totals and totals["failed_count"] > 1:
        steps = count(totals["count"], "step")
        title = f"{totals['failed_count']:,} of {steps} failed, though the job completed"
        subject = f"The first, step {first['name']}{name},"
    # Only where a failed step was all of the run is it certain that the run produced nothing.
    all_failed = totals and totals["failed_count"] == totals["count"]
    filled_the_run = max(step["seconds"] for step in failed) >= _WHOLE_RUN_FRACTION * case.seconds
    return Finding(
        title,
        f"{subject} {_ending(first)} after {duration(first['seconds'])}.",
        action,
        case.whole_run_waste() if all_failed and filled_the_run else case.waste(),
    )


def _ending(step: StepReport) -> str:
    """How a step failed, as the verb of a sentence."""
    if step["state"] in _ENDINGS:
        return _ENDINGS[step["state"]]
    if step["exit_signal"]:
        return f"was killed by {exit_cause(step)}"
    return f"exited with code {step['exit_code']}" if step["exit_code"] else "failed"
