"""Where the live files of running jobs lie. Every report asks this, and few read one."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .paths import Store


def is_live(store: Store, raw_id: str = "") -> bool:
    """Whether that job, or without an id any job, may have a live file."""
    return any(map(os.path.isdir, live_directories(store, raw_id)))


def live_directories(store: Store, raw_id: str, uid: int | None = None) -> Iterator[Path]:
    """The directories that may hold a job's live files, whether they exist or not."""
    yield store.root / "live" / raw_id
    yield store.user_directory(os.geteuid() if uid is None else uid) / "live" / raw_id
    if uid is not None:
        return
    with suppress(OSError):
        private = not (store.root / "live").stat().st_mode & stat.S_IROTH
        if private:  # Only admins can list users/.
            for other in filter(str.isdigit, os.listdir(store.root / "users")):
                if int(other) != os.geteuid():
                    yield store.user_directory(int(other)) / "live" / raw_id
