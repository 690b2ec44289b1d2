"""Commands and waits that tests of jobs share."""

import shlex

from tests.support import eventually

# The bracket keeps the shell that runs pgrep from finding itself.
SAMPLERS = "pgrep -f 'kempnerpulse[.]sampler{}'"


def python(code):
    return f"python -c {shlex.quote(code)}"


def running(lab, job):
    eventually(lambda: lab.sh(f"squeue -h -j {job} -o %T").strip() == "RUNNING")
