"""One look at the stacks of a job's Python processes on this node."""

from __future__ import annotations

import random
import time
from collections.abc import Collection

from kempnerpulse.sources.host.cgroup import JobCgroup

from .model import Look, Process
from .processes import python_processes, status_of, with_job_id
from .py_spy import PySpy, Torn, Unreadable

LOOK_SECONDS = 30.0  # No further process is begun after this.
_MOST_PROCESSES = 256
_TRIES = 3


def job_pids(cgroup: JobCgroup, raw_id: str) -> Collection[int]:
    """A Slurm job's processes on this node."""
    cgroup.refresh()
    return cgroup.pids() if cgroup.found else with_job_id(raw_id)


def take_look(pids: Collection[int], py_spy: PySpy) -> Look:
    """Read the Python processes among these. If they are too many, ranks come before the rest."""
    began_unix_seconds = time.time()
    deadline = time.monotonic() + LOOK_SECONDS
    waiting = python_processes(pids)
    random.shuffle(waiting)  # So that it is not always the same ones that are left out.
    waiting.sort(key=lambda process: process.role == "main")
    done: list[Process] = []
    while waiting and len(done) < _MOST_PROCESSES and time.monotonic() < deadline:
        if process := _with_threads(waiting.pop(), py_spy):
            done.append(process)
    done.sort(key=lambda process: process.pid)
    return Look(began_unix_seconds, tuple(done), len(waiting))


def _with_threads(process: Process, py_spy: PySpy) -> Process | None:
    """The process with its threads or with its problem, or None if it has ended meanwhile."""
    problem = process.problem
    for _ in range(0 if problem else _TRIES):
        if not (status := status_of(process.pid)):
            return None
        try:
            main, *others = py_spy.threads(process.pid)
        except Torn as error:
            problem = str(error)
        except Unreadable as error:
            problem = str(error)
            break
        else:
            # py-spy cannot tell this for a forked process, or before Python 3.11.
            main = main._replace(running=status.state == b"R")
            return process._replace(threads=(main, *others))
    return process._replace(problem=problem) if status_of(process.pid) else None
