"""Kills, damage and races, each many times over."""

import io
import mmap
import multiprocessing
import os
import random
import shutil
import signal
import struct
import sys
import time
from pathlib import Path

import h5py
import pytest

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.archive.node.deliver import deliver, read_ended_run
from kempnerpulse.archive.node.pending_parts import STALE_SECONDS, PendingParts, finish_abandoned
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.user_index import latest_file
from kempnerpulse.core.config import Settings
from kempnerpulse.sampler.journal import EVENTS, Journal, JournalReader
from kempnerpulse.sampler.loop import Recording
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.summary.node import NodeFacts
from tests.support import eventually, kpulse
from tests.support.fakes import FakeCgroup
from tests.support.runs import MARCH, a_job, report_of, steady_host, store_run, write_journal
from tests.support.spools import CLOCK, journal_times, spool_run, spooled, stored_times
from tests.support.standin.killer import seal_until

FORK = multiprocessing.get_context("fork")


def sealed(data, part):
    """The times of the host's samples, and the node's summary."""
    seal(io.BytesIO(data), a_job(), NodeFacts("n1", MARCH, MARCH + 60, 4), part)
    with h5py.File(part) as file:
        node = file["nodes/n1"]
        times = list(node["host"][CLOCK][:]) if "host" in node else []
    return times, Parts([part]).nodes["n1"]


def test_200_kills_lose_at_most_the_tick_being_written(tmp_path):
    FakeCgroup(tmp_path / "cgroup", "system.slice/slurmstepd.scope/job_1").write()
    chance, shared = random.Random(7), mmap.mmap(-1, 8)
    ticks, path = memoryview(shared).cast("q"), tmp_path / "journal"

    def count():
        ticks[0] += 1

    def sample():
        cgroup = JobCgroup("1", "n1", root=str(tmp_path / "cgroup"))
        wait, settings = cgroup.wait, Settings()
        cgroup.wait = lambda _: wait(0 if cgroup.found else 0.01)  # Most kills land inside a tick.
        recording = Recording(
            Journal(str(path), print), cgroup, settings, Roots(str(tmp_path), str(tmp_path))
        )
        recording.tick_callbacks.append(lambda: cgroup.found and count())
        recording.run()

    for _ in range(200):
        ticks[0] = 0
        (sampler := FORK.Process(target=sample)).start()
        while not ticks[0]:
            assert sampler.is_alive()
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.004))
        os.kill(sampler.pid, signal.SIGKILL)
        sampler.join()
        times, node = sealed(path.read_bytes(), tmp_path / "part")
        assert len(times) - ticks[0] in (0, 1)
        assert (node["complete"], node["damaged_journal_bytes"]) == (False, 0)
        path.unlink()


def frames_of(data):
    """Where each frame starts and ends, and its time if it is a sample."""
    reader, start = JournalReader(io.BytesIO(data)), 0
    for stream, payload in reader:
        at = None if stream == EVENTS else struct.unpack_from("<d", payload)[0]
        yield start, (start := reader.read_until), at


@pytest.fixture
def journal(tmp_path):
    write_journal(tmp_path / "journal", a_job(seconds=300), host=steady_host(), step=1)
    return (tmp_path / "journal").read_bytes()


def test_a_journal_cut_anywhere_keeps_its_whole_frames_and_says_so(journal, tmp_path):
    frames, chance = list(frames_of(journal)), random.Random(7)
    last_sample = max(end for _, end, at in frames if at)
    for length in (0, last_sample, *chance.sample(range(last_sample), 60)):
        times, node = sealed(journal[:length], tmp_path / "part")
        assert times == [at for _, end, at in frames if at and end <= length]
        assert not node["complete"]


def test_a_journal_damaged_anywhere_loses_only_those_frames_and_says_so(journal, tmp_path):
    frames, chance = list(frames_of(journal)), random.Random(7)
    killed = journal[: max(end for _, end, at in frames if at)]
    cases = [(killed, 0, 4096)]  # The block that holds the first declarations.
    cases += [
        (journal, chance.randrange(len(journal)), chance.choice([1, 9, 700])) for _ in range(60)
    ]
    for data, first, length in cases:
        hit = data[first : first + length]
        damaged = data[:first] + bytes(b ^ chance.randrange(1, 256) for b in hit)
        times, node = sealed(damaged + data[first + length :], tmp_path / "part")
        lost = [(a, b, at) for a, b, at in frames if a < first + length and b > first]
        assert times == [frame[2] for frame in frames if frame[2] and frame not in lost]
        if lost[-1] != frames[-1]:
            assert node["damaged_journal_bytes"] == lost[-1][1] - lost[0][0]
        elif any(at for _, _, at in lost):  # Damage up to the end looks like a cut.
            assert not node["complete"]


def test_the_report_says_what_was_damaged_or_cut(tmp_path, store, config):
    store.mkdir()
    config.write_text(f'spool = "{tmp_path}/spool"')
    for job_id in "12":
        data = (path := Path(spool_run(tmp_path / "spool", job_id).journal)).read_bytes()
        start, end, _ = [frame for frame in frames_of(data) if frame[2]][6]
        path.write_bytes(data[:start] + (bytes(end - start) + data[end:]) * (job_id == "1"))
    kpulse("recover")
    assert "of damaged samples were left out" in kpulse("report", "1").stdout
    assert "at least" in kpulse("report", "2").stdout


def test_two_nodes_that_finish_at_once_make_one_file_100_times(tmp_path, store):
    store.mkdir()
    together, start = FORK.Barrier(2, timeout=60), int(time.time()) - 70

    def finish(node):
        has_all = PendingParts.has_all
        for job_id in range(100):
            # Every other time, both are made to find the set whole before either claims it.
            def both_see(pending, job):
                together.wait()
                whole = has_all(pending, job)
                together.wait()
                return whole

            PendingParts.has_all = both_see if job_id % 2 else has_all
            run = spool_run(tmp_path / node, str(job_id), node, "n[1-2]", start=start)
            together.wait()
            deliver(run, read_ended_run(run), Settings(store=str(store)))

    nodes = [FORK.Process(target=finish, args=[node]) for node in ("n1", "n2")]
    for node in nodes:
        node.start()
    eventually(lambda: all(node.exitcode is not None for node in nodes), 300)
    assert [node.exitcode for node in nodes] == [0, 0]
    reports = [report_of(path) for path in store.glob("jobs/*/*/*")]
    assert sorted(int(report["job"]["id"]) for report in reports) == list(range(100))
    assert {(len(r["nodes"]), round(r["cpu"]["seconds"])) for r in reports} == {(2, 240)}
    assert not list(store.glob("meetings/*"))


def sync_later(store):
    for pending in store.glob("meetings/*"):
        os.utime(pending, (time.time() - STALE_SECONDS - 1,) * 2)
    finish_abandoned(Store(store), Settings(), print)


def test_a_sealer_killed_at_any_stage_leaves_one_whole_file(tmp_path, store, config):
    spool, start, stages = tmp_path / "n2", int(time.time()) - 70, set()
    store.mkdir()
    first = spool_run(tmp_path / "n1", node="n1", nodes="n[1-2]", start=start)
    deliver(first, read_ended_run(first), Settings(store=str(store)))
    shutil.copytree(store, tmp_path / "before")
    while True:
        run = spool_run(spool, node="n2", nodes="n[1-2]", start=start)
        with open(run.journal, "rb") as file:
            written = journal_times(file)
        if not (stage := seal_until(spool, config, stages)):
            break
        stages.add(stage)
        seal_until(spool, config)
        sync_later(store)
        (path,) = store.glob("jobs/*/*/*.h5")
        assert stored_times(path, "n1") == stored_times(path, "n2") == written, stage
        assert (spooled(spool), list(store.glob("meetings/*"))) == ([], []), stage
        assert latest_file(Store(store), 5001) == path, stage
        shutil.rmtree(store)
        shutil.copytree(tmp_path / "before", store)
    assert {"os.rename ..tmp 2", "os.remove 1.0.start 1"} <= stages
    assert len(stages) > 20


def test_a_run_that_always_kills_its_sealer_holds_up_no_other(tmp_path, store, config):
    class AllButItsJournal:
        def __contains__(self, stage):
            return "1.0.journal" not in stage

    store.mkdir()
    for job_id in "12":
        spool_run(tmp_path / "spool", job_id)
    time.sleep(0.02)  # File times are coarse.
    for _ in range(2):
        assert seal_until(tmp_path / "spool", config, AllButItsJournal())
    assert (len(Store(store).find("1")), len(Store(store).find("2"))) == (0, 1)


def test_a_merger_killed_while_completing_a_partial_file(tmp_path, store, monkeypatch):
    store.mkdir()
    start, settings = int(time.time()) - 70, Settings(store=str(store))
    for node in ("n1", "n2"):
        run = spool_run(tmp_path / node, node=node, nodes="n[1-2]", start=start)
        deliver(run, read_ended_run(run), settings)
        if node == "n1":
            sync_later(store)
    (partial,) = store.glob("jobs/*/*/*")
    unlink = Path.unlink
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda p, **o: sys.exit() if p == partial else unlink(p, **o))
        with pytest.raises(SystemExit):
            sync_later(store)
    assert len(list(store.glob("jobs/*/*/*"))) == 2
    sync_later(store)
    (whole,) = store.glob("jobs/*/*/*")
    assert len(read_summary(whole)["nodes"]) == 2


def test_sync_removes_what_killed_writers_left(store):
    bucket = store_run(store, a_job(), host=steady_host()).parent
    old = [bucket / ".old.tmp", store / "live/7", store / "users/5/own/live/8"]
    new = [bucket / ".new.tmp", store / "live/9"]
    for path in old + new:
        path.touch() if path.suffix else path.mkdir(parents=True)
    for path in old:
        os.utime(path, (time.time() - 90000,) * 2)
    kpulse("sync")
    assert [path for path in old + new if path.exists()] == new
