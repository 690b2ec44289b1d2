"""Installing the hooks on a cluster."""

from __future__ import annotations

import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from ..archive.files import replacing, service_account
from ..config import Settings
from ..errors import KpulseError

HOOKS = ("prolog", "epilog")
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def write_hooks(prefix: Path, settings: Settings, config: str | None, store: str | None) -> None:
    """`store` is bound into the hooks; without it they follow the configuration's."""
    if re.search(r"[\s#*?\[\\]", str(prefix)):
        raise KpulseError(
            f"slurm.conf cannot name {prefix}. Choose a --prefix without spaces or #*?[\\."
        )
    bound = {"PYTHON": sys.executable, "CONFIG": config, "SPOOL": settings.spool, "STORE": store}
    # The sealer needs squeue, which a site may keep outside the system's directories.
    squeue = None if shutil.which("squeue", path=_SYSTEM_PATH) else shutil.which("squeue")
    bound["PATH"] = _SYSTEM_PATH + (
        f":{os.path.abspath(os.path.dirname(squeue))}" if squeue else ""
    )
    scripts = {}
    for hook in HOOKS:
        path = prefix / hook
        if path.is_dir() or (
            path.exists() and f"# kpulse {hook}:".encode() not in path.read_bytes()
        ):
            raise KpulseError(f"{path} exists and is not kpulse's. Choose another --prefix.")
        template = files(__name__).joinpath(f"{hook}.sh").read_text()
        scripts[path] = re.sub(r"@([A-Z]+)@", lambda m: shlex.quote(bound[m[1]] or ""), template)
    for path, script in scripts.items():
        # A hook that is missing, half written or not executable drains the node.
        with replacing(path) as temporary:
            temporary.write_text(script)
            temporary.chmod(0o755)


def make_store(settings: Settings) -> None:
    store, account = Path(settings.store_path), service_account(settings)
    if store.is_dir() and any(store.iterdir()):
        return
    try:
        store.mkdir(parents=True, exist_ok=True)
        if account and os.geteuid() == 0 and store.stat().st_uid != account.pw_uid:
            os.chown(store, account.pw_uid, account.pw_gid)
    except OSError as error:
        raise KpulseError(
            f"Cannot prepare the store {store}: {error.strerror}. Create it on the file server, "
            f"owned by {settings.user or 'root'} with mode 755, and run setup again."
        ) from None


def concerns(settings: Settings) -> list[str]:
    """What would keep this installation from working for others."""
    found = []
    if settings.store is None:
        found.append(
            f"No store is configured, so job files go to {settings.store_path}. "
            "Set `store` to a shared directory in the configuration and run setup again."
        )
    if os.geteuid() != 0:
        return found
    account = service_account(settings) or pwd.getpwnam("nobody")
    if not _succeeds_as(account, sys.executable, "-I", "-c", "import kempnerpulse.cli"):
        found.append(
            f"The user {account.pw_name} cannot run {sys.executable}. Install kpulse with a "
            "Python that every user can read, outside root's home."
        )
    if settings.user and not _succeeds_as(account, "test", "-w", settings.store_path):
        found.append(f"The service account {settings.user} cannot write to {settings.store_path}.")
    return found


def _succeeds_as(account: pwd.struct_passwd, *command: str) -> bool:
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    try:
        done = subprocess.run(
            command,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=groups,
            cwd="/",
            capture_output=True,
        )
    except OSError:
        return False
    return done.returncode == 0


def slurm_conf_lines(prefix: Path) -> list[str]:
    return [f"Prolog={prefix / 'prolog'}", f"Epilog={prefix / 'epilog'}", "PrologFlags=Contain"]
