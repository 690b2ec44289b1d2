"""The courier, which serves --kpulse=report: it puts a job's report beside its output.

`python -I -m kempnerpulse.archive.courier JOB_FILE CONFIG`, in the epilog's environment. It is
a process of its own, since the user's directory may hang and the sealer has other jobs to serve.
"""

from __future__ import annotations

import os
import pwd
import re
import select
import signal
import stat
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job
from kempnerpulse.core.log import node_log

from .jobfile.header import read_summary
from .store.atomic import as_service_account, replacing, service_account

_SEALER_WAITS_SECONDS = 2.0  # So that a burst of jobs does not become a burst of couriers.
_PATIENCE_SECONDS = 60
_PASSED_VARIABLES = (
    "SLURM_JOB_UID",
    "SLURM_JOB_GID",
    "SLURM_JOB_ID",
    "SLURM_JOB_WORK_DIR",
    "SLURM_JOB_STDOUT",
    "SLURM_JOB_SLUID",
)
_NO_ARRAY_TASK = 0xFFFFFFFE  # The task id that Slurm gives a job outside an array.


def send_report(job_file: Path, env: Mapping[str, str], config: str) -> None:
    """Start the courier, which logs its own failures."""
    passed = {name: env.get(name, "") for name in _PASSED_VARIABLES}
    courier = subprocess.Popen(
        [sys.executable, "-I", "-m", "kempnerpulse.archive.courier", job_file, config],
        env={**passed, "KPULSE_STORE": os.environ.get("KPULSE_STORE", ""), "LANG": "C.UTF-8"},
        cwd="/",
        stdin=subprocess.DEVNULL,
    )
    with suppress(subprocess.TimeoutExpired):
        courier.wait(_SEALER_WAITS_SECONDS)


def output_file(job: Job, env: Mapping[str, str]) -> Path:
    """The path of the batch script's output, with Slurm's file name patterns filled in."""
    pattern = env.get("SLURM_JOB_STDOUT") or "slurm-%j.out"
    task = int(job["array_task_id"] or _NO_ARRAY_TASK)
    numbers = {
        "j": int(job["raw_id"]),
        "J": int(job["raw_id"]),
        "r": job["restart_count"],
        "A": int(job["array_job_id"] or job["raw_id"]),
        "a": task,
        "b": task % 10,
        "n": 0,
        "t": 0,
    }
    words = {
        "%": "%",
        "s": "batch",
        "x": job["name"],
        "u": job["user"],
        "N": job["nodes"][0],
        "S": env.get("SLURM_JOB_SLUID"),
    }

    def fill(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if letter in numbers:
            return str(numbers[letter]).zfill(min(int(width or 0), 10))
        return words.get(letter) or match[0]

    literal = "\\" in pattern  # To Slurm, a backslash anywhere turns all patterns off.
    name = pattern.replace("\\", "") if literal else re.sub(r"%([0-9]{0,9})(.)", fill, pattern)
    return Path(env["SLURM_JOB_WORK_DIR"], name)


def _write(report: bytes, job: Job, env: Mapping[str, str]) -> None:
    """Save the report beside the job's output and with its mode, else in the work directory."""
    run = f".{job['restart_count']}" if job["restart_count"] else ""
    name = f"kpulse-{job['id']}{run}.txt"
    output = output_file(job, env)
    with suppress(OSError):
        mode = output.stat().st_mode
        if stat.S_ISREG(mode):
            return _save(report, output.with_name(name), mode & 0o666)
    directory = Path(env["SLURM_JOB_WORK_DIR"])
    directory.stat()  # It raises if the user has removed the directory, so none is made again.
    return _save(report, directory / name, 0o600)


def _save(report: bytes, path: Path, mode: int) -> None:
    with replacing(path) as temporary:
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode | 0o600)
        with open(fd, "wb") as file:
            file.write(report)


def _write_as_owner(report: bytes, job: Job, env: Mapping[str, str]) -> None:
    """Save the report from a child that runs as the job's owner.

    Root never opens a path that the job chose. The child starts no program: a process that changed
    its user without doing so cannot be traced by that user, who would otherwise hold a process on
    the node outside any job.
    """
    uid, gid = int(env["SLURM_JOB_UID"]), int(env["SLURM_JOB_GID"])
    groups = [gid]
    with suppress(KeyError):
        groups = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    read_end, write_end = os.pipe()
    if not (child := os.fork()):
        try:
            if os.geteuid() == 0:
                os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
            os.umask(0)
            _write(report, job, env)
            os.write(write_end, b"done")
        except Exception as error:
            os.write(write_end, ascii(str(error)).encode()[:1000])
        finally:
            os._exit(0)
    os.close(write_end)
    if not select.select([read_end], [], [], _PATIENCE_SECONDS)[0]:
        os.kill(child, signal.SIGKILL)
        raise KpulseError(f"its directory gave no answer in {_PATIENCE_SECONDS} s")
    if (answer := os.read(read_end, 1000).decode()) != "done":
        raise KpulseError(answer or "the writer was killed")


def _render(job_file: Path, config: str, settings: Settings) -> bytes:
    """The report's text. The service account makes it, since the owner may be unable to.

    It names no function, since others may be able to read the job's output.
    """
    account = service_account(settings) if os.geteuid() == 0 else None
    done = subprocess.run(
        [sys.executable, "-I", "-m", "kempnerpulse", "report", "--no-stacks", job_file],
        env={**os.environ, "KPULSE_CONFIG": config, "COLUMNS": "100"},
        user=account.pw_uid if account else None,
        group=account.pw_gid if account else None,
        extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if account else None,
        capture_output=True,
        timeout=_PATIENCE_SECONDS,
    )
    if done.returncode:
        raise KpulseError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return done.stdout


def main() -> None:
    """Run the courier, as `send_report` starts it."""
    job_file = Path(sys.argv[1])
    config = sys.argv[2]
    signal.alarm(3 * _PATIENCE_SECONDS)  # The store can hang too.
    try:
        settings = load_settings(config)
        with as_service_account(settings):
            job = read_summary(job_file)["job"]
        _write_as_owner(_render(job_file, config, settings), job, os.environ)
    except Exception as error:
        node_log(f"job {os.environ['SLURM_JOB_ID']}")(f"its report was not written: {error}")


if __name__ == "__main__":
    main()
