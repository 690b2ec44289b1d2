"""Whether root may use a path: only if no other user could change or swap it."""

import os
import stat
from contextlib import suppress

from .errors import KpulseError


def require_trusted(path: str, what: str) -> None:
    """Root uses nothing that another user could change or swap."""
    if os.geteuid() == 0 and (weak := changeable_by_users(path)):
        raise KpulseError(
            f"Root refuses the {what} {path}, since other users can change {weak}. "
            "Check the path, and keep it where only root can write (chown root, chmod go-w)."
        )


def changeable_by_users(path: str) -> str | None:
    """The first thing on the way to `path`, through its links, that not only root may change."""
    here, ahead, links = "/", os.path.abspath(path).split("/")[::-1], 0
    with suppress(OSError):  # Whoever opens it says what is wrong.
        while ahead and links < 40:
            step = os.path.normpath(os.path.join(here, ahead.pop()))
            status = os.lstat(step)
            if status.st_uid != 0:
                return step
            if stat.S_ISLNK(status.st_mode):
                target, links = os.readlink(step), links + 1
                ahead += target.split("/")[::-1]
                here = "/" if target.startswith("/") else here
                continue
            # Nobody can swap root's entry in a sticky directory, but anybody can add a missing one.
            sticky = status.st_mode & stat.S_ISVTX
            passed = sticky and ahead and os.path.lexists(os.path.join(step, ahead[-1]))
            if status.st_mode & 0o022 and not passed and not stat.S_ISCHR(status.st_mode):
                return step
            here = step
    return None
