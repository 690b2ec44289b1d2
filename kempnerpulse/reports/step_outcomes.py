"""How a report's steps ended: Slurm's records, joined to the steps that the samplers saw."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from kempnerpulse.core.slurm_records import STACK_STEP_NAME, StepOutcome, StepRecord
from kempnerpulse.summary.model import Summary

from .step_model import StepReport


def outcome_without_record(name: str, summary: Summary) -> StepOutcome:
    """What is known of a step without accounting. A lone batch step is the job itself."""
    outcome = StepOutcome(
        slurm_name=None,
        state=None,
        exit_code=None,
        exit_signal=None,
        failed=None,
        tasks=None,
        memory_peak_bytes=None,
    )
    job = summary["job"]
    if name == "batch" and summary["step_count"] == 1 and job["state"] in ("COMPLETED", "FAILED"):
        outcome["slurm_name"] = name
        outcome["state"] = job["state"]
        outcome["exit_code"] = job["exit_code"]
        outcome["exit_signal"] = job["exit_signal"]
        outcome["failed"] = job["state"] == "FAILED"
        outcome["memory_peak_bytes"] = summary["nodes"][0]["memory_peak_bytes"]
    return outcome


def with_records(sampled: Iterable[StepReport], records: Iterable[StepRecord]) -> list[StepReport]:
    """The steps of either kind in the order of their starts, without those of kpulse's own."""
    steps = {step["name"]: step for step in sampled}
    for record in records:
        name = record["name"]
        steps[name] = {**steps[name], **record["outcome"]} if name in steps else _unsampled(record)
    of_the_job = (step for step in steps.values() if step["slurm_name"] != STACK_STEP_NAME)
    return sorted(of_the_job, key=lambda step: (_number(step), step["start_unix_seconds"]))


def _number(step: StepReport) -> int:
    """A step's number, which rises with its start. The batch step comes before all others."""
    return int(step["name"]) if step["name"].isdecimal() else -1


def _unsampled(record: StepRecord) -> StepReport:
    """A step that was too short to be kept with the samples, or whose job has no profile."""
    return {
        "name": record["name"],
        "start_unix_seconds": record["start_unix_seconds"],
        "seconds": record["seconds"],
        "nodes": record["nodes"],
        "cpu_efficiency": None,
        "gpu_busy_fraction": None,
        "gpu_joules": None,
        "total_joules": None,
        "complete": True,
        "energy_leaves_out": [],
        "suspended_seconds": 0.0,
        **record["outcome"],
    }


def exit_cause(step: StepOutcome) -> str | None:
    """How a step ended, such as "exit 3" or "SIGSEGV". None if it has neither code nor signal."""
    if step["state"] == "OUT_OF_MEMORY":
        return None  # Slurm gives such a step a number that is no signal.
    if number := step["exit_signal"]:
        import signal

        with suppress(ValueError):
            return signal.Signals(number).name
        return f"signal {number}"
    return f"exit {step['exit_code']}" if step["exit_code"] else None
