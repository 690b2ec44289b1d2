"""`kpulse calibrate` as a function. docs/calibration.md has the method and the public names.

The controller never loads a GPU's driver: whatever touches one is a child, which it can end.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.core.config import Settings, load_settings, personal_store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.calibration import (
    AllocationJson,
    Evidence,
    IdleEvidence,
    ReportJson,
    SettingsJson,
    Status,
)
from kempnerpulse.sampler.tuning import IdlePower, Tuning, fingerprint
from kempnerpulse.sources.host.topology import Topology, describe_machine

from .bench import Bench
from .idle_check import Observation, observe
from .plan import LEVELS, ORDER, SINGLE_CPU, Candidate, Level, candidates, nested
from .published import Generations
from .table import Row, allocation_json, settings_json
from .trial import Inconclusive, Trial, finest_interval_seconds, scaled_slowdowns

_CLOSING_SECONDS = 0.75  # Kept back from the budget, to end the children and to publish.
_WHOLE_SHARE = 0.6  # Of the time, for the whole allocation where nested ones follow.

# The check that the node is quiet.
_IDLE_CHECK_SHARE = 0.04  # Of the budget.
_SHORTEST_IDLE_CHECK_SECONDS = 1.0  # The kernel counts load in steps of 10 ms.
_LONGEST_IDLE_CHECK_SECONDS = 10.0
_MOST_IDLE_CHECKS = 3


class CalibrationError(KpulseError, ValueError):
    """A calibration that cannot be run as asked."""


@dataclass(frozen=True)
class CalibrationReport:
    """What a calibration measured, chose and published."""

    level: str
    status: Status
    fingerprint: str
    allocation: AllocationJson
    chosen: SettingsJson = field(default_factory=SettingsJson)
    builtin: SettingsJson = field(default_factory=SettingsJson)
    evidence: Evidence = field(default_factory=Evidence)
    reason: str = ""
    seconds: float = 0.0
    path: Path | None = None

    def as_dict(self) -> ReportJson:
        """A copy of the report in plain JSON values."""
        plain = ReportJson(
            level=self.level,
            status=self.status,
            fingerprint=self.fingerprint,
            allocation=self.allocation,
            chosen=self.chosen,
            builtin=self.builtin,
            evidence=self.evidence,
            reason=self.reason,
            seconds=self.seconds,
            path=None if self.path is None else str(self.path),
        )
        return deepcopy(plain)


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
    run = _Calibration(replace(LEVELS[level], budget=budget), began, settings, environ, progress)
    try:
        report = run.calibrate(cpus)
    except OSError as error:
        place = error.filename or run.generations.directory
        raise CalibrationError(f"Cannot calibrate: {place}: {error.strerror}.") from error
    return replace(report, seconds=time.monotonic() - began)


class _Measured(NamedTuple):
    """One allocation's report, and the row to publish for it unless it was inconclusive."""

    report: CalibrationReport
    row: Row | None


class _Calibration:
    """One call of `calibrate`: the whole allocation, then the nested ones, then publication."""

    def __init__(
        self,
        level: Level,
        began: float,
        settings: Settings,
        environ: Mapping[str, str],
        progress: Callable[[str], None] | None,
    ) -> None:
        self._level = level
        self._settings = settings
        self._environ = environ
        self._deadline = began + level.budget - _CLOSING_SECONDS
        self._progress = progress or (lambda text: None)
        self._topology = Topology.read()
        self._machine = describe_machine(self._topology)
        self.generations = Generations(settings, personal_store(environ), self._machine)

    def calibrate(self, cpus: Sequence[int]) -> CalibrationReport:
        """The whole allocation's report, which holds those of the nested ones."""
        with self.generations.hold() as free:
            if not free:
                reason = "another calibration is running on this node"
                return self._report(cpus, "held", reason, Evidence(machine=self._machine))
            seen = self._check_idle(cpus)
            subsets = nested(self._topology, cpus) if ORDER[self._level.name] else []
            whole = self._measure(cpus, seen, _WHOLE_SHARE if subsets else 1, is_whole=True)
            measured = [whole]
            if subsets and whole.row is None:
                reason = "the whole allocation was inconclusive"
                whole.report.evidence["skipped"].append({"stage": "nested", "reason": reason})
                subsets = []
            for done, subset in enumerate(subsets):
                self._progress(f"Nested allocation {self._topology.classify(subset).key}")
                share = 1 / (len(subsets) - done)
                measured.append(self._measure(subset, seen, share, is_whole=False))
            (report, *nested_reports), took_idle = self._publish(measured, seen.idle)
        report.evidence["idle"]["published"] = took_idle
        report.evidence["nested"] = [one.as_dict() for one in nested_reports]
        return report

    def _check_idle(self, cpus: Sequence[int]) -> Observation:
        seconds = _IDLE_CHECK_SHARE * self._level.budget
        seconds = min(max(seconds, _SHORTEST_IDLE_CHECK_SECONDS), _LONGEST_IDLE_CHECK_SECONDS)
        if time.monotonic() + seconds > self._deadline:  # Nor will any stage fit.
            return Observation(None, None, IdlePower(), "too little time")
        self._progress("Checking that the node is quiet")
        seen = observe(cpus, seconds)
        # What runs now may be gone in a moment. The checks may take a quarter of the time.
        checks = min(_MOST_IDLE_CHECKS, int(self._level.budget / seconds / 4))
        for _ in range(1, checks):
            if seen.disturbed:
                seen = observe(cpus, seconds)
        return seen

    def _measure(
        self, cpus: Sequence[int], seen: Observation, share: float, is_whole: bool
    ) -> _Measured:
        """Calibrate one allocation in `share` of the time left. Nothing is published yet."""
        began = time.monotonic()
        allocation = self._topology.classify(cpus)
        fastest_cpus = len(self._topology.fastest & set(cpus))
        tried = candidates(self._level, allocation, None, fastest_cpus)
        status: Status = "published"
        with closing(Bench(cpus, self._environ, self._deadline)) as bench:
            trial = Trial(self._level, bench, self._deadline, self._progress)
            if len(cpus) == 1:
                trial.skip("placement", SINGLE_CPU)
            try:
                if is_whole:
                    trial.probe()
                if seen.busy:  # The workloads would slow down whoever is there.
                    load = f"{seen.busiest_cpu_fraction:.0%} of a CPU"
                    raise trial.skip("selection", f"the machine is busy: other work uses {load}")
                winner, reason = trial.choose(tried, began + (self._deadline - began) * share)
            except Inconclusive as why:
                status = "inconclusive"
                winner, reason = Candidate(), str(why)
        evidence = Evidence(cpus=list(cpus)) | trial.evidence
        if is_whole:
            evidence |= self._node_evidence(evidence, seen)
        report = replace(
            self._report(cpus, status, reason, evidence),
            chosen=settings_json(winner.tuning),
            seconds=time.monotonic() - began,
        )
        row = Row(allocation, winner.tuning, evidence) if status == "published" else None
        return _Measured(report, row)

    def _node_evidence(self, measured: Evidence, seen: Observation) -> Evidence:
        """What only the whole allocation's report has: the node, and what follows for the site."""
        site = self._settings.sampler
        probes = measured.get("probes")
        budget_fraction = site.overhead_budget_fraction
        allowed_cores = budget_fraction * len(measured["cpus"])
        intervals_seconds = site.interval_seconds, site.late_interval_seconds
        return Evidence(
            machine=self._machine,
            store="site" if self.generations.for_site else "personal",
            busy_fraction=seen.busy_fraction,
            idle=IdleEvidence(
                cpu_watts=seen.idle.cpu_watts,
                memory_watts=seen.idle.memory_watts,
                reason=seen.idle_reason or None,
            ),
            scaled_slowdowns=scaled_slowdowns(measured["slowdown"], intervals_seconds),
            probes=probes,
            overhead_budget_fraction=budget_fraction,
            finest_interval_seconds=finest_interval_seconds(probes, allowed_cores),
            finest_interval_one_cpu_seconds=finest_interval_seconds(probes, budget_fraction),
        )

    def _publish(
        self, measured: Sequence[_Measured], idle: IdlePower
    ) -> tuple[list[CalibrationReport], bool]:
        """The reports as they turned out, and whether the idle power was published."""
        rows = [one.row for one in measured if one.row]
        if not rows:
            return [one.report for one in measured], False
        self._progress("Publishing")
        publication = self.generations.publish(self._level.name, rows, idle)
        reports = []
        for report, row in measured:
            if row is None:
                reports.append(report)
            elif level := publication.deeper_levels.get(row.allocation.key):
                reason = f"this allocation keeps its {level} calibration, which is deeper"
                reports.append(replace(report, status="inconclusive", reason=reason))
            else:
                reports.append(replace(report, path=publication.path))
        return reports, publication.took_idle

    def _report(
        self, cpus: Sequence[int], status: Status, reason: str, evidence: Evidence
    ) -> CalibrationReport:
        """A report that has chosen the built-in settings."""
        allocation = self._topology.classify(cpus)
        return CalibrationReport(
            level=self._level.name,
            status=status,
            fingerprint=fingerprint(self._machine),
            allocation={"key": allocation.key, **allocation_json(allocation)},
            chosen=settings_json(Tuning()),
            builtin=settings_json(Tuning()),
            evidence=evidence,
            reason=reason,
        )
