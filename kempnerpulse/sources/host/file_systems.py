"""What the node has asked of its network file systems.

Each function gives the bytes read, the bytes written and the metadata operations, summed over the
mounts, or nothing if there is none. No file is touched, so a hung server does not matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from .collector import Roots
from .kernel_file import names_in, text_of

_LUSTRE_METADATA = frozenset(
    b"open close getattr setattr truncate readdir statfs create mknod link unlink symlink mkdir "
    b"rmdir rename getxattr setxattr listxattr removexattr".split()
)
_NFS_METADATA = frozenset(
    b"OPEN OPEN_NOATTR CLOSE GETATTR SETATTR LOOKUP ACCESS READLINK READDIR READDIRPLUS CREATE "
    b"MKNOD LINK REMOVE SYMLINK MKDIR RMDIR RENAME FSSTAT STATFS".split()
)


def lustre(roots: Roots) -> Sequence[float]:
    """What programs asked of the client. Since Lustre 2.12, only root may read it."""
    for top in (f"{roots.sys}/kernel/debug/lustre/llite", f"{roots.proc}/fs/lustre/llite"):
        texts = []
        for mount in names_in(top):
            with suppress(OSError):
                texts.append(text_of(f"{top}/{mount}/stats"))
        if texts:
            return _lustre_sums(b"\n".join(texts))
    return ()


def nfs(roots: Roots) -> Sequence[float]:
    """What went to and from the servers."""
    try:
        text = text_of(f"{roots.proc}/self/mountstats")
    except OSError:
        return ()
    # Mounts that share a superblock repeat its counters, even under different paths.
    exports: dict[tuple[bytes, ...], Sequence[float]] = {}
    for mount in (b"\n" + text).split(b"\ndevice ")[1:]:
        if b" with fstype nfs" in mount.partition(b"\n")[0] and b"\tbytes:" in mount:
            parts = (line.partition(b":") for line in mount.splitlines()[1:])
            lines = {name.strip(): rest for name, _, rest in parts}
            moved = lines[b"bytes"].split()
            operations = sum(int(lines[name].split()[0]) for name in _NFS_METADATA & lines.keys())
            key = mount.partition(b":")[0], lines[b"bytes"], lines.get(b"events", b"")
            exports[key] = int(moved[4]), int(moved[5]), operations
    return [sum(column) for column in zip(*exports.values(), strict=True)]


def _lustre_sums(text: bytes) -> Sequence[float]:
    """A row is `name COUNT samples [unit] least most SUM`, and is missing until first used."""
    moved = {b"read_bytes": 0, b"write_bytes": 0}
    operations = 0
    for words in filter(None, map(bytes.split, text.splitlines())):
        if words[0] in moved and len(words) > 6:
            moved[words[0]] += int(words[6])
        elif words[0] in _LUSTRE_METADATA:
            operations += int(words[1])
    return *moved.values(), operations
