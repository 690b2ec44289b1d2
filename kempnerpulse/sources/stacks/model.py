"""What a look at a job's Python processes finds, and what a recording keeps of many looks."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

# A launcher, such as torchrun, starts ranks. A child, such as a loader, has its parent's rank.
Role = Literal["main", "child", "launcher"]

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d\.\d+t?/|^<frozen ")


class Frame(NamedTuple):
    """One call in a stack."""

    function: str
    file: str
    line: int

    @property
    def is_own(self) -> bool:
        """Whether it is the user's code, and not Python's library or an installed package."""
        return bool(self.file) and not _LIBRARY.search(self.file)


Stack = tuple[Frame, ...]  # The innermost call comes first.
ELIDED = Frame("…", "", 0)  # Stands for calls that were left out.


class Thread(NamedTuple):
    """One thread at one moment."""

    name: str
    running: bool  # It had a CPU, or was ready for one.
    stack: Stack


class Process(NamedTuple):
    """One Python process at one moment."""

    pid: int
    step: str | None
    rank: int | None
    role: Role
    threads: tuple[Thread, ...] = ()  # The main thread comes first.
    problem: str | None = None  # Why it has no threads, as a sentence.

    @property
    def stack(self) -> Stack:
        """The main thread's stack, which is empty if the process could not be read."""
        return self.threads[0].stack if self.threads else ()


class Look(NamedTuple):
    """A node's Python processes of one job, at one moment."""

    unix_seconds: float
    processes: tuple[Process, ...]
    left_out: int = 0  # Further processes, for which there was no room or no time.


class Sample(NamedTuple):
    """What a recording counts. An empty stack stands for those that were too rare to keep."""

    role: Role
    main_thread: bool
    running: bool
    stack: Stack


class Outline(NamedTuple):
    """What can be known of a recording without unpacking its stacks."""

    node: str
    looks_taken: int  # Of those that read at least one stack.
    problems: tuple[str, ...]
    cpu_seconds: float  # What the recording cost.


class StackRecording(NamedTuple):
    """The stacks of one run on one node."""

    outline: Outline
    looks: tuple[Look, ...]  # The latest few, after others that are spread over the run.
    counts: dict[Sample, int]  # Of all the looks that were taken.


def own_frame(stack: Stack) -> Frame:
    """The innermost frame of the user's code or, in a stack without any, the innermost."""
    return next((frame for frame in stack if frame.is_own), stack[0])
