"""Taking Slurm's notices from the controller, as its MailProg, and leaving them to a worker.

The controller waits for this, so it loads nothing but the standard library and asks nobody.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.oversight_settings import is_address
from kempnerpulse.core.slurm_syntax import parse_int

STAND_IN_PREFIX = "kpulse-mail."
_WITH_REPORT = ("Ended", "Failed", "Reached time limit")
_MOST_RECIPIENTS = 20


class Notice(TypedDict):
    """One call of MailProg."""

    unix_seconds: float
    subject: str
    recipients: list[str]
    job: str | None  # The id whose report the mail should carry, if any.
    cluster: str | None
    uid: int | None


def mail_spool(settings: Settings) -> Path:
    """The directory on the controller where notices wait. Slurm's own account must own it."""
    return Path(f"{settings.spool}-mail")


def notice_of(subject: str, typed: Sequence[str], env: Mapping[str, str]) -> Notice:
    """The notice of a call. Recipients are a user's text, so only plain addresses are kept."""
    recipients = [one for text in typed for one in re.split(r"[,\s]+", text) if is_address(one)]
    if not recipients:
        raise KpulseError(f"{' '.join(typed)!r} holds no plain mail address, so nothing is sent.")
    has_ended = env.get("SLURM_JOB_MAIL_TYPE") in _WITH_REPORT
    return Notice(
        unix_seconds=time.time(),
        subject=subject,
        recipients=list(dict.fromkeys(recipients))[:_MOST_RECIPIENTS],
        job=_job_id(subject, env) if has_ended else None,
        cluster=env.get("SLURM_CLUSTER_NAME"),
        uid=parse_int(env.get("SLURM_JOB_UID")),
    )


def _job_id(subject: str, env: Mapping[str, str]) -> str | None:
    """The job that a notice is about. Only the subject's first words are not a user's text."""
    array, task = env.get("SLURM_ARRAY_JOB_ID", ""), env.get("SLURM_ARRAY_TASK_ID", "")
    job = env.get("SLURM_JOB_ID", "")
    if subject.startswith("Slurm Array Summary "):
        job = array or job
    elif subject.startswith("Slurm Array Task ") and array and task:
        job = f"{array}_{task}"
    return job if re.fullmatch(r"[0-9]+(_[0-9]+)?", job) else None


def keep(notice: Notice, settings: Settings) -> Path:
    """Put a notice in the spool, and return that. If it cannot, a new directory stands in."""
    name = f"{time.time_ns()}.{os.getpid()}"
    spool = mail_spool(settings)
    try:
        spool.mkdir(0o700, exist_ok=True)
        if spool.stat().st_uid != os.geteuid():  # Its owner's worker could not use our files.
            raise PermissionError
    except OSError:
        spool = Path(tempfile.mkdtemp(prefix=STAND_IN_PREFIX))
    with replacing(spool / "notices" / name) as temporary:
        temporary.write_text(json.dumps(notice))
    return spool


def start_worker(spool: Path, config: str | None, settings: Settings) -> None:
    """Start a worker for a spool. It ends at once if another is at work there."""
    command = [sys.executable, "-I", "-m", "kempnerpulse.admin.mail.worker", str(spool)]
    # The variables of one job must not colour the reports of others.
    env = {k: v for k, v in os.environ.items() if k == "SLURM_CONF" or not k.startswith("SLURM")}
    env |= {"KPULSE_CONFIG": config or "", "KPULSE_STORE": settings.store or ""}
    env.setdefault("PATH", os.defpath)
    # Slurm waits until the output is closed, and then kills the process group.
    nowhere = subprocess.DEVNULL
    subprocess.Popen(
        command,
        env=env,
        cwd="/",
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,
    )
