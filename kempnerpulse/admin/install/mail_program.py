"""The script that Slurm runs as its MailProg, and the spool that it needs."""

from __future__ import annotations

import os
import pwd
import shlex
from functools import partial
from pathlib import Path

from kempnerpulse.admin.mail.notices import mail_spool
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError

from .changes import Binding, Change, is_ours, write
from .slurmconf import SlurmConf

MARK = "# kpulse mail:"
_SCRIPT = """\
#!/bin/sh
{mark} Slurm's MailProg. It returns at once, and the mail follows with the job's report.
export {variables}
exec {command} mail "$@"
"""
_REMOVED = f'#!/bin/sh\n{MARK} removed. It does what Slurm does by default.\nexec mail "$@"\n'


def install(
    prefix: Path, binding: Binding, settings: Settings, slurm: SlurmConf | None
) -> list[Change]:
    """Plan to write the script and, as root, to give Slurm's account its spool."""
    variables = {"PATH": binding.search_path, "SLURM_CONF": os.environ.get("SLURM_CONF")}
    text = _SCRIPT.format(
        mark=MARK,
        variables=" ".join(
            f"{name}={shlex.quote(value)}" for name, value in variables.items() if value
        ),
        command=shlex.join(binding.command),
    )
    changes = write(prefix / "mail", text, 0o755, MARK)
    name = (slurm.value("SlurmUser") if slurm else "").partition("(")[0] or "root"
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise KpulseError(
            f"Slurm's account {name} does not exist here. Use --mail on the controller."
        ) from None
    spool = mail_spool(settings)
    if os.geteuid() == 0 and not (spool.is_dir() and spool.stat().st_uid == account.pw_uid):
        changes.append(
            Change(f"give {name} the directory {spool}", partial(_make_spool, spool, account))
        )
    return changes


def remove(prefix: Path) -> list[Change]:
    """Plan to leave a script that still sends the plain notice, while slurm.conf may name it."""
    path = prefix / "mail"
    return write(path, _REMOVED, 0o755, MARK) if is_ours(path, MARK) else []


def _make_spool(spool: Path, account: pwd.struct_passwd) -> None:
    spool.mkdir(0o700, parents=True, exist_ok=True)
    os.chown(spool, account.pw_uid, account.pw_gid)
