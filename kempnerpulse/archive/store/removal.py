"""Removing job files, and the links that led to them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from .paths import Store

_PARTIAL = re.compile(r"\.partial\d+")


def with_partial_files(paths: Iterable[Path]) -> list[Path]:
    """Those of these job files that exist, and the partial ones of their runs that a crash left."""
    runs = {(path.parent, _PARTIAL.sub("", path.name)) for path in paths}
    return sorted(
        path
        for bucket in {bucket for bucket, _ in runs}
        for path in bucket.glob("*.h5")
        if (bucket, _PARTIAL.sub("", path.name)) in runs
    )


def remove_live_files(store: Store, user: str) -> None:
    """Remove the summaries that dead nodes and killed commands have left of a user's runs."""
    for path in (*store.root.glob("live/*/*"), *store.root.glob("commands/*")):
        with suppress(FileNotFoundError):
            if f'"user": {json.dumps(user)}'.encode() in path.read_bytes():  # It may be cut short.
                path.unlink()


def remove_digests(store: Store, user: str) -> None:
    """Remove a user's waiting digests, and the marks of those that were sent, which name them."""
    for path in store.mail.glob("*/digest.*"):
        if unquote(path.name).partition(".user.")[2] == user:
            path.unlink(missing_ok=True)


def remove_dead_links(store: Store) -> None:
    """Remove the links to job files that are gone, from the buckets and the user directories.

    It goes by what is there, so it also finishes the work of a removal that was killed.
    """
    for top in (store.jobs, store.root / "users"):
        for directory, _, names in os.walk(top):
            for name in names:
                if top != store.jobs or name.endswith(".id"):
                    _remove_if_dead(Path(directory, name))


def _remove_if_dead(link: Path) -> None:
    """Only "no such file" shows that a target is gone. A file server's error does not."""
    try:
        link.stat()
    except FileNotFoundError:
        with suppress(FileNotFoundError):
            if link.is_symlink():
                link.unlink()
