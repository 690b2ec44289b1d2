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

from .messages import TurnCost
from .plan import CANDIDATE_VARIABLE, TICK_SECONDS

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import Event

_V1_CONTROLLERS = {"cpuacct", "memory", "freezer"}
_V2_CONTROLLERS = {""}  # /proc/self/cgroup names none under version 2.
_STDIN = 0


class CurrentCgroup(JobCgroup):
    """The cgroup that this process is in, read as a job's would be. Our CPUs are its cpuset."""

    def __init__(self) -> None:
        super().__init__("", "")
        self.cpus = frozenset(os.sched_getaffinity(0))
        self._attach()
        self._found_at = -math.inf  # Nobody is still building it.

    def _search_patterns(self, root: str, node: str) -> dict[str, list[str]]:
        wanted = _V2_CONTROLLERS if self.cgroup_version == 2 else _V1_CONTROLLERS
        patterns = {}
        with suppress(OSError), open("/proc/self/cgroup") as file:
            for line in file:
                _, controllers, path = line.rstrip("\n").split(":", 2)
                for name in wanted.intersection(controllers.split(",")):
                    # A container may see its own cgroup as the root.
                    patterns[name] = [f"{root}/{name}{path}", f"{root}/{name}"]
        return patterns

    def _read_cpus(self) -> None:
        """Keep this process's CPUs, and not the cgroup's."""


class _CountingJournal(Journal):
    """A journal that counts whole samples: the GPUs' where there are any, and else the host's.

    A slow driver gives fewer than the host does.
    """

    def __init__(self) -> None:
        self.samples = 0
        self._counted_stream = HOST
        # The file is removed at once, so nothing is left however this process ends.
        with tempfile.TemporaryDirectory(prefix="kpulse-") as scratch:
            super().__init__(f"{scratch}/journal", partial(print, file=sys.stderr))

    def declare(self, event: Event) -> None:
        """Write a declaration. From that of the GPUs on, their rows are the ones counted."""
        if event["kind"] == "gpu":
            self._counted_stream = GPU
        super().declare(event)

    def row(self, stream: int, values: Sequence[float]) -> None:
        """Write a row, and count it if it is of the counted stream."""
        if stream == self._counted_stream:
            self.samples += 1
        super().row(stream, values)


class _TurnTakingScope(CurrentCgroup):
    """A scope that takes orders while its sampler waits. Each line starts a turn or ends one."""

    recording: Recording  # Set once there is one, since it needs this scope first.

    def __init__(self, journal: _CountingJournal) -> None:
        super().__init__()
        self._journal = journal
        self._before_turn: TurnCost | None = None

    def wait(self, seconds: float) -> bool:
        """Wait for the next tick. If the turn ends first, wait for the next turn."""
        if self._before_turn is None:
            if self.recording.gpus:
                self.recording.gpus.sampled.wait()
            self._answer_and_rest(None)
        elif select.select([_STDIN], [], [], seconds)[0]:
            self._take_order()
            before, now = self._before_turn, self._so_far()
            self._answer_and_rest(
                TurnCost(
                    samples=now["samples"] - before["samples"],
                    cpu_seconds=now["cpu_seconds"] - before["cpu_seconds"],
                    seconds=now["seconds"] - before["seconds"],
                )
            )
        return False

    def _answer_and_rest(self, answer: TurnCost | None) -> None:
        """Answer, and then do nothing until the next turn's first tick."""
        if not self.ended:
            print(json.dumps(answer), flush=True)
            self._take_order()
        if not self.ended:
            print("null", flush=True)
            self._before_turn = self._so_far()
            time.sleep(self.recording.cadence.seconds_to_next_tick())

    def _take_order(self) -> None:
        """Wait for a line. Orders alternate, so its text does not matter."""
        self.ended = not os.read(_STDIN, 64)

    def _so_far(self) -> TurnCost:
        return TurnCost(
            samples=self._journal.samples, cpu_seconds=time.process_time(), seconds=time.monotonic()
        )


def main() -> None:
    """Sample in turns, with the settings that the environment names, until the input ends."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    tuning = Tuning(**json.loads(os.environ[CANDIDATE_VARIABLE]))
    speed_up = SamplerSettings().late_interval_seconds / TICK_SECONDS
    tuning = tuning._replace(slow_seconds=tuning.slow_seconds / speed_up)
    cadence = SamplerSettings(TICK_SECONDS, TICK_SECONDS, overhead_budget_fraction=1)
    journal = _CountingJournal()
    scope = _TurnTakingScope(journal)
    recording = Recording(journal, scope, Settings(sampler=cadence), tuning=tuning)
    scope.recording = recording
    plan = partial(plan_for_command, os.environ, GpuSettings())
    recording.gpus = GpuCollector(journal, recording.cadence, scope, plan)
    recording.run()
    os._exit(0)
