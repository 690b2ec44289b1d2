"""Runs tasks side by side in child processes, so that a hung file system or driver holds no more.

A task yields its results one by one, so those that came before a hang or a crash are kept.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from typing import Generic, NamedTuple, NoReturn, TypeVar

from kempnerpulse.core.errors import KpulseError

_Item = TypeVar("_Item")


@dataclass
class Outcome(Generic[_Item]):
    """What a task yielded and, unless it finished normally, why it stopped."""

    items: list[_Item] = field(default_factory=list)
    error: str | None = "It stopped without a word."


class _Finished(NamedTuple):
    """A child's last message."""

    error: str | None


class _Child(NamedTuple):
    pid: int
    task_name: str
    pipe: Connection


def run_in_children(
    tasks: Mapping[str, Callable[[], Iterable[_Item]]], timeout_seconds: float
) -> dict[str, Outcome[_Item]]:
    """Each task's outcome, by its name. Tasks that still run after the timeout are killed."""
    outcomes: dict[str, Outcome[_Item]] = {name: Outcome() for name in tasks}
    running: list[_Child] = []
    deadline = time.monotonic() + timeout_seconds
    try:
        for name, task in tasks.items():
            running.append(_start(name, task))
        while running:
            ready = wait([child.pipe for child in running], max(0, deadline - time.monotonic()))
            if not ready:
                break
            for child in [child for child in running if child.pipe in ready]:
                if not _receive(child.pipe, outcomes[child.task_name]):
                    running.remove(child)
                    os.waitpid(child.pid, 0)
    finally:
        for child in running:  # These are not waited for, since some cannot even be killed.
            outcomes[child.task_name].error = f"No answer in {timeout_seconds:g} s."
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError):
                    kill(child.pid, signal.SIGKILL)
    return outcomes


def _start(name: str, task: Callable[[], Iterable[object]]) -> _Child:
    read_end, write_end = Pipe(duplex=False)
    pid = os.fork()
    if pid == 0:
        _run_as_child(task, write_end)
    write_end.close()
    return _Child(pid, name, read_end)


def _receive(pipe: Connection, outcome: Outcome[_Item]) -> bool:
    """Add a child's next message to its outcome. False once the child has closed the pipe."""
    try:
        message: _Item | _Finished = pipe.recv()
    except EOFError:
        pipe.close()
        return False
    if isinstance(message, _Finished):
        outcome.error = message.error
    else:
        outcome.items.append(message)
    return True


def _run_as_child(task: Callable[[], Iterable[object]], pipe: Connection) -> NoReturn:
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):  # Whoever reads our output must not wait for a stuck child.
            os.dup2(null, stream)
        for item in task():
            pipe.send(item)
        pipe.send(_Finished(None))
    except Exception as error:
        expected = isinstance(error, KpulseError | OSError)
        pipe.send(_Finished(str(error) if expected else repr(error)))
    finally:
        os._exit(0)
