"""For --kpulse=report: have the job's owner write its report beside its output."""

from __future__ import annotations

import os
import pwd
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_PATIENCE_SECONDS = 30


def send_report(job_file: Path, env: Mapping[str, str], config: str) -> None:
    """Root never opens a path that the job chose: the child does, with the user's own rights."""
    user = pwd.getpwuid(int(env["SLURM_JOB_UID"]))
    target = os.path.join(env["SLURM_JOB_WORK_DIR"], f"kpulse-{env['SLURM_JOB_ID']}.txt")
    report = sys.executable, "-I", "-m", "kempnerpulse", "report", str(job_file)
    subprocess.run(
        ["/bin/sh", "-c", 'exec "$@" >"$0"', target, *report],
        env={"KPULSE_CONFIG": config, "LANG": "C.UTF-8"},
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
        cwd="/",
        stdin=subprocess.DEVNULL,
        timeout=_PATIENCE_SECONDS,
        check=True,
    )
