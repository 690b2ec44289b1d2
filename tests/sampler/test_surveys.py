"""Surveys through the real loop, journal and seal: when a read hangs, and after a respawn."""

import json
import os
import shutil
import sys
import threading
import time

import pytest

from kempnerpulse import open_job
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.journal_reader import JournalContents
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.resummarise import resummarise
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.core.config import Settings
from kempnerpulse.core.metrics.processes import PROGRAMS
from kempnerpulse.sampler import surveys
from kempnerpulse.sampler.journal import HOST, Journal
from kempnerpulse.sampler.loop import Recording
from kempnerpulse.sampler.resume.earlier import Earlier
from kempnerpulse.sampler.resume.journal import ResumedJournal
from kempnerpulse.sampler.tuning import Tuning
from kempnerpulse.sources.host import procfs
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.summary.node import NodeFacts
from kempnerpulse.summary.progress import progress_of
from tests.sources.test_processes import MIB, WRITE, Job, tell
from tests.support import eventually, kpulse
from tests.support.fakes import FakeCgroup
from tests.support.runs import MARCH, a_job


class Node:
    """A real process in a simulated cgroup, and its samplers."""

    def __init__(self, root, process):
        self.root, self.process, self.journal = root, process, root / "journal"
        path = "system.slice/slurmstepd.scope/job_1"
        FakeCgroup(root / "cgroup", path).write(cgroup_procs=f"{process.pid}\n")

    def recording(self, journal=None):
        cgroup = JobCgroup("1", "n1", root=str(self.root / "cgroup"))
        journal = journal or Journal(str(self.journal), print)
        return Recording(journal, cgroup, Settings(), Roots(sys=str(self.root)), Tuning())

    def contents(self):
        with open(self.journal, "rb") as file:
            return JournalContents(file)

    def sealed(self):
        with open(self.journal, "rb") as file:
            seal(file, a_job(), NodeFacts("n1", MARCH, MARCH + 60, 4), self.root / "part")
        return Parts([self.root / "part"]).nodes["n1"]


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr("kempnerpulse.sampler.tuner.pin", lambda _: None)
    with Job() as job:
        yield Node(tmp_path, job.python())


def test_a_hung_read_delays_no_sample_and_is_a_gap(node, monkeypatch):
    entered, released = threading.Event(), threading.Event()

    def hang(directory):
        entered.set()
        released.wait()

    monkeypatch.setattr(procfs, "read_io", hang)
    monkeypatch.setattr(surveys, "_STUCK_SECONDS", 0)
    monkeypatch.setattr(surveys, "_LAST_WAIT_SECONDS", 0)
    recording = node.recording()
    recording.sample()
    eventually(entered.is_set)
    for _ in range(4):
        recording.sample()
    recording.finish()
    released.set()
    assert node.contents().rows(HOST) == 5
    summary = node.sealed()
    assert ("processes", surveys.STUCK) in [
        (gap["source"], gap["cause"]) for gap in summary["gaps"]
    ]
    assert "io_write_bytes" not in summary["metrics"]


def test_a_respawned_sampler_neither_doubles_nor_loses(node, monkeypatch):
    monkeypatch.setattr(surveys, "_LAST_WAIT_SECONDS", 60)
    tell(node.process, WRITE.format(4))
    first = node.recording()
    first.sample()
    eventually(lambda: any(rows for table, rows in node.contents().tables() if table == PROGRAMS))
    shutil.copy(node.journal, node.root / "as it died")
    first.finish()
    os.replace(node.root / "as it died", node.journal)
    tell(node.process, WRITE.format(2))  # In the outage.
    with open(node.journal, "rb") as file:
        earlier = Earlier(file, time.monotonic())
    second = node.recording(ResumedJournal(str(node.journal), print, earlier))
    second.take_over(first.cadence.origin, earlier)
    second.sample()
    tell(node.process, WRITE.format(1))
    second.finish()
    summary = node.sealed()
    (program,) = summary["programs"]
    for written in (summary["metrics"]["io_write_bytes"]["total"], program["write_bytes"]):
        assert written == pytest.approx(7 * MIB, abs=1000)
    assert program["cpu_seconds"] == procfs.read_stat(f"/proc/{node.process.pid}").cpu_seconds


def test_a_commands_processes_reach_the_file_the_report_and_the_page(tmp_path):
    shutil.copy(shutil.which("sh"), shell := tmp_path / "<b>[red]sh")
    work = "dd if=/dev/zero of=/dev/null bs=1M count=16 status=none"
    annotates = "import kempnerpulse; kempnerpulse.annotate(step=3)"
    script = f"{work}; {sys.executable} -c '{annotates}'; sleep 0.6; {work}"
    kpulse("run", "--job-id", "1", "--", shell, "-c", script)
    with open_job(1) as job:
        report = json.loads(json.dumps(job.report()))
    # The second half is written just before the end, when no survey sees it any more.
    assert 32 * MIB <= report["io"]["write_bytes"] < 33 * MIB
    assert shell.name in [process["executable"] for process in report["processes"]]
    assert (report["cpu"]["wait_basis"], report["io"]["wait_basis"]) == ("scheduler", "sampled")
    assert report["nodes"][0]["cores"]["cpus"] == sorted(os.sched_getaffinity(0))
    assert report["progress"]["last_step"] == 3
    stored, again = (read(report["file"])["nodes"][0] for read in (read_summary, resummarise))
    assert [again[key] for key in ("programs", "cores")] == [stored["programs"], stored["cores"]]
    kpulse("report", "1", "--format", "html", "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;[red]sh" in page
    assert shell.name not in page
    assert ("Each core" in page) == (len(os.sched_getaffinity(0)) > 1)


def test_progress_has_the_last_rise_and_the_usual_pace():
    said = [(0, None), (10, 5), (12, 9), (14, 13), (15, 13), (44, 17), (50, 17)]
    annotations = [{"at": at, "step": step, "steps": step} for at, step in said]
    assert progress_of(annotations[:1], 1000, 1100) is None
    assert progress_of(annotations, 1000, 1100) == {
        "last_step": 17,
        "rises": 4,
        "last_rise_unix_seconds": 1044,
        "quiet_seconds": 56,
        "seconds_per_step": 0.5,
        "usual_pause_seconds": 2,
        "longest_pause_seconds": 30,
    }
