"""A recording as bytes: its outline as a line of JSON, and then the rest as compressed JSON.

Frames and stacks are listed once and referred to by number. What is read may come from a user, so
its size and every type in it are checked.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar, get_args

from kempnerpulse.core.errors import KpulseError

from .model import Frame, Look, Outline, Process, Role, Sample, Stack, StackRecording, Thread

MOST_BYTES = 1 << 20
MOST_OUTLINE_BYTES = 16 << 10
MOST_FRAMES = 128  # In one stack.
_MOST_UNPACKED_BYTES = 8 << 20
_MAGIC = b"kpulse-stacks 1 "

T = TypeVar("T")


class TooLarge(KpulseError):
    """The recording has more than a reader would accept."""


def encode(recording: StackRecording) -> bytes:
    """The recording in at most MOST_BYTES. Raises TooLarge if it does not fit."""
    stacks: dict[Stack, int] = {}
    frames: dict[Frame, int] = {}

    def number(stack: Stack) -> int:
        return stacks.setdefault(stack, len(stacks))

    def row(process: Process) -> list[object]:
        threads = [(one.name, one.running, number(one.stack)) for one in process.threads]
        return [process.pid, process.step, process.rank, process.role, threads, process.problem]

    looks = [
        (look.unix_seconds, [row(process) for process in look.processes], look.left_out)
        for look in recording.looks
    ]
    counts = [
        (sample.role, sample.main_thread, sample.running, number(sample.stack), count)
        for sample, count in recording.counts.items()
    ]
    numbered = [[frames.setdefault(frame, len(frames)) for frame in stack] for stack in stacks]
    body = {"frames": list(frames), "stacks": numbered, "looks": looks, "counts": counts}
    unpacked = json.dumps(body, separators=(",", ":")).encode()
    outline = json.dumps(recording.outline._asdict()).encode()
    data = _MAGIC + outline + b"\n" + zlib.compress(unpacked, 3)
    if len(unpacked) > _MOST_UNPACKED_BYTES or len(data) > MOST_BYTES:
        raise TooLarge("the stacks are too large")
    return data


def decode_outline(data: bytes) -> Outline:
    """The outline of a recording, of which the first MOST_OUTLINE_BYTES are enough."""
    if not data.startswith(_MAGIC):
        raise KpulseError("it is damaged, or from a newer kpulse")
    with _explaining_damage():
        outline = json.loads(data[len(_MAGIC) : MOST_OUTLINE_BYTES].partition(b"\n")[0])
        return Outline(
            _of(str, outline["node"]),
            _count(outline["looks_taken"]),
            tuple(_of(str, problem) for problem in outline["problems"]),
            _seconds(outline["cpu_seconds"]),
        )


def decode(data: bytes) -> StackRecording:
    """The whole of a recording. Raises KpulseError if it is not one."""
    outline = decode_outline(data)
    with _explaining_damage():
        unpacker = zlib.decompressobj()
        unpacked = unpacker.decompress(data.partition(b"\n")[2], _MOST_UNPACKED_BYTES + 1)
        if not unpacker.eof:
            raise ValueError("cut short, or too large")
        body = json.loads(unpacked)
        frames = [Frame(_of(str, a), _of(str, b), _of(int, c)) for a, b, c in body["frames"]]
        stacks = [tuple(frames[at] for at in stack[:MOST_FRAMES]) for stack in body["stacks"]]
        looks = tuple(
            Look(_seconds(at), tuple(_process(row, stacks) for row in rows), _count(left_out))
            for at, rows, left_out in body["looks"]
        )
        counts = {
            Sample(_role(role), bool(main), bool(running), stacks[stack]): _count(count)
            for role, main, running, stack, count in body["counts"]
            if count
        }
    return StackRecording(outline, looks, counts)


def _process(row: list[object], stacks: list[Stack]) -> Process:
    pid, step, rank, role, threads, problem = row
    return Process(
        _count(pid),
        None if step is None else _of(str, step),
        None if rank is None else _count(rank),
        _role(role),
        tuple(
            Thread(_of(str, name), bool(running), stacks[stack])
            for name, running, stack in _of(list, threads)
            if stacks[stack]
        ),
        None if problem is None else _of(str, problem),
    )


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, RecursionError, zlib.error):
        raise KpulseError("it is damaged") from None


def _of(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


def _count(value: object) -> int:
    if not 0 <= (number := _of(int, value)) < 2**53:
        raise ValueError(value)
    return number


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 2**35:
        raise ValueError(value)
    return float(value)


def _role(value: object) -> Role:
    roles: tuple[Role, ...] = get_args(Role)
    return roles[roles.index(value)]
