"""A recording stays bounded and whole, and a sampler does not depend on its recorder."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kempnerpulse.core.config import PluginSettings, StackSettings
from kempnerpulse.sampler.request import read_request
from kempnerpulse.sampler.stacks.recorder import pause_seconds
from kempnerpulse.sampler.stacks.slots import Slots, latest_in
from kempnerpulse.sampler.stacks.tally import Tally
from kempnerpulse.sources.stacks import encoding, problems
from kempnerpulse.sources.stacks.encoding import decode
from kempnerpulse.sources.stacks.model import Look, Process
from kempnerpulse.sources.stacks.processes import descendants, status_of
from tests.support import eventually
from tests.support.samplers import Node
from tests.support.stacks import a_process


def test_the_site_may_forbid_the_word():
    env = {"SPANK_KPULSE": "stacks,report"}
    assert read_request(env, PluginSettings()).stacks
    refused = read_request(env, PluginSettings(allow_stacks=False))
    assert (refused.stacks, refused.refused) == (False, ("stacks",))


def test_costly_looks_come_less_often():
    assert pause_seconds(StackSettings(), cpus=8, look_cpu_seconds=0.1) == 10
    assert pause_seconds(StackSettings(), cpus=2, look_cpu_seconds=4) == 200


@pytest.mark.parametrize("most_bytes", [encoding.MOST_BYTES, 4000])
def test_a_long_run_of_ever_new_stacks_keeps_its_total_and_its_size(monkeypatch, most_bytes):
    monkeypatch.setattr(encoding, "MOST_BYTES", most_bytes)
    tally, chance = Tally("n1"), random.Random(1)
    for at in range(1000):
        rare = [a_process(n, f"f{chance.random()}:1", "main:2") for n in range(1, 4)]
        tally.add(Look(at, (a_process(0, "hot:5"), *rare)))
    data = tally.encoded(1.5)
    outline, looks, counts = decode(data)
    assert len(data) <= most_bytes
    assert (outline.looks_taken, sum(counts.values()), max(counts.values()) >= 1000) == (
        1000,
        4000,
        True,
    )
    assert [times for one, times in counts.items() if one.stack == a_process(0, "hot:5").stack] == [
        1000
    ]
    assert len(counts) <= 2000
    assert looks[-1].unix_seconds == 999
    if most_bytes > 4000:
        assert len(looks) == 44
        assert all(sum(t <= look.unix_seconds < t + 100 for look in looks) >= 2 for t in range(900))


def test_a_second_recorder_goes_on_and_only_lasting_problems_are_kept():
    def problems_of(tally):
        return decode(tally.encoded(1)).outline.problems

    tally = Tally("n1")
    assert problems_of(tally) == (problems.TOO_SHORT,)
    tally.add(Look(0, ()))
    assert problems_of(tally) == (problems.NO_PYTHON,)
    look = Look(1, (a_process(0, "main"), Process(9, "0", 1, "main", (), "No.")))
    tally = Tally("n1", decode(tally.encoded(1)))
    tally.add(look)
    assert problems_of(tally) == ()
    tally.add(look)
    assert decode(tally.encoded(2)).outline == ("n1", 2, ("No.",), 3)


def test_a_write_that_is_cut_short_leaves_the_one_before(tmp_path):
    with open(path := tmp_path / "stacks", "w+b") as file:
        slots = Slots(file.fileno())
        for data in (b"first", b"second", b"third"):
            slots.write(data)
        assert latest_in(str(path)) == b"third"
        file.truncate(path.stat().st_size - 1)
    assert latest_in(str(path)) == b"second"


def test_a_sampler_loads_nothing_of_stacks_unless_they_are_on():
    code = "import sys, kempnerpulse.sampler.main; print([m for m in sys.modules if 'stacks' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_sampler_goes_on_and_ends_while_its_recorder_is_stopped(tmp_path):
    uid = os.geteuid() or 65534
    env = {"SPANK_KPULSE": "stacks", "SLURM_JOB_UID": str(uid), "SLURM_JOB_GID": str(uid)}
    with Node(tmp_path) as node:
        job = node.start("67000002", **env)
        eventually(lambda: latest_in(job.run.stacks))
        (recorder,) = descendants(job.pid)
        assert f"Uid:\t{uid}\t{uid}\t{uid}" in Path(f"/proc/{recorder}/status").read_text()
        os.kill(recorder, signal.SIGSTOP)
        job.sampled().end()
        eventually(lambda: status_of(recorder) is None)
        job.run.remove()
        assert not list(node.spool.glob("6*"))
