"""Writing to a shared directory: whole files or none, as the service account."""

from __future__ import annotations

import os
import pwd
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` once it is safely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        yield temporary
        _fsync(temporary)
        temporary.rename(path)
        with suppress(OSError):  # Another node may have moved the directory already.
            _fsync(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _fsync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def service_account(settings: Settings) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(settings.user) if settings.user else None
    except KeyError:
        raise KpulseError(
            f"The service account {settings.user!r} does not exist here. Create it "
            f"(useradd --system {settings.user}) or correct `user` in the configuration."
        ) from None


@contextmanager
def as_service_account(settings: Settings) -> Iterator[None]:
    """Root writes to the store as the service account, which works under root_squash."""
    account = service_account(settings) if os.geteuid() == 0 else None
    umask = os.umask(0o022)
    groups, gid = (os.getgroups(), os.getegid()) if account else ([], 0)
    try:
        if account:
            os.setgroups(os.getgrouplist(account.pw_name, account.pw_gid))
            os.setegid(account.pw_gid)
            os.seteuid(account.pw_uid)
        yield
    finally:
        if account:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)
        os.umask(umask)


def make_directory(path: Path, private: bool) -> Path:
    """A directory that, on a private site, only the service account and its group may enter."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir(0o750 if private else 0o755, exist_ok=True)
    return path


def open_to_owner(path: Path, uid: int) -> None:
    """Let one more user read a 0640 file or a 0750 directory. It needs POSIX ACLs."""
    read = 5 if path.is_dir() else 4
    anyone = 0xFFFFFFFF
    owner, user, group, mask, other = 0x01, 0x02, 0x04, 0x10, 0x20
    entries = [
        (owner, read | 2, anyone),
        (user, read, uid),
        (group, read, anyone),
        (mask, read, anyone),
        (other, 0, anyone),
    ]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    with suppress(OSError):
        os.setxattr(path, "system.posix_acl_access", acl)
