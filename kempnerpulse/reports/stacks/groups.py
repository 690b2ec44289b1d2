"""Processes grouped by their stacks, with the ranks that differ from the others first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from kempnerpulse.core.units import count
from kempnerpulse.reports.wording import listed
from kempnerpulse.sources.stacks.model import Frame, Process, Role, Stack, own_frame

_ROLE_ORDER: tuple[Role, ...] = ("main", "child", "launcher")
_MOST_NAMED_PIDS = 3
# From coarse to fine, so that ranks that poll in one function do not count as different.
_LIKENESSES: tuple[Callable[[Stack], Hashable], ...] = (
    lambda stack: (own_frame(stack).file, own_frame(stack).function),
    own_frame,
    lambda stack: stack,
)


class Member(NamedTuple):
    """A process, with its node."""

    node: str
    process: Process


class Group(NamedTuple):
    """Processes of one step and role whose main threads have the same stack."""

    members: list[Member]
    stack: Stack
    role: Role
    step: str | None
    odd: bool  # Most ranks of its step agree with each other, and these are somewhere else.


def group_processes(members: Sequence[Member]) -> list[Group]:
    """The groups of those that have a stack: odd ranks, other ranks, children, then launchers."""
    cohorts: dict[tuple[Role, str | None], list[Member]] = defaultdict(list)
    for member in sorted(members, key=_rank_order):
        if member.process.stack:
            cohorts[member.process.role, member.process.step].append(member)
    groups = []
    for (role, step), cohort in cohorts.items():
        by_stack: dict[Stack, list[Member]] = defaultdict(list)
        for member in cohort:
            by_stack[member.process.stack].append(member)
        odd = _odd_stacks([member.process.stack for member in cohort]) if role == "main" else set()
        groups += [Group(same, stack, role, step, stack in odd) for stack, same in by_stack.items()]
    return sorted(groups, key=_group_order)


def who(members: Sequence[Member]) -> str:
    """Processes of one role in words, as in "ranks 0, 1 and 3 on n1 and n2"."""
    nodes = listed(list(dict.fromkeys(member.node for member in members)))
    ranks = sorted({m.process.rank for m in members if m.process.rank is not None})
    named_ranks = f"{'rank' if len(ranks) == 1 else 'ranks'} {listed(_ranges(ranks))}"
    role = members[0].process.role
    if role == "launcher":
        return f"{count(len(members), 'launcher')} on {nodes}"
    if role == "child":
        return f"{count(len(members), 'worker')}{f' of {named_ranks}' if ranks else ''} on {nodes}"
    if len(ranks) == len(members):
        return f"{named_ranks} on {nodes}"
    if len(members) > _MOST_NAMED_PIDS:
        return f"{len(members):,} processes on {nodes}"
    pids = listed([str(member.process.pid) for member in members])
    return f"{'process' if len(members) == 1 else 'processes'} {pids} on {nodes}"


def place(frame: Frame) -> str:
    """A frame in few words, as in "load (train.py:12)"."""
    if not frame.file:
        return frame.function
    return f"{frame.function} ({frame.file.rpartition('/')[2]}:{frame.line})"


def _odd_stacks(stacks: list[Stack]) -> set[Stack]:
    """Those that differ from a majority, in the coarsest respect in which any differ."""
    for likeness in _LIKENESSES:
        ((usual, times),) = Counter(map(likeness, stacks)).most_common(1)
        if times < len(stacks):
            has_majority = 2 * times > len(stacks)
            return {stack for stack in stacks if has_majority and likeness(stack) != usual}
    return set()


def _ranges(numbers: list[int]) -> list[str]:
    """Sorted numbers, with each run of three or more written as in "4–7"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    words: list[str] = []
    for run in runs:
        words += [f"{run[0]}–{run[-1]}"] if len(run) > 2 else map(str, run)
    return words


def _rank_order(member: Member) -> tuple[bool, int]:
    return member.process.rank is None, member.process.rank or 0


def _group_order(group: Group) -> tuple[bool, int, bool, int]:
    unranked = group.members[0].process.rank is None
    return not group.odd, _ROLE_ORDER.index(group.role), unranked, len(group.members)
