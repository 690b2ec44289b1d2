"""Whether root may use a path: only if no other user could change or swap it."""

import os
import stat
from contextlib import suppress

from .errors import KpulseError

_MOST_LINKS = 40  # Linux follows no more in one path.


def require_trusted(path: str, what: str) -> None:
    """Raise KpulseError if the caller is root, and another user could change or swap `path`."""
    if os.geteuid() == 0 and (changeable := changeable_by_users(path)):
        raise KpulseError(
            f"Root refuses the {what} {path}, since other users can change {changeable}. "
            "Check the path, and keep it where only root can write (chown root, chmod go-w)."
        )


def changeable_by_users(path: str) -> str | None:
    """The first file, directory or link on the way to `path` that a user could change, if any."""
    here = "/"
    ahead = os.path.abspath(path).split("/")[::-1]  # The names still to follow, the next one last.
    links = 0
    with suppress(OSError):  # Whoever opens the path says what is wrong with it.
        while ahead and links < _MOST_LINKS:
            step = os.path.normpath(os.path.join(here, ahead.pop()))
            status = os.lstat(step)
            if status.st_uid != 0:
                return step
            if stat.S_ISLNK(status.st_mode):
                target = os.readlink(step)
                links += 1
                ahead += target.split("/")[::-1]
                here = "/" if target.startswith("/") else here
                continue
            # Nobody can swap root's entry in a sticky directory, but anybody can add a missing one.
            sticky = status.st_mode & stat.S_ISVTX
            guarded = sticky and ahead and os.path.lexists(os.path.join(step, ahead[-1]))
            writable = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if writable and not guarded and not stat.S_ISCHR(status.st_mode):
                return step
            here = step
    return None
