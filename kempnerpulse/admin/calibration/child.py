"""The child that runs the real sampler with one candidate's settings, whenever it is told to.

A window holds too few ticks of the site's cadence to show anything. So the child plays the late
cadence, where long jobs spend their time, at nine ticks a second.
"""

from __future__ import annotations

import json
import math
import os
import select
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from kempnerpulse.core.config import GpuSettings, SamplerSettings, Settings
from kempnerpulse.sampler.gpu.plan import plan_for_command
from kempnerpulse.sampler.gpu.threads import GpuCollector
from kempnerpulse.sampler.journal import GPU, HOST, Journal
from kempnerpulse.sampler.loop import Recording
from kempnerpulse.sampler.tuning import Tuning
from kempnerpulse.sources.host.cgroup import SIGNALS, JobCgroup

from .plan import CANDIDATE_VARIABLE, TICK_SECONDS

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import Event

_V1_CONTROLLERS = {"cpuacct", "memory", "freezer"}


class CurrentCgroup(JobCgroup):
    """The cgroup that we are in, read as a job's would be. Our CPUs stand for its cpuset."""

    def __init__(self) -> None:
        super().__init__("", "")
        self.cpus = frozenset(os.sched_getaffinity(0))
        self._attach()
        self._found_at = -math.inf  # Nobody is still building it.

    def _search_patterns(self, root: str, node: str) -> dict[str, list[str]]:
        patterns = {}
        with suppress(OSError), open("/proc/self/cgroup") as file:
            for _, names, path in (line.rstrip("\n").split(":", 2) for line in file):
                for name in set(names.split(",")) & (
                    {""} if self.cgroup_version == 2 else _V1_CONTROLLERS
                ):
                    # A container may see its own cgroup as the root.
                    patterns[name] = [f"{root}/{name}{path}", f"{root}/{name}"]
        return patterns

    def _read_cpus(self) -> None:
        """Keep our own."""


class _Tally(Journal):
    """Counts whole samples: where there are GPUs, a slow driver gives fewer than the host."""

    samples, _counted = 0, HOST

    def __init__(self) -> None:
        with tempfile.TemporaryDirectory(prefix="kpulse-") as scratch:  # Gone, however we end.
            super().__init__(f"{scratch}/journal", partial(print, file=sys.stderr))

    def declare(self, event: Event) -> None:
        if event["kind"] == "gpu":
            self._counted = GPU
        super().declare(event)

    def row(self, stream: int, values: Sequence[float]) -> None:
        if stream == self._counted:
            self.samples += 1
        super().row(stream, values)


class _Directed(CurrentCgroup):
    """Its waits are where the sampler takes orders: each line starts a turn or ends one."""

    recording: Recording
    tally: _Tally
    _began: tuple[int, float, float] | None = None

    def wait(self, seconds: float) -> bool:
        if self._began is None:
            if self.recording.gpus:
                self.recording.gpus.sampled.wait()
            self._rest(None)
        elif select.select([0], [], [], seconds)[0]:
            self.ended = not os.read(0, 64)
            used = (now - then for now, then in zip(self._meters(), self._began, strict=True))
            self._rest(dict(zip(("samples", "cpu_seconds", "seconds"), used, strict=True)))
        return False

    def _rest(self, answer: object) -> None:
        if not self.ended:
            print(json.dumps(answer), flush=True)
            self.ended = not os.read(0, 64)
        if not self.ended:
            print("null", flush=True)
            self._began = self._meters()
            time.sleep(self.recording.cadence.seconds_to_next_tick())

    def _meters(self) -> tuple[int, float, float]:
        return self.tally.samples, time.process_time(), time.monotonic()


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    tuning = Tuning(**json.loads(os.environ[CANDIDATE_VARIABLE]))
    speed = SamplerSettings().late_interval_seconds / TICK_SECONDS
    cadence = SamplerSettings(TICK_SECONDS, TICK_SECONDS, overhead_budget_fraction=1)
    scope = _Directed()
    journal = scope.tally = _Tally()
    tuning = tuning._replace(slow_seconds=tuning.slow_seconds / speed)
    recording = scope.recording = Recording(journal, scope, Settings(sampler=cadence), None, tuning)
    plan = partial(plan_for_command, os.environ, GpuSettings())
    recording.gpus = GpuCollector(journal, recording.cadence, scope, plan)
    recording.run()
    os._exit(0)
