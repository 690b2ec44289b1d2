"""A look at a running job from any machine, through a step that shares the job's allocation."""

from __future__ import annotations

import base64
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.slurm.client import run_slurm

from . import probe, problems
from .bounded import Output, read_output
from .encoding import decode
from .model import Outline, StackRecording
from .owner import Owner

STEP_NAME = "kpulse-stack"
_PATIENCE_SECONDS = probe.PROBE_SECONDS + 30
_MOST_BYTES = 64 << 20
# Nothing else is passed on: srun takes options from SLURM_ variables, and root's may hold secrets.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
# If memory runs out, the kernel kills the look and not the job. And the step never fails, since
# Slurm would take its status for the job's derived exit code.
_SCRIPT = 'echo 1000 >/proc/self/oom_score_adj; "$@"; exit 0'


def owner_of(raw_id: str) -> Owner:
    """A job's owner, from the controller."""
    rows = run_slurm("squeue", "--noheader", "--all", f"--jobs={raw_id}", "--format=%A %U %G")
    if row := re.search(rf"(?m)^{raw_id} (\d+) (\d+)$", rows):
        return Owner(int(row[1]), int(row[2]))
    raise KpulseError(f"Job {raw_id} has just ended.")


def look_into(
    raw_id: str, nodes: list[str], owner: Owner, py_spy: str | None
) -> list[StackRecording]:
    """A recording of one look from each node. Root starts the step as the owner."""
    if owner.uid == 0:
        raise KpulseError(f"Job {raw_id} is root's, and {problems.ROOT}")
    output = _run_step(_command(raw_id, len(nodes), py_spy), owner)
    pieces: dict[str, list[str]] = defaultdict(list)
    line = rf"(?m)^{probe.PREFIX} (\S+) (\S+)$"
    for node, piece in re.findall(line, output.out.decode(errors="replace")):
        pieces[node].append(piece)
    said = output.errors.strip().rpartition("\n")[2] or "it printed nothing"
    if output.timed_out:
        said = f"no answer in {_PATIENCE_SECONDS} s"
    failure = (
        f"The look failed ({said}). Check that the job still runs, and that its owner can run "
        f"{sys.executable} on its nodes."
    )
    return [_recording(node, pieces[node], failure) for node in nodes]


def _recording(node: str, pieces: list[str], failure: str) -> StackRecording:
    with suppress(KpulseError, ValueError):
        recording = decode(base64.b64decode("".join(pieces)))
        return recording._replace(outline=recording.outline._replace(node=node))
    return StackRecording(Outline(node, 0, (failure,), 0.0), (), {})


def _command(raw_id: str, node_count: int, py_spy: str | None) -> list[str]:
    return [
        "srun",
        f"--jobid={raw_id}",
        f"--job-name={STEP_NAME}",
        f"--nodes={node_count}",
        f"--ntasks={node_count}",
        "--ntasks-per-node=1",
        "--cpus-per-task=1",
        "--overlap",
        "--gres=none",
        "--mem=0",  # It may use the job's memory, and has none set aside.
        "--mpi=none",
        "--cpu-bind=none",
        "--kill-on-bad-exit=0",
        "--wait=0",
        "--input=none",
        "--chdir=/",
        "--quiet",
        *("/bin/sh", "-c", _SCRIPT, "sh"),
        *(sys.executable, "-I", "-m", probe.__name__, *filter(None, [py_spy])),
    ]


def _run_step(command: list[str], owner: Owner) -> Output:
    is_root = os.geteuid() == 0
    try:
        srun = subprocess.Popen(
            command,
            env={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
            user=owner.uid if is_root else None,
            group=owner.gid if is_root else None,
            extra_groups=owner.groups() if is_root else None,
            start_new_session=True,  # The owner can trace it, and must not reach root's terminal.
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise KpulseError(f"Cannot run srun: {error.strerror}.") from None
    try:
        return read_output(srun, _PATIENCE_SECONDS, _MOST_BYTES)
    finally:
        _end(srun)


def _end(srun: subprocess.Popen[bytes]) -> None:
    """Let srun leave by itself, then have it cancel its step, and only then kill it."""
    for harder in (srun.terminate, srun.kill):
        try:
            srun.wait(3)
        except subprocess.TimeoutExpired:
            harder()
