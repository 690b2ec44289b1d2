"""Commands and waits that tests of jobs share."""

import json
import shlex

from tests.support import eventually

# The bracket keeps the shell that runs pgrep from finding itself.
SAMPLERS = "pgrep -f 'kempnerpulse[.]sampler{}'"


def python(code):
    """A shell command that runs Python code."""
    return f"python -c {shlex.quote(code)}"


def running(lab, job):
    """Wait until a job runs."""
    eventually(lambda: lab.sh(f"squeue -h -j {job} -o %T").strip() == "RUNNING")


def on_n1(command):
    """A script that runs `command` where n1's slurmd runs."""
    slurmd = "$(cat /run/slurmd.n1.pid)"
    return f"nsenter --target={slurmd} --mount --uts --cgroup sh -c {shlex.quote(command)}"


def doctor(lab, arguments="", user=None, node=False):
    """The checks of `kpulse doctor` as text, by status and id."""
    command = f"kpulse doctor {arguments} --format json"
    done = lab.run(on_n1(command) if node else command, user)
    assert done.stderr == ""
    found = {"ok": {}, "warning": {}, "failed": {}, "skipped": {}}
    for check in json.loads(done.stdout):
        assert bool(check["remedy"]) == (check["status"] in ("warning", "failed"))
        said = found[check["status"]].get(check["id"], "")
        found[check["status"]][check["id"]] = f"{said}{check['message']} {check['remedy']}\n"
    assert done.returncode == bool(found["failed"])
    return found
