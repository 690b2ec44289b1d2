"""Adding up what running jobs hold and use."""

from __future__ import annotations

from dataclasses import dataclass, field

from kempnerpulse.archive.store.node_files import RunNow
from kempnerpulse.core.config import Factors
from kempnerpulse.core.maths import ratio
from kempnerpulse.ledger.pricing.energy_total import HARDWARE, Hardware, cell_of

from .model import GroupRow

_GIB = 2**30


@dataclass(slots=True)
class Use:
    """The sums over some jobs' nodes. What a node does not tell is in neither side of a ratio."""

    jobs: int = 0
    jobs_without_data: int = 0
    cpus: int | None = 0  # Held, as are `gpus`. None once any part of it is unknown.
    gpus: int | None = 0
    seen_cpus: int = 0
    used_cores: float = 0.0
    seen_gpus: int = 0
    busy_gpus: float = 0.0
    memory_bytes: float | None = None
    watts: float = 0.0
    measured_watts: float = 0.0
    leaves_out: set[Hardware] = field(default_factory=set)
    age_seconds: float | None = None
    simulated: bool = False

    def add_node(self, run: RunNow, memory_bytes: float | None, factors: Factors) -> None:
        """Add a job's fresh entry of one node, on which it holds `memory_bytes`."""
        recent = run["recent"]
        cores = recent["cpu_cores"]
        if cores is not None and run["cpus"]:
            self.seen_cpus += run["cpus"]
            self.used_cores += cores
        self.seen_gpus += recent["judged_gpus"]
        self.busy_gpus += recent["gpu_busy_sum"] or 0
        if recent["memory_bytes"] is not None:
            self.memory_bytes = (self.memory_bytes or 0) + recent["memory_bytes"]
        self.simulated |= run["simulated"]
        self.watts += recent["gpu_watts"] or 0
        self.measured_watts += recent["gpu_watts"] or 0
        if recent["metered_gpus"] < recent["gpus"]:
            self.leaves_out.add("gpu")
        self._add_power("cpu", run["cpu_watts"], cores, factors.watts_per_core)
        gib = ratio(memory_bytes or recent["memory_bytes"], _GIB)
        self._add_power("memory", run["memory_watts"], gib, factors.watts_per_gib)

    def add_silent_node(self, may_have_gpus: bool) -> None:
        """Add a job's node that has no fresh entry."""
        self.leaves_out.update(name for name in HARDWARE if may_have_gpus or name != "gpu")

    def _add_power(
        self, name: Hardware, metered: float | None, amount: float | None, watts_each: float | None
    ) -> None:
        if metered is not None:
            self.watts += metered
            self.measured_watts += metered
        elif amount is not None and watts_each is not None:
            self.watts += amount * watts_each
        else:
            self.leaves_out.add(name)

    def add(self, other: Use) -> None:
        """Add other sums to these."""
        self.jobs += other.jobs
        self.jobs_without_data += other.jobs_without_data
        self.cpus = None if self.cpus is None or other.cpus is None else self.cpus + other.cpus
        self.gpus = None if self.gpus is None or other.gpus is None else self.gpus + other.gpus
        self.seen_cpus += other.seen_cpus
        self.used_cores += other.used_cores
        self.seen_gpus += other.seen_gpus
        self.busy_gpus += other.busy_gpus
        if other.memory_bytes is not None:
            self.memory_bytes = (self.memory_bytes or 0) + other.memory_bytes
        self.watts += other.watts
        self.measured_watts += other.measured_watts
        self.leaves_out |= other.leaves_out
        if other.age_seconds is not None:
            self.age_seconds = max(self.age_seconds or 0, other.age_seconds)
        self.simulated |= other.simulated

    def row(self) -> GroupRow:
        """The sums as figures."""
        return {
            "jobs": self.jobs,
            "jobs_without_data": self.jobs_without_data,
            "cpus": self.cpus,
            "gpus": self.gpus,
            "cpu_efficiency": ratio(self.used_cores, self.seen_cpus),
            "gpu_busy_fraction": ratio(self.busy_gpus, self.seen_gpus),
            "age_seconds": self.age_seconds,
            "memory_bytes": self.memory_bytes,
            "idle_cores": max(0.0, self.seen_cpus - self.used_cores) if self.seen_cpus else None,
            "idle_gpus": max(0.0, self.seen_gpus - self.busy_gpus) if self.seen_gpus else None,
            "power_watts": self.watts or None,
            "measured_power_fraction": ratio(self.measured_watts, self.watts),
            "power_leaves_out": cell_of(self.leaves_out) if self.leaves_out else None,
            "simulated": self.simulated,
        }
