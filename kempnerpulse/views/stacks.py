"""A running job's stacks, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from kempnerpulse.core.units import count
from kempnerpulse.reports.stacks.groups import Group, Member, place, who
from kempnerpulse.reports.stacks.snapshot import Snapshot
from kempnerpulse.reports.wording import listed
from kempnerpulse.sources.stacks.model import Stack, own_frame

from .escaping import printable
from .formats import Result

_MOST_OTHER_THREADS = 5


def stacks_result(snapshot: Snapshot) -> Result:
    """The snapshot for `write_result`."""

    def show(out: TextIO) -> None:
        for line in _lines(snapshot):
            print(printable(line), file=out)

    value = {
        "job": snapshot.job_id,
        "groups": [_group_json(group) for group in snapshot.groups],
        "problems": [
            {
                "message": problem.message,
                "nodes": problem.nodes,
                "processes": [_process_json(member) for member in problem.members],
            }
            for problem in snapshot.problems
        ],
        "left_out": snapshot.left_out,
    }
    return Result(value, show)


def _lines(snapshot: Snapshot) -> Iterator[str]:
    groups = snapshot.groups
    if groups:
        read = sum(len(group.members) for group in groups)
        processes = "1 Python process" if read == 1 else f"{read:,} Python processes"
        stacks = count(len(groups), "stack")
        yield f"Job {snapshot.job_id}: {processes}, {stacks}. The innermost call comes first."
    else:
        yield f"Job {snapshot.job_id}: no stack could be read."
    several_steps = len({group.step for group in groups}) > 1
    for group in groups:
        yield ""
        yield from _group_lines(group, several_steps)
    for problem in snapshot.problems:
        yield ""
        whom = who(problem.members) if problem.members else listed(problem.nodes)
        yield f"No stack from {whom}: {problem.message}"
    if snapshot.left_out:
        yield ""
        yield f"Left out, for want of room or time: {snapshot.left_out:,} more."


def _group_lines(group: Group, name_step: bool) -> Iterator[str]:
    title = who(group.members)
    if name_step and group.step:
        title += f", step {group.step}"
    running = sum(member.process.threads[0].running for member in group.members)
    state = {0: "waiting", len(group.members): "running"}.get(running, f"{running} running")
    yield f"{title[0].upper()}{title[1:]}: {state}{', unlike most ranks' if group.odd else ''}"
    own = group.stack.index(own_frame(group.stack))
    for depth, frame in enumerate(group.stack):
        source = f"  {frame.file}:{frame.line}" if frame.file else ""
        yield f"  {'→' if depth == own else ' '} {frame.function}{source}"
    others = Counter(
        own_frame(thread.stack) for member in group.members for thread in member.process.threads[1:]
    )
    shown = sorted(others, key=lambda frame: not frame.is_own)[:_MOST_OTHER_THREADS]
    for frame in shown:
        yield f"  and {count(others.pop(frame), 'other thread')} in {place(frame)}"
    if others:
        yield f"  and {count(others.total(), 'other thread')} elsewhere"


def _group_json(group: Group) -> dict[str, object]:
    return {
        "odd": group.odd,
        "ranks": sorted({m.process.rank for m in group.members if m.process.rank is not None}),
        "place": own_frame(group.stack)._asdict(),
        "frames": _frames_json(group.stack),
        "processes": [_process_json(member) for member in group.members],
    }


def _process_json(member: Member) -> dict[str, object]:
    process = member.process
    return {
        "node": member.node,
        "pid": process.pid,
        "step": process.step,
        "rank": process.rank,
        "role": process.role,
        "running": process.threads[0].running if process.threads else None,
        "other_threads": [
            {"name": thread.name, "running": thread.running, "frames": _frames_json(thread.stack)}
            for thread in process.threads[1:]
        ],
    }


def _frames_json(stack: Stack) -> list[dict[str, object]]:
    return [frame._asdict() for frame in stack]
