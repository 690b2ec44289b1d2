"""`kpulse calibrate` as a function. docs/calibration.md has the method and the public names.

The controller never loads NVML: whatever touches a driver is a child, which it can end.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from kempnerpulse.core.config import Settings, load_settings, personal_store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sampler.tuning import IdlePower, Tuning, fingerprint
from kempnerpulse.sources.host.topology import Topology, describe_machine

from .bench import Bench
from .idle_check import Observation, observe
from .plan import (
    LEVELS,
    ORDER,
    SINGLE_CPU,
    Candidate,
    Level,
    candidates,
    nested,
)
from .published import Generations, Row
from .trial import Inconclusive, Trial, finest_interval_seconds, scaled_slowdowns

_CLOSING_SECONDS = 0.75  # Of the budget: to end the children and to publish.
_LOOK_SHARE, _LOOKS = 0.04, 3
_SHORTEST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 1.0, 10.0  # The kernel counts load in 10 ms.
_OWN_SHARE = 0.6  # Of the time, where nested allocations follow. They count only if it succeeds.


class CalibrationError(KpulseError, ValueError):
    """A calibration that cannot be run as asked."""


@dataclass(frozen=True)
class CalibrationReport:
    """What a calibration measured, chose and published."""

    level: str
    status: str  # "published", "inconclusive" or "held".
    fingerprint: str
    allocation: Mapping[str, object]
    chosen: Mapping[str, object] = field(default_factory=dict)
    builtin: Mapping[str, object] = field(default_factory=dict)
    evidence: Mapping[str, Any] = field(default_factory=dict)
    reason: str = ""
    seconds: float = 0.0
    path: Path | None = None

    def as_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return asdict(self) | {"path": None if self.path is None else str(self.path)}


def calibrate(
    level: str = "standard",
    budget: float | None = None,
    *,
    environ: Mapping[str, str] | None = None,
    cpus: Sequence[int] | None = None,
    progress: Callable[[str], None] | None = None,
) -> CalibrationReport:
    """Measure the sampler on `cpus`, by default this process's, and publish its best settings.

    `budget` is the deadline in seconds, by default the level's. `environ` names the configuration
    and the store, and is what the children get. `progress` is told as each stage starts.
    """
    began = time.monotonic()
    if level not in LEVELS:
        raise CalibrationError(f"{level!r} is not a level. Choose from {', '.join(LEVELS)}.")
    budget = LEVELS[level].budget if budget is None else budget
    if not 0 < budget < math.inf:
        raise CalibrationError(f"The budget must be a positive number of seconds, not {budget}.")
    allowed = os.sched_getaffinity(0)
    cpus = sorted(allowed if cpus is None else set(cpus))
    if not cpus or not allowed.issuperset(cpus):
        raise CalibrationError(f"The CPUs must be among this process's, {sorted(allowed)}.")
    environ = dict(os.environ if environ is None else environ)
    settings = load_settings(environ.get("KPULSE_CONFIG"), environ.get("KPULSE_STORE"))
    run = _Run(replace(LEVELS[level], budget=budget), began, settings, environ, progress)
    try:
        report = run.calibrate(cpus)
    except OSError as error:
        place = error.filename or run.generations.directory
        raise CalibrationError(f"Cannot calibrate: {place}: {error.strerror}.") from error
    return replace(report, seconds=time.monotonic() - began)


class _Run:
    def __init__(
        self,
        level: Level,
        began: float,
        settings: Settings,
        environ: Mapping[str, str],
        progress: Callable[[str], None] | None,
    ) -> None:
        self._level, self._settings, self._environ = level, settings, environ
        self._deadline = began + level.budget - _CLOSING_SECONDS
        self._progress = progress or (lambda text: None)
        self._topology = Topology.read()
        self._machine = describe_machine(self._topology)
        self.generations = Generations(settings, personal_store(environ), self._machine)

    def calibrate(self, cpus: Sequence[int]) -> CalibrationReport:
        with self.generations.hold() as free:
            if not free:
                reason = "another calibration is running on this node"
                return self._report(cpus, "held", reason, {"machine": self._machine})
            seen = self._look(cpus)
            inner = nested(self._topology, cpus) if ORDER[self._level.name] else []
            own = self._measure(cpus, seen, _OWN_SHARE if inner else 1, outermost=True)
            reports = [own]
            if inner and own.status != "published":
                reason, inner = "the whole allocation was inconclusive", []
                own.evidence["skipped"].append({"stage": "nested", "reason": reason})
            for done, subset in enumerate(inner):
                self._progress(f"Nested allocation {self._topology.classify(subset).key}")
                reports.append(
                    self._measure(subset, seen, 1 / (len(inner) - done), outermost=False)
                )
            (own, *others), took_idle = self._publish(reports, seen.idle)
        outcome = {
            "idle": own.evidence["idle"] | {"published": took_idle},
            "nested": [report.as_dict() for report in others],
        }
        return replace(own, evidence={**own.evidence, **outcome})

    def _look(self, cpus: Sequence[int]) -> Observation:
        seconds = _LOOK_SHARE * self._level.budget
        seconds = min(max(seconds, _SHORTEST_LOOK_SECONDS), _LONGEST_LOOK_SECONDS)
        if time.monotonic() + seconds > self._deadline:  # Nor will any stage fit.
            return Observation(None, None, IdlePower(), "too little time")
        self._progress("Checking that the node is quiet")
        seen = observe(cpus, seconds)
        # What runs now may be gone in a moment. Looking again must leave most of the time.
        for _ in range(1, min(_LOOKS, int(self._level.budget / seconds / 4))):
            if seen.disturbed:
                seen = observe(cpus, seconds)
        return seen

    def _measure(
        self, cpus: Sequence[int], seen: Observation, share: float, outermost: bool
    ) -> CalibrationReport:
        """One allocation, in its share of the time left. "published" is so far a proposal."""
        began, allocation = time.monotonic(), self._topology.classify(cpus)
        field = candidates(self._level, allocation, None, len(self._topology.fastest & set(cpus)))
        with closing(Bench(cpus, self._environ, self._deadline)) as bench:
            trial = Trial(self._level, bench, self._deadline, self._progress)
            if len(cpus) == 1:
                trial.skip("placement", SINGLE_CPU)
            try:
                if outermost:
                    trial.probe()
                if seen.busy:  # The workloads would slow down whoever is there.
                    load = f"{seen.busiest_cpu_fraction:.0%} of a CPU"
                    raise trial.skip("selection", f"the machine is busy: other work uses {load}")
                winner, reason = trial.choose(field, began + (self._deadline - began) * share)
                status = "published"
            except Inconclusive as why:
                winner, status, reason = Candidate(), "inconclusive", str(why)
        evidence = {"cpus": list(cpus), **trial.evidence}
        if outermost:
            evidence |= self._findings(evidence, seen)
        report = self._report(cpus, status, reason, evidence)
        return replace(report, chosen=winner.tuning._asdict(), seconds=time.monotonic() - began)

    def _findings(self, evidence: Mapping[str, Any], seen: Observation) -> dict[str, object]:
        site, probes, cpus = self._settings.sampler, evidence.get("probes"), len(evidence["cpus"])
        fraction = site.overhead_budget_fraction
        intervals = site.interval_seconds, site.late_interval_seconds
        return {
            "machine": self._machine,
            "store": "site" if self.generations.for_site else "personal",
            "busy_fraction": seen.busy_fraction,
            "idle": seen.idle._asdict() | {"reason": seen.idle_reason or None},
            "scaled_slowdowns": scaled_slowdowns(evidence["slowdown"], intervals),
            "probes": probes,
            "overhead_budget_fraction": fraction,
            "finest_interval_seconds": probes and finest_interval_seconds(probes, fraction * cpus),
            "finest_interval_one_cpu_seconds": probes and finest_interval_seconds(probes, fraction),
        }

    def _publish(
        self, reports: list[CalibrationReport], idle: IdlePower
    ) -> tuple[list[CalibrationReport], bool]:
        """The reports as they turned out, and whether the idle power was published."""
        rows = {
            at: Row(self._topology.classify(r.evidence["cpus"]), _tuning(r), r.evidence)
            for at, r in enumerate(reports)
            if r.status == "published"
        }
        if not rows:
            return reports, False
        self._progress("Publishing")
        path, deeper, took_idle = self.generations.publish(self._level.name, [*rows.values()], idle)
        for at, row in rows.items():
            if standing := deeper.get(row.allocation.key):
                reason = f"this allocation keeps its {standing} calibration, which is deeper"
                reports[at] = replace(reports[at], status="inconclusive", reason=reason)
            else:
                reports[at] = replace(reports[at], path=path)
        return reports, took_idle

    def _report(
        self, cpus: Sequence[int], status: str, reason: str, evidence: Mapping[str, object]
    ) -> CalibrationReport:
        allocation, key = self._topology.classify(cpus), fingerprint(self._machine)
        described = {"key": allocation.key, **allocation._asdict()}
        chosen, builtin = Tuning()._asdict(), Tuning()._asdict()
        return CalibrationReport(
            self._level.name, status, key, described, chosen, builtin, evidence, reason
        )


def _tuning(report: CalibrationReport) -> Tuning:
    return Tuning._make(report.chosen.values())
