"""Starting a helper that ends with its starter: its standard output is a pipe, which then ends."""

from __future__ import annotations

import os


def spawn_with_lifeline(command: list[str]) -> tuple[int, int]:
    """The pid of what was started, and the descriptor whose closing tells it to leave."""
    read_end, write_end = os.pipe()
    try:
        # As its standard output, since a shell closes the input of what it puts in the background.
        actions = [
            (os.POSIX_SPAWN_DUP2, read_end, 1),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ]
        pid = os.posix_spawn(
            command[0], command, os.environ, file_actions=actions, setpgroup=0, setsigmask=()
        )
    finally:
        os.close(read_end)
    return pid, write_end


def start_apart(command: list[str]) -> int:
    """Start a helper that is no descendant of this process, and so not a part of its command.

    That must happen before this process begins to adopt orphans. It returns the descriptor.
    """
    shell, lifeline = spawn_with_lifeline(["/bin/sh", "-c", '"$@" &', "sh", *command])
    os.waitpid(shell, 0)
    return lifeline
