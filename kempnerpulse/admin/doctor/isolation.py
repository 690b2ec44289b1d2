"""Run tasks side by side in children, so that a hung file system or driver holds only those."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from kempnerpulse.core.errors import KpulseError


@dataclass
class Outcome:
    items: list[Any] = field(default_factory=list)  # What it gave before any trouble.
    trouble: str | None = "It stopped without a word."


def run_apart(
    tasks: Mapping[str, Callable[[], Iterable[Any]]], patience_seconds: float
) -> dict[str, Outcome]:
    outcomes = {name: Outcome() for name in tasks}
    children: dict[Any, tuple[int, Outcome]] = {}
    deadline = time.monotonic() + patience_seconds
    try:
        for name, task in tasks.items():
            hear, tell = Pipe(duplex=False)
            if not (child := os.fork()):
                _serve(task, tell)
            tell.close()
            children[hear] = child, outcomes[name]
        while children and (ready := wait(children, max(0, deadline - time.monotonic()))):
            for end in ready:
                if not _listen(end, children[end][1]):
                    os.waitpid(children.pop(end)[0], 0)
    finally:
        for child, outcome in children.values():  # Not waited for: some cannot even be killed.
            outcome.trouble = f"No answer in {patience_seconds:g} s."
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError):
                    kill(child, signal.SIGKILL)
    return outcomes


def _listen(end: Any, outcome: Outcome) -> bool:
    try:
        last, value = end.recv()
    except EOFError:
        end.close()
        return False
    if last:
        outcome.trouble = value
    else:
        outcome.items.append(value)
    return True


def _serve(task: Callable[[], Iterable[Any]], tell: Connection[Any, Any]) -> NoReturn:
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):  # Whoever reads our output must not wait for a stuck child.
            os.dup2(nothing, stream)
        for item in task():
            tell.send((False, item))
        tell.send((True, None))
    except Exception as error:
        tell.send((True, str(error) if isinstance(error, KpulseError | OSError) else repr(error)))
    finally:
        os._exit(0)
