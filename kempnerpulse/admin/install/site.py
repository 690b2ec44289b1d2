"""Plans the first configuration and the store, and checks whether others can use them."""

from __future__ import annotations

import json
import os
import pwd
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from kempnerpulse.archive.store.atomic import service_account
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.trust import changeable_by_users

from .changes import SHIPPED, Change, write
from .slurmconf import SlurmConf

_PATIENCE_SECONDS = 60


def first_configuration(path: Path, settings: Settings) -> list[Change]:
    """Plan to write the shipped configuration, with this site's store, user and privacy."""
    text = (SHIPPED / "config.toml").read_text()
    for key in ("store", "user", "private"):
        line = _line(key, getattr(settings, key)).replace("\\", r"\\")
        text = re.sub(rf"(?m)^{key} = .*", line, text)
    return write(path, text, 0o644, mark="")


def names_store(config: Path, store: str) -> bool:
    """Whether a configuration names this store, on the line that setup would write."""
    return _line("store", store) in os.fsdecode(config.read_bytes()).splitlines()


def _line(key: str, value: object) -> str:
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def make_store(settings: Settings) -> list[Change]:
    """Plan to make the store, owned by the service account. One that holds anything stays as is."""
    store = Path(settings.store_path)
    account = service_account(settings)
    owner = account if os.geteuid() == 0 else None
    if store.is_dir() and (not owner or store.stat().st_uid == owner.pw_uid or os.listdir(store)):
        return []
    return [Change(f"prepare the store {store}", partial(_make_store, settings, owner))]


def _make_store(settings: Settings, owner: pwd.struct_passwd | None) -> None:
    store = Path(settings.store_path)
    try:
        store.mkdir(parents=True, exist_ok=True)
        if owner and store.stat().st_uid != owner.pw_uid:
            os.chown(store, owner.pw_uid, owner.pw_gid)
    except OSError as error:
        raise KpulseError(
            f"Cannot prepare the store {store}: {error.strerror}. Create it on the file server, "
            f"owned by {settings.user or 'root'} with mode 755, and run setup again."
        ) from None


def setup_warnings(
    settings: Settings, slurm: SlurmConf | None, prefix: Path | None, store_made: bool
) -> list[str]:
    """A sentence for each thing that would make this installation unsafe, or useless to users."""
    found = []
    if settings.store is None:
        found.append(
            f"No store is configured, so job files go to {settings.store_path}. "
            "Set `store` to a shared directory in the configuration and run setup again."
        )
    if slurm and slurm.has("PrivateData", "jobs") and not settings.private:
        found.append(
            "Slurm hides jobs from other users (PrivateData=jobs), and kpulse would show them. "
            "Set `private = true` in the configuration."
        )
    if slurm and slurm.has("PrologFlags", "NoHold"):
        found.append(
            "PrologFlags has NoHold, which rules out Contain. `kpulse doctor` says what is lost."
        )
    if os.geteuid() != 0:
        return found
    around_jobs = str(prefix), sys.executable, str(SHIPPED.parent.parent), settings.spool
    for path in around_jobs if prefix else ():
        if changeable := changeable_by_users(path):
            found.append(
                f"Another user can change {changeable}, and so {path}, which root uses around "
                "every job. Put it where only root can write before you switch the hooks on."
            )
    account = service_account(settings) or pwd.getpwnam("nobody")
    if not runs_kpulse(account, sys.executable):
        found.append(
            f"The user {account.pw_name} cannot run {sys.executable}. Install kpulse with a "
            "Python that every user can read, outside root's home."
        )
    if settings.user and store_made and not succeeds_as(account, "test", "-w", settings.store_path):
        found.append(f"The service account {settings.user} cannot write to {settings.store_path}.")
    return found


def runs_kpulse(account: pwd.struct_passwd, python: str) -> bool:
    """Whether that account can start kpulse with that Python."""
    return succeeds_as(account, python, "-I", "-m", "kempnerpulse", "--version")


def succeeds_as(account: pwd.struct_passwd, *command: str) -> bool:
    """Whether a command exits with 0 when that account runs it. Only root can ask."""
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    try:
        done = subprocess.run(
            command,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=groups,
            cwd="/",
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
