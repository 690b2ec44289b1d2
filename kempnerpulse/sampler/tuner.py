"""Where and how this sampler runs: a tuning, applied to an allocation that may change."""

from __future__ import annotations

import os
from contextlib import suppress

from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import cpus_on_node, job_from_environment
from kempnerpulse.core.log import Log
from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.core.slurm_syntax import parse_int
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.scope import JobScope
from kempnerpulse.sources.host.system import pin

from .idle_power import IdleAgreement
from .tuning import IdlePower, Lookup, Tuning


class Tuner:
    """Pins the sampler and sets its scheduling class, as the calibration and the job allow."""

    def __init__(self, scope: JobScope, settings: Settings, log: Log, fixed: Tuning | None) -> None:
        self.tuning, self.source = fixed or Tuning(), "built-in"
        self.idle: IdlePower | None = None  # None until it is settled.
        self._scope, self._log = scope, log
        spool = settings.spool if isinstance(scope, JobCgroup) and not fixed else None
        self._lookup = None if fixed else Lookup(settings, log, spool)
        self._agreement = IdleAgreement(spool) if spool else None
        self._granted_cpus = _granted_cpus()
        self._pinned: frozenset[int] = frozenset()
        self._affinity = frozenset(os.sched_getaffinity(0))
        self._batched = self._settled = False

    @property
    def job_cpus(self) -> int:
        """How many CPUs the job has here. Its cpuset is larger if cores are not constrained."""
        return min(filter(None, (len(self._scope.cpus), self._granted_cpus)), default=1)

    def confine(self) -> None:
        """Move onto the allocation, which is new or has changed."""
        self._settled = False
        self._pin(self._scope.cpus)

    def tune(self) -> bool:
        """Apply what has been found so far. True if that changed the settings."""
        if self._settled:
            return False
        before, cpus = (self.tuning, self.source), self._scope.cpus
        self._settled = self._lookup is None or self._lookup.done
        if self._lookup:
            own = cpus or frozenset(sorted(self._affinity)[: self.job_cpus])
            self.tuning, self.source = self._lookup.choose(own)
            if not cpus or self.job_cpus < len(cpus) == os.cpu_count():
                # Not the job's own CPUs: all the node's samplers would land on one neighbour.
                self.tuning = self.tuning._replace(placement="any")
            if self._settled:
                self._settle_idle()
        self._pin(cpus and self.tuning.place(cpus))
        self._batch(self.tuning.scheduling == "batch")
        return before != (self.tuning, self.source)

    def release(self) -> None:
        """Undo the tuning, so that the last sample does not queue for one busy CPU."""
        self._pin(self._scope.cpus)
        self._batch(False)
        self._settle_idle()

    def close(self) -> None:
        if self._agreement:
            self._agreement.leave()

    def _settle_idle(self) -> None:
        if self.idle is None and self._lookup:
            found = self._lookup.idle
            self.idle = self._agreement.settle(found) if self._agreement else found

    def _pin(self, cpus: frozenset[int]) -> None:
        if cpus and cpus != self._pinned:
            self._pinned = cpus
            try:
                pin(cpus)
            except OSError as error:  # With specialised cores, slurmd's cpuset excludes the job's.
                self._log(f"cannot run on the job's CPUs: {error.strerror}")

    def _batch(self, wanted: bool) -> None:
        # A class that someone else chose for this process is left alone.
        ours = os.SCHED_BATCH if self._batched else os.SCHED_OTHER
        with suppress(OSError):
            if wanted != self._batched and os.sched_getscheduler(0) == ours:
                policy = os.SCHED_BATCH if wanted else os.SCHED_OTHER
                os.sched_setscheduler(0, policy, os.sched_param(0))
                self._batched = wanted


def _granted_cpus() -> int | None:
    """The number of CPUs that Slurm gave the job here, from a step's or a hook's environment."""
    env = os.environ
    if count := parse_int(env.get("SLURM_CPUS_ON_NODE")):
        return count
    nodes, node = job_from_environment(env, 0, 0)["nodes"], hostname_in(env)
    return cpus_on_node(env, nodes.index(node)) if node in nodes else None
