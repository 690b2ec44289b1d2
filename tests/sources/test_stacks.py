"""The real py-spy on real processes, as an ordinary user."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.stacks import problems, py_spy
from kempnerpulse.sources.stacks.encoding import MOST_FRAMES, decode, encode
from kempnerpulse.sources.stacks.look import take_look
from kempnerpulse.sources.stacks.model import ELIDED, Look, Outline, Sample, StackRecording
from kempnerpulse.sources.stacks.owner import Owner
from kempnerpulse.sources.stacks.probe import has_room
from kempnerpulse.sources.stacks.processes import descendants
from tests.support import eventually, unavailable
from tests.support.stacks import a_process, copy_py_spy, stack_of

USER = Owner(65534, 65534)
AS_USER = {"user": USER.uid, "group": USER.gid} if os.geteuid() == 0 else {}
PYTHON = Path(sys.executable).resolve()
# Where Yama's ptrace_scope is 1, this lets py-spy in.
PRELUDE = """\
import ctypes, os, subprocess, sys, threading, time
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)
def rest():
    secret = "hunter2"; os.write(1, b"."); time.sleep(600)
"""


@pytest.fixture(scope="module")
def program():
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield copy_py_spy(directory)


@pytest.fixture
def start():
    """Call with Python code, in which so many processes or threads come to `rest()`."""
    if AS_USER and not all(parent.stat().st_mode & 1 for parent in PYTHON.parents):
        unavailable(f"other users cannot run {PYTHON}")

    def run(code, rests=1, **env):
        command = [PYTHON, "-c", PRELUDE + code]
        options = {"stdout": subprocess.PIPE, "process_group": 0, "env": env, "cwd": "/"}
        process = cleanup.enter_context(subprocess.Popen(command, **options, **AS_USER))
        cleanup.callback(os.killpg, process.pid, signal.SIGKILL)
        assert process.stdout.read(rests) == b"." * rests
        pids = {process.pid} | descendants(process.pid)
        eventually(lambda: all(") S " in Path(f"/proc/{pid}/stat").read_text() for pid in pids))
        return pids

    with ExitStack() as cleanup:
        yield run


def _look(pids, path, shielded):
    if AS_USER:
        USER.become()
    return take_look(pids, py_spy.PySpy(str(path), shielded))


def look(pids, path, shielded=False):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_look, pids, path, shielded).result().processes


@pytest.mark.parametrize("shielded", [False, True])
def test_a_look_gives_rank_function_and_line_and_no_variable(start, program, shielded):
    code = "threading.Thread(target=rest).start()\nrest()"
    (process,) = look(start(code, 2, SLURM_PROCID="3", SLURM_STEP_ID="1"), program, shielded)
    assert (process.rank, process.step, process.role, process.problem) == (3, "1", "main", None)
    assert [(frame.function, frame.line) for frame in process.stack] == [
        ("rest", 4),
        ("<module>", 6),
    ]
    assert [thread.running for thread in process.threads] == [False, False]
    assert "hunter2" not in repr(process)


def test_launchers_ranks_and_their_workers_are_told_apart(start, program):
    rank = PRELUDE + "os.fork(); rest()"
    code = f"""
subprocess.Popen(["/bin/sleep", "600"])
subprocess.Popen([sys.executable, "-c", {rank!r}], env=os.environ | {{"RANK": "5"}})
rest()"""
    found = look(start(code, 3, SLURM_PROCID="1", SLURM_STEP_ID="0"), program)
    assert {(one.role, one.rank, one.stack[0].function) for one in found} == {
        ("launcher", 1, "rest"),
        ("main", 5, "rest"),
        ("child", 5, "rest"),
    }


def test_a_deep_stack_keeps_both_ends(start, program):
    (process,) = look(start("def down(n): down(n - 1) if n else rest()\ndown(500)"), program)
    assert len(process.stack) == MOST_FRAMES
    assert ELIDED in process.stack
    assert (process.stack[0].function, process.stack[-1].function) == ("rest", "<module>")
    assert process.rank is None


def test_a_process_that_the_kernel_hides_and_a_missing_py_spy_are_explained(start, program):
    pids = start("ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); rest()")  # PR_SET_DUMPABLE
    assert [one.problem for one in look(pids, program)] == [problems.NOT_DUMPABLE]
    assert [one.problem for one in look(start("rest()"), "/absent")] == [problems.NO_PY_SPY]


def test_a_py_spy_that_hangs_is_killed(start, program, monkeypatch):
    (hanging := program.with_name("hanging")).write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    hanging.chmod(0o755)
    monkeypatch.setattr(py_spy, "_PATIENCE_SECONDS", 0.1)
    assert [one.problem for one in look(start("rest()"), hanging)] == [problems.NO_ANSWER]


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_root_never_runs_py_spy(tmp_path):
    (telltale := tmp_path / "py-spy").write_text(f"#!/bin/sh\n: >{tmp_path}/ran\n")
    telltale.chmod(0o755)
    with pytest.raises(py_spy.Unreadable, match="never run as root"):
        py_spy.PySpy(str(telltale)).threads(os.getpid())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("scope", "words"), [(None, "SELinux"), (1, "PR_SET_PTRACER"), (2, "ptrace_scope is 2")]
)
def test_a_refusal_names_yama_where_that_is_the_cause(tmp_path, scope, words):
    if scope:
        (tmp_path / "sys/kernel/yama").mkdir(parents=True)
        (tmp_path / "sys/kernel/yama/ptrace_scope").write_text(f"{scope}\n")
    assert words in problems.refusal(str(tmp_path))


@pytest.mark.parametrize(("held_mebibytes", "room"), [(900, True), (1000, False)])
def test_no_look_is_taken_near_the_memory_limit(tmp_path, held_mebibytes, room):
    directory = tmp_path / "system.slice/slurmstepd.scope/job_1"
    directory.mkdir(parents=True)
    (tmp_path / "cgroup.controllers").touch()
    (directory / "memory.max").write_text(f"{2**30}\n")
    (directory / "memory.stat").write_text(f"anon {held_mebibytes << 20}\nfile 9\nshmem 0\n")
    cgroup = JobCgroup("1", "n1", root=str(tmp_path))
    cgroup.refresh()
    assert has_room(cgroup) == room


def test_a_recording_comes_back_whole_and_damage_is_refused():
    looks = (Look(5.0, (a_process(0, "größe\n:3"), a_process(None, "lib.get", "main:9")), 2),)
    counts = {Sample("main", True, False, stack_of("main:9")): 7}
    recording = StackRecording(Outline("n1", 7, ("A problem.",), 0.5), looks, counts)
    data = encode(recording)
    assert decode(data) == recording
    head = data.partition(b"\n")[0] + b"\n"
    wrong = b'{"frames": [[1, 2, 3]], "stacks": [], "looks": [], "counts": []}'
    for damaged in (b"", data[:-3], head + zlib.compress(wrong), head + zlib.compress(b"[]")):
        with pytest.raises(KpulseError, match="damaged"):
            decode(damaged)
