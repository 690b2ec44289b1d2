"""What a rule is given and what it returns: a `Case`, and a `Finding`."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from kempnerpulse.core.finding_settings import FindingSettings
from kempnerpulse.core.maths import mean, product, total
from kempnerpulse.core.units import size
from kempnerpulse.ledger.pricing.energy_total import Hardware
from kempnerpulse.ledger.pricing.prices import JOULES_PER_KWH
from kempnerpulse.reports.finding_model import FindingId, Waste
from kempnerpulse.reports.model import GpuReport, NodeReport, Report
from kempnerpulse.reports.wording import gpu_name, listed
from kempnerpulse.summary.gpu_model import Activity

from .needs import Needs, idle_node_names, memory_limit_bytes

MIB = 2**20
GIB = 2**30

GpuFraction = Literal["busy_fraction", "sm_fraction", "tensor_fraction", "fp64_fraction"]

_CLOCK_SLACK_SECONDS = 5


class Line(NamedTuple):
    """An `#SBATCH` option that a finding suggests."""

    option: str
    reason: str
    certain: bool = True


class Finding(NamedTuple):
    """What a rule found in one run."""

    title: str
    evidence: str
    action: str
    waste: Waste
    lines: Sequence[Line] = ()
    also_hides: Sequence[FindingId] = ()  # Symptoms in this run, beyond those of its rule.
    at_stake: Waste | None = None  # What it is ranked by, if samples show only a part of its waste.
    during_unix_seconds: tuple[float, float] | None = None  # Of a hang. None: until the end.


class SampledGpu(NamedTuple):
    """A GPU whose samples can be trusted, with the figures that every such GPU has."""

    report: GpuReport
    busy_fraction: float
    activity: Activity


class SampledNode(NamedTuple):
    """A node whose samples can be trusted, with the figures that every such node has."""

    report: NodeReport
    activity: Activity


class Case:
    """One run as the rules see it.

    `nodes` and `gpus` hold only those whose samples can be trusted, so a rule that reads them says
    nothing about a run that was thinly sampled. `used_nodes` and `used_gpus` are those that worked.
    """

    def __init__(self, report: Report, limits: FindingSettings, needs: Needs) -> None:
        self.report = report
        self.limits = limits
        self.needs = needs
        self.job = job = report["job"]
        self.seconds = job["elapsed_seconds"] or 0
        self.long_enough = self.seconds > 0 and self.seconds >= limits.min_runtime_seconds
        # Any other job may not have reached the part that needs its resources.
        self.completed = job["state"] == "COMPLETED"
        self.has_gpus = bool(job["gpus"] or report["gpus"])
        # Advice about requests and other jobs means nothing on a laptop, or for an imported log.
        self.is_slurm_job = job["source"] not in ("run", "import") or job["cluster"] != "local"
        held_seconds = (job["end_unix_seconds"] or 0) - (job["start_unix_seconds"] or 0)
        self.suspended_seconds = held_seconds - self.seconds
        self.tolerated_suspension_seconds = max(
            limits.idle_run_fraction * self.seconds, _CLOCK_SLACK_SECONDS
        )
        self.was_suspended = self.suspended_seconds >= self.tolerated_suspension_seconds
        self.memory_limit_bytes = memory_limit_bytes(report)
        self.nodes = self._sampled_nodes()
        self.gpus = self._sampled_gpus()
        idle = idle_node_names(report, limits)
        self.used_nodes = [node for node in self.nodes if node.report["name"] not in idle]
        self.used_gpus = [gpu for gpu in self.gpus if gpu.busy_fraction >= limits.idle_gpu_fraction]
        has_cpu_time = report["cpu"]["efficiency"] is not None and not report["cpu"]["implausible"]
        self.accounting_only = not report["profiled"] and has_cpu_time
        evidence = self.gpus if self.has_gpus else self.nodes or self.accounting_only
        self.judged = self.long_enough and bool(evidence)

    def _samples_are_trusted(self, coverage_fraction: float | None) -> bool:
        """True if they cover enough of the run, and the job was not suspended for long.

        Samples go on while a job is suspended, and would show it as idle.
        """
        is_covered = (coverage_fraction or 0) >= self.limits.min_coverage_fraction
        return is_covered and not self.was_suspended

    def _sampled_nodes(self) -> list[SampledNode]:
        trusted = self._samples_are_trusted(self.report["coverage"]["host_fraction"])
        if not trusted or self.report["missing_nodes"]:
            return []
        return [
            SampledNode(node, node["activity"])
            for node in self.report["nodes"]
            if node["activity"] and node["coverage_fraction"] >= self.limits.min_coverage_fraction
        ]

    def _sampled_gpus(self) -> list[SampledGpu]:
        if not self._samples_are_trusted(self.report["coverage"]["gpu_fraction"]):
            return []
        return [
            SampledGpu(gpu, gpu["busy_fraction"], gpu["activity"])
            for gpu in self.report["gpus"]
            if gpu["activity"]
            and gpu["busy_fraction"] is not None
            and not gpu["shared"]
            and gpu["sampled_seconds"] >= self.limits.min_coverage_fraction * self.seconds
        ]

    @property
    def main_activities(self) -> list[Activity]:
        """The activity of each used GPU or, for a job without GPUs, of each used node.

        One that was never active is left out: it has no work for idle time to come before or after.
        """
        used = self.used_gpus if self.has_gpus else self.used_nodes
        return [one.activity for one in used if one.activity["active_seconds"]]

    @property
    def all_activities(self) -> list[Activity]:
        """The activity of every used GPU and node. It is empty unless the nodes' is known."""
        if not self.nodes:
            return []
        return [gpu.activity for gpu in self.used_gpus] + [n.activity for n in self.used_nodes]

    def is_long(self, seconds: float, least_seconds: float) -> bool:
        """True if this time reaches `least_seconds`, and is a sizeable part of the run too."""
        least_seconds = max(least_seconds, self.limits.idle_run_fraction * self.seconds)
        return seconds > 0 and seconds >= least_seconds

    @property
    def idle_start_seconds(self) -> float:
        """How long the job took to start its main work, or 0 if that was not long."""
        seconds = min((one["idle_start_seconds"] for one in self.main_activities), default=0.0)
        return seconds if self.is_long(seconds, self.limits.idle_seconds) else 0.0

    @property
    def idle_tail_seconds(self) -> float:
        """How long the job went on after its main work, or 0 if that was not long."""
        seconds = min((one["idle_tail_seconds"] for one in self.main_activities), default=0.0)
        return seconds if self.is_long(seconds, self.limits.idle_seconds) else 0.0

    @cached_property
    def common_pause_seconds(self) -> float:
        """How long the longest pauses of all GPUs and nodes overlap, or 0 if that is not long."""
        starts: list[float] = []
        ends: list[float] = []
        for activity in self.all_activities:
            start = activity["longest_pause_unix_seconds"]
            if start is None:
                return 0.0
            starts.append(start)
            ends.append(start + activity["longest_pause_seconds"])
        seconds = min(ends) - max(starts) if starts else 0.0
        return seconds if self.is_long(seconds, self.limits.hang_seconds) else 0.0

    @cached_property
    def working_seconds(self) -> float:
        """The run's length without its long idle start, tail and pause. It is never 0."""
        idle_seconds = self.idle_start_seconds + self.idle_tail_seconds + self.common_pause_seconds
        return max(self.seconds - idle_seconds, self.seconds / 1000)

    def while_working(self, fraction: float | None) -> float:
        """A mean over the whole run, turned into a mean over `working_seconds`."""
        return min(1.0, (fraction or 0) * self.seconds / self.working_seconds)

    @property
    def may_be_machine_learning(self) -> bool:
        """False if the GPUs are known to have run no Python."""
        programs = [name for node in self.report["nodes"] for name in node["gpu_executables"]]
        return not programs or any(name.startswith("python") for name in programs)

    def gpu_mean(self, key: GpuFraction) -> float | None:
        """The mean of a fraction over the used GPUs, or None unless all of them measured it."""
        values = [gpu.report[key] for gpu in self.used_gpus]
        return None if None in values else mean(values)

    def size_per_node(self, size_bytes: float | None) -> str:
        """A size in words, with "a node" after it if the job has several."""
        several_nodes = (self.job["node_count"] or 1) > 1
        return f"{size(size_bytes)} a node" if several_nodes else size(size_bytes)

    @property
    def the_gpus(self) -> str:
        """The used GPUs as the subject of a title."""
        return "The GPU" if len(self.used_gpus) == 1 else "The GPUs"

    def gpu_names(self, gpus: Sequence[GpuReport]) -> str:
        """The GPUs as the subject of a sentence, such as "GPUs 0 and 1"."""
        noun = "GPUs" if len(gpus) > 1 else "GPU"
        return f"{noun} {listed([gpu_name(gpu, self.job) for gpu in gpus])}"

    def waste(
        self,
        gpu_seconds: float | None = None,
        core_seconds: float | None = None,
        joules: float | None = None,
        gib_seconds: float | None = None,
        *,
        unsampled_joules: float = 0.0,
        leaves_out: Sequence[Hardware] = (),
    ) -> Waste:
        """These amounts, priced. Leave out what the samples cannot tell.

        `joules` is before PUE, and `unsampled_joules` is its part for time without samples.
        `leaves_out` is the hardware whose energy the finding counts, but does not wholly know.
        """
        factors = self.report["factors"]
        gpu_hours = product(gpu_seconds, 1 / 3600)
        core_hours = product(core_seconds, 1 / 3600)
        kwh_per_joule = (factors["pue"] or 1) / JOULES_PER_KWH
        kwh = product(joules, kwh_per_joule)
        charges = (
            product(gpu_hours, factors["per_gpu_hour"]),
            product(core_hours, factors["per_core_hour"]),
            product(product(gib_seconds, 1 / 3600), factors["per_gib_hour"]),
            product(kwh, factors["per_kwh"]),
        )
        return {
            "gpu_hours": gpu_hours,
            "core_hours": core_hours,
            "memory_gib_hours": product(gib_seconds, 1 / 3600),
            "energy_kwh": kwh,
            "co2_grams": product(kwh, self.report["carbon"]["grams_per_kwh"]),
            "cost": total(charges),
            "unsampled_kwh": None if kwh is None else unsampled_joules * kwh_per_joule,
            "energy_leaves_out": list(leaves_out),
            "cost_leaves_out": list(leaves_out) if factors["per_kwh"] else [],
        }

    def idle_gpu_waste(
        self, idle: Sequence[tuple[SampledGpu, float]], core_seconds: float | None = None
    ) -> Waste:
        """The waste of GPUs and their idle seconds, at the power that each drew when idle."""
        joules = total(product(seconds, gpu.report["idle_watts"]) for gpu, seconds in idle)
        lacks_power = any(seconds and gpu.report["idle_watts"] is None for gpu, seconds in idle)
        return self.waste(
            gpu_seconds=total(seconds for _, seconds in idle),
            core_seconds=core_seconds,
            joules=joules,
            leaves_out=["gpu"] if lacks_power else [],
        )

    def whole_run_waste(self) -> Waste:
        """The waste of a run that produced nothing."""
        pue = self.report["factors"]["pue"] or 1
        energy = self.report["energy"]
        return self.waste(
            gpu_seconds=product(self.job["gpus"] or None, self.seconds),
            core_seconds=product(self.job["cpus"] or None, self.seconds),
            joules=product(energy["total_joules"], 1 / pue),
            unsampled_joules=sum(energy["unsampled_joules"].values()),
            leaves_out=energy["leaves_out"],
        )
