"""The survey of a job's processes, on the real kernel."""

import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from kempnerpulse.core.metrics.processes import PROGRAMS
from kempnerpulse.sources.host import procfs
from kempnerpulse.sources.host.process import Demand, IoAccount
from kempnerpulse.sources.host.processes import Processes
from kempnerpulse.sources.host.procfs import Io
from kempnerpulse.sources.host.stacking import stacked_sets
from tests.support import eventually

MIB = 2**20
CPUS = frozenset(os.sched_getaffinity(0))
# It runs each line that it is sent, and then answers.
OBEYS = "import os, sys\nfor line in sys.stdin: exec(line); print(flush=True)"
WRITE = "open(os.devnull, 'wb', 0).write(bytes({} << 20))"


class Job(ExitStack):
    """Real processes, as the scope of a job."""

    cgroup_version = 1
    cpus = CPUS

    def __init__(self):
        super().__init__()
        self.members = set()
        self.survey = Processes(self, "/proc")

    def start(self, *command, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(
            subprocess.Popen(command, env={"PATH": os.defpath} | env, text=True, **pipes)
        )
        self.callback(process.kill)
        self.members.add(process.pid)
        return process

    def python(self, *arguments, **env):
        process = self.start(sys.executable, "-S", "-c", OBEYS, *arguments, **env)
        tell(process, "pass")
        return process

    def pids(self):
        return self.members

    def step_of(self, pid):
        return "0"

    def read(self):
        names = (metric.name for metric in self.survey.stream.metrics)
        return dict(zip(names, self.survey.read(), strict=True))

    def rows(self):
        return {row["rank"]: row for row in self.survey.rows(last=True)}


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline()


@pytest.fixture
def job():
    with Job() as job:
        yield job


def test_a_child_that_was_waited_for_counts_once(job):
    parent = job.python()
    child = f"{WRITE.format(8)}; os.write(w, b'.'); os.read(go, 1); {WRITE.format(2)}; os._exit(0)"
    tell(parent, "r, w = os.pipe(); go, went = os.pipe()")
    pid = tell(
        parent, f"pid = os.fork(); pid or exec({child!r}); os.read(r, 1); print(pid, end='')"
    )
    job.members.add(int(pid))
    assert job.read()["io_write_bytes"] == pytest.approx(8 * MIB, abs=1000)
    tell(parent, "os.write(went, b'.'); os.wait()")
    assert job.read()["io_write_bytes"] == pytest.approx(10 * MIB, abs=1000)
    tell(parent, WRITE.format(1))
    assert job.read()["io_write_bytes"] == pytest.approx(11 * MIB, abs=1000)
    assert job.rows()[None]["processes"] == 2


def test_a_child_that_ends_between_its_parents_reading_and_its_own_counts_once():
    parent = IoAccount()
    parent.inherit(IoAccount(Io(write_bytes=8)))
    assert [parent.rise(Io(write_bytes=n)).write_bytes for n in (0, 10, 13)] == [0, 2, 3]


def test_what_an_ended_process_moved_stays(job):
    first = job.python()
    tell(first, WRITE.format(4))
    job.read()
    first.kill(), first.wait()
    tell(job.python(), WRITE.format(1))
    assert job.read()["io_write_bytes"] == pytest.approx(5 * MIB, abs=1000)


def test_rows_are_by_rank_and_hold_no_arguments(job):
    job.python("hunter2", SLURM_PROCID="0")  # As in a batch script.
    large = job.python(SLURM_PROCID="1", SLURM_STEP_ID="0")
    threaded = job.python(SLURM_PROCID="1", SLURM_STEP_ID="0", RANK="5")
    tell(large, f"kept = b'x' * (64 << 20); del kept; os.sched_setaffinity(0, [{min(CPUS)}])")
    tell(threaded, "import _thread, time; _thread.start_new_thread(time.sleep, (99,))")
    job.read()
    rows = job.rows()
    assert rows.keys() == {None, 1, 5}
    assert "hunter2" not in str(rows)
    assert rows[1]["executable"] == os.path.basename(os.path.realpath(sys.executable))
    assert rows[None]["memory_peak_bytes"] < 60 * MIB < rows[1]["memory_peak_bytes"]
    assert (rows[1]["allowed_cpus"], rows[1]["threads"]) == (str(min(CPUS)), 1)
    assert rows[5]["threads"] == 2


@pytest.mark.skipif(len(CPUS) < 2, reason="needs a CPU to leave idle")
def test_processes_pinned_to_one_cpu_queue_and_are_stacked(job):
    for rank in "01":
        job.start("taskset", "-c", str(min(CPUS)), "sh", "-c", "while :; do :; done", RANK=rank)
    rows = {}

    def stacked():
        values = job.read()
        rows.update(job.rows())
        return all(rows.get(rank, {}).get("stacked_seconds") for rank in (0, 1)) and values

    values = eventually(stacked)
    assert values["runnable_threads"] == 2
    assert values["cpu_wait_seconds"] > 0
    assert (rows[0]["stacked_cpus"], rows[0]["state"]) == (str(min(CPUS)), "R")


@pytest.mark.parametrize(
    ("allowed", "job_cpus", "stacked"),
    [
        ([{0}, {0}], 2, [{0}]),
        ([{0}, {1}], 2, []),
        ([{0, 1}] * 8, 2, []),  # Too many threads, but no CPU is left idle.
        ([{0}, {0}, {1}, {1}], 2, []),
        ([{0}, {1}, {0, 1}], 4, [{0, 1}]),
    ],
)
def test_stacking_needs_an_idle_cpu(allowed, job_cpus, stacked):
    demands = [Demand(1.0, frozenset(cpus)) for cpus in allowed]
    assert stacked_sets(demands, frozenset(range(job_cpus))) == set(map(frozenset, stacked))


def test_a_process_in_uninterruptible_sleep_is_blocked(job, tmp_path):
    """A process that spawns another sleeps in that way until the other has opened its files."""
    os.mkfifo(fifo := tmp_path / "fifo")
    process = job.python()
    opens = f"[(os.POSIX_SPAWN_OPEN, 0, {str(fifo)!r}, os.O_RDONLY, 0)]"
    spawn = f"os.posix_spawnp('true', ['true'], {{}}, file_actions={opens})"
    print(spawn, file=process.stdin, flush=True)
    try:
        eventually(lambda: procfs.read_stat(f"/proc/{process.pid}").state == "D")
        job.read()
        values = job.read()
    finally:
        open(fifo, "w").close()
    assert values["blocked_seconds"] > 0 == values["paging_seconds"]
    assert job.rows()[None]["state"] == "D"


def test_the_table_is_bounded(job, monkeypatch):
    monkeypatch.setattr(
        "kempnerpulse.sources.host.programs.PROGRAMS", PROGRAMS._replace(max_rows=3)
    )
    for rank in "01234":
        tell(job.start("cat", RANK=rank), "x")
    job.read()
    rows = job.rows()
    assert len(rows) == 3
    assert (rows[None]["executable"], rows[None]["processes"]) == ("(others)", 3)


def test_a_job_without_processes_has_no_figures():
    survey = Processes(SimpleNamespace(cgroup_version=2, cpus=CPUS, pids=set), "/proc")
    assert all(value != value for value in survey.read())
    assert survey.rows(last=True) == []


def test_a_wrapper_with_the_name_of_its_program_gives_way_to_it(job, tmp_path):
    """As a shim of pyenv does. The kernel's own name for the process stays the same."""
    python = os.path.realpath(sys.executable)
    wrapper = tmp_path / os.path.basename(python)
    wrapper.write_text(f'#!/bin/sh\necho; read line; RANK=3 exec {python} -S -c "{OBEYS}"\n')
    wrapper.chmod(0o755)
    process = job.start(wrapper)
    process.stdout.readline()
    job.read()
    tell(process, "\npass")
    job.read()
    assert job.rows()[3]["executable"] == wrapper.name
