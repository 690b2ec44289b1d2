"""The coordinators of Slurm's accounts."""

from __future__ import annotations

import pwd
from contextlib import suppress

from kempnerpulse.sources.slurm.client import run_slurm


def query_coordinators() -> dict[str, set[int]]:
    """By account, the uids of those of its coordinators whom this machine knows."""
    listed = run_slurm(
        "sacctmgr", "-nP", "show", "account", "withcoord", "format=Account,Coordinators"
    )
    uids: dict[str, set[int]] = {}
    for line in listed.splitlines():
        account, _, names = line.rpartition("|")
        for name in filter(None, names.split(",")):
            with suppress(KeyError):
                uids.setdefault(account, set()).add(pwd.getpwnam(name).pw_uid)
    return uids
