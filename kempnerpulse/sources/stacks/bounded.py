"""Reading a program's output, with a limit on its time and on its size."""

from __future__ import annotations

import os
import selectors
import subprocess
import time
from typing import NamedTuple

_MOST_ERROR_BYTES = 4096


class Output(NamedTuple):
    """What a program printed."""

    out: bytes
    errors: str
    timed_out: bool
    too_large: bool


def read_output(process: subprocess.Popen[bytes], seconds: float, most_bytes: int) -> Output:
    """Read a process's two pipes until they close or a limit is reached. It does not end it."""
    assert process.stdout is not None
    assert process.stderr is not None
    out, errors = bytearray(), bytearray()
    deadline = time.monotonic() + seconds
    with process.stdout, process.stderr, selectors.DefaultSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, out)
        pipes.register(process.stderr, selectors.EVENT_READ, errors)
        while pipes.get_map() and len(out) <= most_bytes and time.monotonic() < deadline:
            for pipe, _ in pipes.select(deadline - time.monotonic()):
                if chunk := os.read(pipe.fd, 1 << 16):
                    pipe.data.extend(chunk)
                else:
                    pipes.unregister(pipe.fileobj)
            del errors[_MOST_ERROR_BYTES:]
        too_large = len(out) > most_bytes
        timed_out = bool(pipes.get_map()) and not too_large
    return Output(bytes(out), errors.decode(errors="replace"), timed_out, too_large)
