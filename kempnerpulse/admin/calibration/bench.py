"""The children of one allocation, as the controller sees them. None outlives its deadline."""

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

from .plan import Candidate

_GRACE_SECONDS = 5.0  # A child that answers later than this has overrun.
_PARTING_SECONDS = 0.2
_WARM_UP_SECONDS = 0.1
_CROWDED_CPUS, _CROWDED_TURNS = 0.3, 5  # So much lost to others, in so many running, is a job.
# The controller's own import path, since a child ignores PYTHONPATH. Pinned before any import.
# prctl(PR_SET_PDEATHSIG, SIGKILL), since a child that hangs would not see its input end.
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
    """A process group that answers each line of JSON with another, and ends with its input."""

    def __init__(self, name: str, module: str, cpus: Sequence[int], env: Mapping[str, str]) -> None:
        self._name, self._unread = name, b""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        boot = json.dumps([list(map(os.path.abspath, sys.path)), list(cpus), module, os.getpid()])
        (orders, self._orders), (self._answers, answers) = os.pipe(), os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-W", "ignore", "-c", _BOOT, boot],
            stdin=orders,
            stdout=answers,
            stderr=self._errors,
            env=env,
            start_new_session=True,
        )
        os.close(orders)
        os.close(answers)

    def ask(self, order: object, until: float) -> Any:
        with suppress(BrokenPipeError):
            os.write(self._orders, json.dumps(order).encode() + b"\n")
        return self.answer(until)

    def answer(self, until: float) -> Any:
        waiting = select.poll()
        waiting.register(self._answers, select.POLLIN)
        while b"\n" not in self._unread:
            if not waiting.poll(1000 * min(max(0.0, until - time.monotonic()), 1e6)):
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
        os.close(self._orders)

    def reap(self, until: float) -> None:
        """After `dismiss`. One that is stuck in the driver even when killed is left behind."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0.0, until - time.monotonic()))
        self._kill()
        os.close(self._answers)
        self._errors.close()

    def _kill(self) -> None:
        if self.process.returncode is None:  # Not reaped, so the id is still its own.
            os.killpg(self.process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_PARTING_SECONDS / 4)


class Bench:
    """Only one sampler ticks at a time; the others wait for their turn, and cost nothing."""

    def __init__(self, cpus: Sequence[int], environ: Mapping[str, str], deadline: float) -> None:
        self._cpus, self._environ, self._deadline = cpus, environ, deadline
        self.children: dict[str, Child] = {}
        self._turns: dict[str, list[dict[str, float]]] = {}  # What each sampler did in each.
        self._crowded_turns = 0

    def costs(self, ticks: int) -> dict[str, Any]:
        """What each collector takes."""
        child = self._spawn("costs", "costs", Candidate())
        answer: dict[str, Any] = child.ask(ticks, self._deadline)
        return answer

    def start(self, samplers: Sequence[Candidate]) -> None:
        new = [one for one in samplers if one.name not in self.children]
        for child in [self._spawn(one.name, "child", one) for one in new]:
            child.answer(self._deadline)

    def tick_cost(self, sampler: Candidate, seconds: float) -> dict[str, float]:
        """The samples and CPU time of a sampler that has the allocation to itself."""
        self._ask(sampler.name, "go")
        time.sleep(max(0.0, min(seconds, self._deadline - time.monotonic())))
        used: dict[str, float] = self._ask(sampler.name, "rest")
        return used

    def start_workloads(self, workloads: Sequence[str]) -> None:
        self._spawn("workloads", "workloads", Candidate()).answer(self._deadline)
        self.time(None, workloads, _WARM_UP_SECONDS)  # Clocks and caches are not yet as under load.

    def time(
        self, sampler: Candidate | None, workloads: Sequence[str], seconds: float
    ) -> dict[str, float]:
        """One window of each workload, beside a sampler or alone."""
        if sampler:
            self._ask(sampler.name, "go")
        windows = {name: self._ask("workloads", [name, seconds], seconds) for name in workloads}
        lost_seconds = sum(lost for _, lost in windows.values())
        if sampler:
            lost_seconds -= self._end_turn(sampler.name)
        self._make_way(lost_seconds / (seconds * len(workloads)))
        return {name: unit_seconds for name, (unit_seconds, _) in windows.items()}

    def interval_seconds(self, name: str) -> float:
        """Between a sampler's samples beside the workloads. A slow driver lengthens it."""
        turns = self._turns[name]
        return sum(turn["seconds"] for turn in turns) / sum(turn["samples"] for turn in turns)

    def close(self) -> None:
        children, self.children = self.children.values(), {}
        for child in children:
            child.dismiss()
        until = time.monotonic() + _PARTING_SECONDS
        for child in children:
            child.reap(until)

    def _end_turn(self, name: str) -> float:
        """Returns the sampler's CPU seconds. One that has stopped sampling would look cheap."""
        turns = self._turns.setdefault(name, [])
        turns.append(self._ask(name, "rest"))
        if [turn["samples"] for turn in turns[-2:]] == [0, 0]:
            raise ChildFailed(f"the {name} child stopped taking samples")
        return turns[-1]["cpu_seconds"]

    def _make_way(self, lost_cpus: float) -> None:
        """The workloads would slow a job down, and a steady one would not even show as noise."""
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
        until = min(self._deadline, time.monotonic() + seconds + _GRACE_SECONDS)
        return self.children[name].ask(order, until)
