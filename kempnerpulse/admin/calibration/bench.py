"""The child processes that measure one allocation. None outlives its deadline."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kempnerpulse.reports.calibration import Probes, Timings

from .messages import TurnCost, Window
from .plan import Candidate

_GRACE_SECONDS = 5.0  # A child that answers later than this has overrun.
_EXIT_SECONDS = 0.2
_WARM_UP_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 1e6  # More would overflow poll's milliseconds.
# If the workloads lose this many CPUs to other work, for this many turns in a row, a job has come.
_CROWDED_CPUS = 0.3
_CROWDED_TURNS = 5

# A child takes the controller's import path, since it ignores PYTHONPATH, and is pinned before it
# imports anything of ours. prctl(PR_SET_PDEATHSIG, SIGKILL) ends it with the controller, since one
# that hangs would not see its input end.
_BOOT = """\
import ctypes, importlib, json, os, sys
sys.path[:], cpus, module, controller = json.loads(sys.argv[1])
ctypes.CDLL(None).prctl(1, 9)
os.sched_setaffinity(0, cpus)
if os.getppid() == controller:
    importlib.import_module(module).main()
"""


class ChildFailed(Exception):
    """A child died, overran and was ended, or can no longer be timed."""


class Child:
    """A process group that answers each line of JSON with another, and ends with its input.

    Each `until` is a time on the monotonic clock.
    """

    def __init__(self, name: str, module: str, cpus: Sequence[int], env: Mapping[str, str]) -> None:
        self._name = name
        self._unread = b""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        boot = json.dumps([list(map(os.path.abspath, sys.path)), list(cpus), module, os.getpid()])
        its_input, self._orders = os.pipe()
        self._answers, its_output = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-W", "ignore", "-c", _BOOT, boot],
            stdin=its_input,
            stdout=its_output,
            stderr=self._errors,
            env=env,
            start_new_session=True,
        )
        os.close(its_input)
        os.close(its_output)

    def ask(self, order: object, until: float) -> Any:
        """Send an order, and give the JSON of its answer."""
        with suppress(BrokenPipeError):
            os.write(self._orders, json.dumps(order).encode() + b"\n")
        return self.answer(until)

    def answer(self, until: float) -> Any:
        """The JSON of the child's next line. ChildFailed if it dies, or has none by `until`."""
        waiting = select.poll()
        waiting.register(self._answers, select.POLLIN)
        while b"\n" not in self._unread:
            left_seconds = min(max(0.0, until - time.monotonic()), _LONGEST_POLL_SECONDS)
            if not waiting.poll(1000 * left_seconds):
                self._kill()
                raise ChildFailed(f"the {self._name} child overran and was ended")
            if not (more := os.read(self._answers, 1 << 16)):
                self._errors.seek(0)
                said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ChildFailed(f"the {self._name} child died: {said or 'it was killed'}")
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)

    def dismiss(self) -> None:
        """End the child's input, so that it exits."""
        os.close(self._orders)

    def reap(self, until: float) -> None:
        """Wait for a dismissed child, and then kill it. One stuck in a driver is left behind."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0.0, until - time.monotonic()))
        self._kill()
        os.close(self._answers)
        self._errors.close()

    def _kill(self) -> None:
        if self.process.returncode is None:  # Not reaped, so the id is still its own.
            os.killpg(self.process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_SECONDS / 4)


class Bench:
    """The samplers and the workloads of one allocation.

    Only one sampler ticks at a time. The others wait for their turn, and cost nothing meanwhile.
    """

    def __init__(self, cpus: Sequence[int], environ: Mapping[str, str], deadline: float) -> None:
        self.children: dict[str, Child] = {}
        self._cpus = cpus
        self._environ = environ
        self._deadline = deadline
        self._turns: dict[str, list[TurnCost]] = {}  # By sampler.
        self._crowded_turns = 0

    def costs(self, ticks: int) -> Probes:
        """What each collector takes, over this many ticks."""
        probes: Probes = self._spawn("costs", "costs", Candidate()).ask(ticks, self._deadline)
        return probes

    def start(self, samplers: Sequence[Candidate]) -> None:
        """Start a sampler for each candidate that has none, and wait until all are ready."""
        new = [one for one in samplers if one.name not in self.children]
        for child in [self._spawn(one.name, "child", one) for one in new]:
            child.answer(self._deadline)

    def tick_cost(self, sampler: Candidate, seconds: float) -> TurnCost:
        """The samples and CPU time of a sampler that has the allocation to itself."""
        self._ask(sampler.name, "go")
        time.sleep(max(0.0, min(seconds, self._deadline - time.monotonic())))
        cost: TurnCost = self._ask(sampler.name, "rest")
        return cost

    def start_workloads(self, workloads: Sequence[str]) -> None:
        """Start the workers, and run them briefly so that clocks and caches are as under load."""
        self._spawn("workloads", "workloads", Candidate()).answer(self._deadline)
        self.time(None, workloads, _WARM_UP_SECONDS)

    def time(self, sampler: Candidate | None, workloads: Sequence[str], seconds: float) -> Timings:
        """Time one window of each workload, beside a sampler or alone."""
        if sampler:
            self._ask(sampler.name, "go")
        windows = {
            name: Window(*self._ask("workloads", [name, seconds], seconds)) for name in workloads
        }
        lost_cpu_seconds = sum(window.lost_cpu_seconds for window in windows.values())
        if sampler:
            lost_cpu_seconds -= self._end_turn(sampler.name)["cpu_seconds"]
        self._stop_if_crowded(lost_cpu_seconds / (seconds * len(workloads)))
        return {name: window.unit_seconds for name, window in windows.items()}

    def interval_seconds(self, name: str) -> float:
        """The mean time between a sampler's samples in its turns. A slow driver lengthens it."""
        turns = self._turns[name]
        return sum(turn["seconds"] for turn in turns) / sum(turn["samples"] for turn in turns)

    def close(self) -> None:
        """End every child."""
        children = self.children.values()
        self.children = {}
        for child in children:
            child.dismiss()
        until = time.monotonic() + _EXIT_SECONDS
        for child in children:
            child.reap(until)

    def _end_turn(self, name: str) -> TurnCost:
        """Rest a sampler, and fail if it has stopped sampling, since it would then look cheap."""
        turns = self._turns.setdefault(name, [])
        turns.append(self._ask(name, "rest"))
        if [turn["samples"] for turn in turns[-2:]] == [0, 0]:
            raise ChildFailed(f"the {name} child stopped taking samples")
        return turns[-1]

    def _stop_if_crowded(self, lost_cpus: float) -> None:
        """Fail if a job has come. We would slow it, and a steady one would not show as noise."""
        self._crowded_turns = self._crowded_turns + 1 if lost_cpus > _CROWDED_CPUS else 0
        if self._crowded_turns >= _CROWDED_TURNS:
            raise ChildFailed(f"the machine turned busy: the workloads lost {lost_cpus:.1f} CPUs")

    def _spawn(self, name: str, module: str, candidate: Candidate) -> Child:
        env = candidate.environment(self._environ)
        try:
            self.children[name] = Child(name, f"{__package__}.{module}", self._cpus, env)
        except OSError as error:
            raise ChildFailed(f"the {name} child could not start: {error.strerror}") from None
        return self.children[name]

    def _ask(self, name: str, order: object, seconds: float = 0) -> Any:
        """The JSON of a child's answer to an order that should take `seconds`."""
        until = min(self._deadline, time.monotonic() + seconds + _GRACE_SECONDS)
        return self.children[name].ask(order, until)
