"""A run as the rules see it: only the samples that can be trusted, and the price of waste."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from kempnerpulse.core.config import FindingSettings
from kempnerpulse.core.maths import mean, product, total
from kempnerpulse.core.units import size
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.summary.model import Report

from .needs import Needs, idle_nodes, memory_limit_bytes

Waste = dict[str, float | None]

_MOST_NAMED = 4


class Line(NamedTuple):
    option: str
    reason: str
    certain: bool = True


class Finding(NamedTuple):
    id: str
    title: str
    evidence: str
    action: str
    waste: Waste
    lines: Sequence[Line] = ()
    hides: Sequence[str] = ()  # Its symptoms.
    fault: Literal["job", "node"] = "job"


class Case:
    def __init__(self, report: Report, limits: FindingSettings, needs: Needs) -> None:
        self.report, self.limits, self.needs = report, limits, needs
        self.job = job = report["job"]
        self.seconds: float = job["elapsed_seconds"] or 0
        self.long_enough = self.seconds > 0 and self.seconds >= limits.min_runtime_seconds
        self.completed = job["state"] == "COMPLETED"
        # What a job that failed, or still runs, has not used yet says little of what it needs.
        self.ran_its_course = job["state"] in ("COMPLETED", "TIMEOUT")
        self.has_gpus = bool(job["gpus"] or report["gpus"])
        self.memory_limit_bytes = memory_limit_bytes(report)
        # Samples go on while a job is suspended, and would show it as idle.
        held = (job["end_unix_seconds"] or 0) - (job["start_unix_seconds"] or 0)
        awake = held - self.seconds < max(limits.idle_run_fraction * self.seconds, 5)
        least, coverage = limits.min_coverage_fraction, report["coverage"]
        self.nodes: list[Report] = []
        self.gpus: list[Report] = []
        if awake and (coverage["host_fraction"] or 0) >= least and not report["missing_nodes"]:
            self.nodes = [
                n for n in report["nodes"] if n["coverage_fraction"] >= least and n["activity"]
            ]
        if awake and (coverage["gpu_fraction"] or 0) >= least:
            self.gpus = [
                gpu
                for gpu in report["gpus"]
                if gpu["activity"]
                and not gpu["shared"]
                and gpu["sampled_seconds"] >= least * self.seconds
            ]
        self.used_gpus = [g for g in self.gpus if g["busy_fraction"] >= limits.idle_gpu_fraction]
        idle = {node["name"] for node in idle_nodes(report, limits)}
        self.used_nodes = [node for node in self.nodes if node["name"] not in idle]
        self.accounted = not report["profiled"] and report["cpu"]["efficiency"] is not None
        self.judged = self.long_enough and bool(
            self.gpus if self.has_gpus else self.nodes or self.accounted
        )

    @property
    def workers(self) -> list[Report]:
        """What the job is there for: its GPUs if it has any, else its nodes."""
        return self.used_gpus if self.has_gpus else self.used_nodes

    def idle_edge_seconds(self, edge: Literal["start", "tail"]) -> float:
        """How long every worker was idle at that end of the run, if that is long."""
        idle = min((w["activity"][f"idle_{edge}_seconds"] for w in self.workers), default=0.0)
        return idle if self.is_long(idle, self.limits.idle_seconds) else 0.0

    def is_long(self, seconds: float, least_seconds: float) -> bool:
        return seconds > 0 and seconds >= max(
            least_seconds, self.limits.idle_run_fraction * self.seconds
        )

    @property
    def activities(self) -> list[Report]:
        """Of every GPU and node in use, if the nodes' are known."""
        return [one["activity"] for one in (*self.used_gpus, *self.used_nodes) if self.nodes]

    @cached_property
    def standstill_seconds(self) -> float:
        """Where the longest pauses of all GPUs and nodes overlap, if that is long."""
        starts = [activity["longest_pause_unix_seconds"] for activity in self.activities]
        if not starts or None in starts:
            return 0.0
        ends = (
            a["longest_pause_unix_seconds"] + a["longest_pause_seconds"] for a in self.activities
        )
        seconds = float(min(ends) - max(starts))
        return seconds if self.is_long(seconds, self.limits.hang_seconds) else 0.0

    @property
    def may_be_learning(self) -> bool:
        """False if the GPUs are known to have run no Python."""
        programs = [name for node in self.report["nodes"] for name in node["gpu_executables"]]
        return not programs or any(name.startswith("python") for name in programs)

    @cached_property
    def working_seconds(self) -> float:
        idle = self.idle_edge_seconds("start") + self.idle_edge_seconds("tail")
        idle += self.standstill_seconds
        return max(self.seconds - idle, self.seconds / 1000)

    def while_working(self, fraction: float | None) -> float:
        """A mean over the run, as a mean over all but its long idle start, tail and pause."""
        return min(1.0, (fraction or 0) * self.seconds / self.working_seconds)

    def gpu_mean(self, key: str) -> float | None:
        values = [gpu[key] for gpu in self.used_gpus]
        return None if None in values else mean(values)

    def per_node(self, size_bytes: float | None) -> str:
        return size(size_bytes) + " a node" * ((self.job["node_count"] or 1) > 1)

    def gpu_names(self, gpus: Sequence[Report]) -> str:
        many_nodes = len(self.job["nodes"]) > 1
        return f"GPU{'s' * (len(gpus) > 1)} " + listed([gpu_name(gpu, many_nodes) for gpu in gpus])

    def waste(
        self,
        gpu_seconds: float | None = None,
        core_seconds: float | None = None,
        joules: float | None = None,
        gib_seconds: float | None = None,
    ) -> Waste:
        """`joules` is before PUE. What cannot be told from the samples stays None."""
        factors = self.report["factors"]
        gpu_hours, core_hours = product(gpu_seconds, 1 / 3600), product(core_seconds, 1 / 3600)
        kwh = product(joules, (factors["pue"] or 1) / JOULES_PER_KWH)
        charges = (gpu_hours, "per_gpu_hour"), (core_hours, "per_core_hour"), (kwh, "per_kwh")
        return {
            "gpu_hours": gpu_hours,
            "core_hours": core_hours,
            "memory_gib_hours": product(gib_seconds, 1 / 3600),
            "energy_kwh": kwh,
            "co2_grams": product(kwh, self.report["carbon"]["grams_per_kwh"]),
            "cost": total(product(amount, factors[rate]) for amount, rate in charges),
        }

    def idle_gpu_waste(
        self, idle: Sequence[tuple[Report, float]], core_seconds: float | None = None
    ) -> Waste:
        """For GPUs and their idle seconds, at the power that each was seen to draw when idle."""
        joules = total(product(seconds, gpu["idle_watts"]) for gpu, seconds in idle)
        return self.waste(total(seconds for _, seconds in idle), core_seconds, joules)

    def whole_run_waste(self) -> Waste:
        joules = product(
            self.report["energy"]["total_joules"], 1 / (self.report["factors"]["pue"] or 1)
        )
        held = (product(self.job[kind] or None, self.seconds) for kind in ("gpus", "cpus"))
        return self.waste(next(held), next(held), joules)


def gpu_name(gpu: Report, with_node: bool) -> str:
    instance = "" if gpu["mig_instance"] is None else f".{gpu['mig_instance']}"
    return f"{gpu['node']}:" * with_node + f"{gpu['index']}{instance}"


def listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
