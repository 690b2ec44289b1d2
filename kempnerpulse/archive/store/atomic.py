"""Writing to a shared directory: whole files or none, as the service account."""

from __future__ import annotations

import os
import pwd
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError

# The layout of an ACL as an extended attribute, from Linux's posix_acl.h and posix_acl_xattr.h.
_ACL_VERSION = 2
_ACL_USER_OBJ = 0x01
_ACL_USER = 0x02
_ACL_GROUP_OBJ = 0x04
_ACL_MASK = 0x10
_ACL_OTHER = 0x20
_ACL_NO_ID = 0xFFFFFFFF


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


def create_once(path: Path, data: bytes) -> bool:
    """Make a whole file, unless it exists. Of all who try at once, exactly one gets True."""
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        temporary.write_bytes(data)
        _fsync(temporary)
        # Over NFS, a link that was made can still be reported as existing. Its count tells.
        with suppress(FileExistsError):
            os.link(temporary, path)
        created = temporary.stat().st_nlink > 1
    finally:
        temporary.unlink(missing_ok=True)
    _fsync(path.parent)
    return created


def _fsync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def service_account(settings: Settings) -> pwd.struct_passwd | None:
    """The account that the configuration names to write the store, or None if it names none."""
    try:
        return pwd.getpwnam(settings.user) if settings.user else None
    except KeyError:
        raise KpulseError(
            f"The service account {settings.user!r} does not exist here. Create it "
            f"(useradd --system {settings.user}) or correct `user` in the configuration."
        ) from None


@contextmanager
def as_service_account(settings: Settings) -> Iterator[None]:
    """Act as the service account for a while, if the caller is root.

    Under root_squash, root itself cannot write to the store.
    """
    account = service_account(settings) if os.geteuid() == 0 else None
    umask = os.umask(0o022)
    groups = os.getgroups()
    gid = os.getegid()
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
    """Make a directory. On a private site, only the service account and its group may enter it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir(0o750 if private else 0o755, exist_ok=True)
    return path


def open_to_owner(path: Path, uid: int) -> None:
    """Let a job's owner read a 0640 file or a 0750 directory. It does nothing without ACLs."""
    with suppress(OSError):
        open_to_users(path, [uid])


def open_to_users(path: Path, uids: Collection[int]) -> None:
    """Let its group and these users read a file or a directory, and nobody else."""
    read = os.R_OK | os.X_OK if path.is_dir() else os.R_OK
    entries = [
        (_ACL_USER_OBJ, read | os.W_OK, _ACL_NO_ID),
        *((_ACL_USER, read, uid) for uid in sorted(set(uids))),
        (_ACL_GROUP_OBJ, read, _ACL_NO_ID),
        (_ACL_MASK, read, _ACL_NO_ID),
        (_ACL_OTHER, 0, _ACL_NO_ID),
    ]
    acl = struct.pack("<I", _ACL_VERSION)
    acl += b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)
