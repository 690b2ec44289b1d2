"""The identity under which a job's stacks are read."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from typing import NamedTuple


class Owner(NamedTuple):
    """The user and the group as which a job runs."""

    uid: int
    gid: int

    def groups(self) -> list[int]:
        """All the user's groups, as far as this machine knows them."""
        with suppress(KeyError):
            return os.getgrouplist(pwd.getpwuid(self.uid).pw_name, self.gid)
        return [self.gid]

    def become(self) -> None:
        """Give up root for good. Until it starts a program, the owner cannot trace this process."""
        os.setgroups(self.groups())
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)
