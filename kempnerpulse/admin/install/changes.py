"""The changes that setup can plan for a machine's files.

Each function returns a list, which is empty if the file is already as it should be.
"""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.core.errors import KpulseError

SHIPPED = Path(__file__).with_name("slurm")  # The units, the first configuration and the plugin.


class Change(NamedTuple):
    """One planned change: how to tell the admin of it, and the function that makes it."""

    what: str  # In the imperative, such as "write PATH".
    make: Callable[[], object]
    diff: str = ""  # Of a text file, in the unified format.


class Binding(NamedTuple):
    """The paths that setup writes into hooks, units and the plugin, which get no environment."""

    config: str | None
    store: str | None  # None follows the configuration's.
    spool: str
    search_path: str
    python: str = sys.executable

    @property
    def command(self) -> list[str]:
        """The words that run kpulse with this configuration and store."""
        words = [self.python, "-I", "-m", "kempnerpulse"]
        for option, value in (("--config", self.config), ("--store", self.store)):
            if value:
                words += [option, value]
        return words


def is_ours(path: Path, mark: str) -> bool:
    """Whether kpulse wrote this file, as the text `mark` in it shows."""
    with suppress(OSError), open(path, "rb") as file:
        return mark.encode() in file.read(1 << 20)
    return False


def write(path: Path, content: str | bytes, mode: int, mark: str) -> list[Change]:
    """Plan to write a file of kpulse's. One that exists is replaced only if it holds `mark`."""
    data = os.fsencode(content)
    if path.exists() and not is_ours(path, mark):
        raise KpulseError(f"{path} exists and is not kpulse's. Move it, or choose another place.")
    if path.exists() and (path.read_bytes(), path.stat().st_mode & 0o7777) == (data, mode):
        return []

    def make() -> None:
        # A hook that is missing, half written or not executable drains the node.
        with replacing(path) as temporary:
            temporary.write_bytes(data)
            temporary.chmod(mode)

    return [Change(f"write {path}", make, _diff(path, data))]


def edit(path: Path, text: str) -> list[Change]:
    """Plan to change a file of the site's, keeping its owner, its mode and any link to it."""
    path = path.resolve()
    data = os.fsencode(text)
    if data == (path.read_bytes() if path.exists() else b""):
        return []

    def make() -> None:
        with replacing(path) as temporary:
            temporary.write_bytes(data)
            if path.exists():
                old = path.stat()
                os.chown(temporary, old.st_uid, old.st_gid)
                temporary.chmod(old.st_mode)

    return [Change(f"edit {path}", make, _diff(path, data, context_lines=0))]


def delete(path: Path, mark: str) -> list[Change]:
    """Plan to delete a file, if it holds `mark`."""
    return [Change(f"delete {path}", path.unlink, _diff(path, None))] if is_ours(path, mark) else []


def _diff(path: Path, new: bytes | None, context_lines: int = 3) -> str:
    """How a file would change. A site's own file is shown without context, which may be secret."""
    old = path.read_bytes() if path.exists() else None
    if b"\0" in (old or b"") + (new or b""):
        return ""
    before, after = ((data or b"").decode(errors="replace").splitlines() for data in (old, new))
    old_name, new_name = (os.devnull if data is None else str(path) for data in (old, new))
    lines = difflib.unified_diff(before, after, old_name, new_name, n=context_lines, lineterm="")
    return "".join(f"{line}\n" for line in lines)
