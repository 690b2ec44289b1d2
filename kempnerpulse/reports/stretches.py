"""A report's steps and phases: their efficiencies and energy, and what those leave out."""

from __future__ import annotations

from kempnerpulse.core.config import Factors
from kempnerpulse.core.maths import product, ratio
from kempnerpulse.ledger.pricing.energy_total import HARDWARE, Hardware
from kempnerpulse.ledger.pricing.prices import STEADY, price
from kempnerpulse.ledger.run_row import LEAST_SUSPENSION_SECONDS, RunRow
from kempnerpulse.summary.model import QUANTITIES, Metered, NodeSummary, Stretch, Summary
from kempnerpulse.summary.unsampled import (
    MOST_SLACK_SECONDS,
    SLACK_FRACTION,
    missed_seconds,
    outages_of,
)

from .model import Energy
from .step_model import PhaseReport, StepReport, StretchReport
from .step_outcomes import outcome_without_record, with_records

_METERS: dict[Hardware, Metered] = {
    "gpu": "gpu_joules",
    "cpu": "cpu_joules",
    "memory": "memory_joules",
}
_SLOWEST_METER_SECONDS = 30  # A running job's RAPL may be this far behind its other samples.
_NEGLIGIBLE_FRACTION = 0.01


class Stretches:
    """Prices the steps and phases that a run's summary kept."""

    def __init__(self, summary: Summary, run: RunRow, factors: Factors, energy: Energy) -> None:
        """`energy` is the whole run's."""
        self._summary = summary
        self._run = run
        self._factors = factors
        self._energy = energy
        self._node_seconds = _node_seconds(summary)

    def steps(self) -> list[StepReport]:
        """The steps, each with its efficiencies, its energy and how it ended."""
        sampled: list[StepReport] = [
            {**self._priced(step), **outcome_without_record(step["name"], self._summary)}
            for step in self._summary["steps"]
        ]
        return with_records(sampled, self._summary["job"].get("step_records", ()))

    def phases(self) -> list[PhaseReport]:
        """The same for phases, with the energy of each token and training step that they had."""
        phases: list[PhaseReport] = []
        for phase in self._summary["phases"]:
            priced = self._priced(phase)
            phases.append(
                {
                    **priced,
                    "tokens": None if phase["tokens"] is None else round(phase["tokens"]),
                    "joules_per_token": ratio(priced["total_joules"], phase["tokens"]),
                    "steps": None if phase["steps"] is None else round(phase["steps"]),
                    "joules_per_step": ratio(priced["total_joules"], phase["steps"]),
                    "tokens_per_second": ratio(phase["tokens"], _running_seconds(priced)),
                    "seconds_per_step": ratio(_running_seconds(priced), phase["steps"]),
                }
            )
        return phases

    def _priced(self, stretch: Stretch) -> StretchReport:
        """One step or phase.

        What is modelled evenly over the run is shared by time, so that phases add up to the job.
        """
        share = ratio(stretch["node_seconds"], self._node_seconds) or 0.0
        amounts: dict[str, float | None] = {name: stretch[name] for name in QUANTITIES}
        for name in STEADY:
            amounts[name] = product(self._run[name], share)
        cpu_efficiency = ratio(stretch["cpu_seconds"], stretch["core_seconds"])
        busy_fraction = ratio(stretch["gpu_busy_seconds"], stretch["gpu_seconds"])
        if suspended_seconds := self._suspended_seconds(stretch):
            running_fraction = 1 - suspended_seconds / stretch["seconds"]
            cpu_efficiency = ratio(cpu_efficiency, running_fraction)
            shared = any(gpu["shared"] for node in self._summary["nodes"] for gpu in node["gpus"])
            if busy_fraction and not shared:
                busy_fraction = min(1.0, busy_fraction * self._run["suspension_factor"])
        return {
            "name": stretch["name"],
            "start_unix_seconds": stretch["start_unix_seconds"],
            "seconds": stretch["seconds"],
            "nodes": stretch["nodes"],
            "cpu_efficiency": cpu_efficiency,
            "gpu_busy_fraction": busy_fraction,
            "gpu_joules": stretch["gpu_joules"],
            "total_joules": price(amounts, {}, self._factors).energy.joules,
            "complete": self._was_seen_whole(stretch),
            "energy_leaves_out": [name for name in HARDWARE if self._leaves_out(stretch, name)],
            "suspended_seconds": suspended_seconds,
        }

    def _suspended_seconds(self, stretch: Stretch) -> float | None:
        """How long the job was suspended in a stretch, or None if that is not known.

        Nothing records when a suspension was, so it is known only of one that spans the run.
        """
        suspended_seconds = self._run["suspended_seconds"]
        if not suspended_seconds:
            return 0.0
        running_seconds = self._run["elapsed_seconds"] or 0
        outside_seconds = suspended_seconds + running_seconds - stretch["seconds"]
        tolerated_seconds = max(LEAST_SUSPENSION_SECONDS, _NEGLIGIBLE_FRACTION * running_seconds)
        if outside_seconds <= tolerated_seconds < stretch["seconds"] - suspended_seconds:
            return suspended_seconds
        return None

    def _was_seen_whole(self, stretch: Stretch) -> bool:
        """False if it began or ended unseen, or may have run on a node that was not sampled."""
        job = self._summary["job"]
        stopped_at = [
            job["start_unix_seconds"] + node["trends_until_seconds"]
            for node in self._summary["nodes"]
            if missed_seconds(node["trends_until_seconds"], job)
        ]
        start = stretch["start_unix_seconds"]
        if "unseen" not in stretch:  # The first release sealed or merged it, and did not say.
            if any(map(outages_of, self._summary["nodes"])):
                return False
            end = start + stretch["seconds"] + LEAST_SUSPENSION_SECONDS
            return all(at > end for at in stopped_at)
        on_every_node = stretch["nodes"] == len(job["nodes"])
        return not stretch["unseen"]["cut"] and (
            on_every_node or all(at > start for at in stopped_at)
        )

    def _leaves_out(self, stretch: Stretch, name: Hardware) -> bool:
        """Whether some energy of this hardware is not in the stretch's, which models none."""
        if name in self._energy["leaves_out"]:
            return True
        run_missed = bool(self._energy["unsampled_joules"][name])
        if "unseen" not in stretch:
            return run_missed
        seconds = stretch["unseen"]["unmetered_seconds"].get(_METERS[name], 0)
        sizeable = seconds > min(SLACK_FRACTION * stretch["seconds"], MOST_SLACK_SECONDS)
        return sizeable and (run_missed or seconds > _SLOWEST_METER_SECONDS)


def _running_seconds(stretch: StretchReport) -> float:
    """A stretch's length without the time for which it is known to have been suspended."""
    return stretch["seconds"] - (stretch["suspended_seconds"] or 0)


def _node_seconds(summary: Summary) -> float:
    """The time of all nodes, among which what is modelled evenly is shared out.

    Either sum may fall short: an imported log has no host samples, and a running job's phases may
    lack some nodes. Steps and phases end with the samples, and get no share of the time after them.
    """
    job = summary["job"]
    nodes = summary["nodes"]
    in_phases = sum(phase["node_seconds"] for phase in summary["phases"])
    sampled = max(in_phases, sum(map(_followed_seconds, nodes)))
    return sampled + sum(missed_seconds(node["trends_until_seconds"], job) for node in nodes)


def _followed_seconds(node: NodeSummary) -> float:
    """A node's sampled time with its outages, through which steps and phases go on."""
    if outages_of(node):
        return node["trends_until_seconds"] - node["trends_from_seconds"]
    return node["sampled_seconds"]
