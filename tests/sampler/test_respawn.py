"""A sampler that dies is started again, unless that could do harm. GPUs and RAPL are simulated."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pytest import approx

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.resummarise import resummarise
from kempnerpulse.archive.node.live_summary import LiveSummary
from kempnerpulse.archive.respawner import MOST_RESPAWNS
from kempnerpulse.sampler.launch import read_launch, write_launch
from kempnerpulse.sampler.spawn import start_watcher
from kempnerpulse.views import phrases
from tests.support import PRIVATE, assert_holds, eventually
from tests.support.fakes import fake_rapl
from tests.support.release import released_source
from tests.support.runs import report_of
from tests.support.samplers import Node
from tests.support.spools import BOOT
from tests.support.standin import true_joules

BOARD = {"busy": 80, "watts": 300, "swing": 100}
SKEW_JOULES = 60  # On a busy machine, a counter is read a moment after the clock.


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as node:
        yield node


def test_the_watcher_replaces_a_sampler_and_counters_bridge_the_gap(node, gpus):
    gpus(BOARD)
    node.let_watcher_start()
    job = node.start(SLURM_JOB_GPUS="0", SPANK_KPULSE="report").sampled(gpus=True)
    live = LiveSummary(job.run.journal)
    live.catch_up()
    first_pid, cpus = job.pid, os.sched_getaffinity(job.pid)
    job.kill()  # It stays a zombie, so its pid still exists.
    job.cgroup.write(usage_usec=7_000_000)
    job.sampled(gpus=True)
    assert job.pid != first_pid
    assert os.sched_getaffinity(job.pid) == cpus
    assert b"SPANK_KPULSE=report\0" in Path(f"/proc/{job.pid}/environ").read_bytes()
    assert live.catch_up()[1]["node"]["cpu_seconds"] == approx(7)

    report = report_of(path := job.job_file())
    clock = job.times()[1]
    (gpu,), (gap,) = report["gpus"], report["coverage"]["gaps"]
    assert (report["cpu"]["seconds"], report["cpu"]["complete"]) == (approx(7), True)
    assert gpu["energy_joules"] == approx(true_joules(BOARD, clock[0], clock[-1]), abs=SKEW_JOULES)
    assert gpu["metered_seconds"] == approx(clock[-1] - clock[0])
    assert gpu["sampled_seconds"] < gpu["metered_seconds"] - gap["seconds"]
    assert "the sampler died and was started again" in " ".join(phrases.notes(report))
    assert_holds(resummarise(path)["nodes"], read_summary(path)["nodes"])
    assert not os.path.exists(job.run.launch)


def test_a_new_watcher_replaces_all_samplers_that_died_with_the_old_one(node):
    jobs = [node.start(str(number)) for number in range(1, 4)]
    for job in jobs:
        job.sampled().kill()
    node.let_watcher_start()
    start_watcher(str(node.spool), from_outside=True)
    for job in jobs:
        assert read_launch(job.sampled().run)["respawns"] == 1


def test_a_watcher_whose_python_is_gone_makes_way_for_another(node, tmp_path, monkeypatch):
    job = node.start().sampled()
    node.let_watcher_start()
    (python := tmp_path / "python").symlink_to(sys.executable)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        start_watcher(str(node.spool))
    python.unlink()
    job.kill()

    def is_replaced():
        start_watcher(str(node.spool))
        return job.run.sampling()

    eventually(is_replaced)


def test_a_sampler_killed_before_its_journal_exists_is_replaced(node):
    job = node.start().sampled()
    job.kill()
    os.unlink(job.run.journal)
    node.respawn()
    job.sampled()
    report = report_of(job.job_file())
    assert report["cpu"]["complete"]
    assert report["coverage"]["gaps"][0]["cause"].endswith("before its first readings")


def test_respawns_are_bounded_and_the_report_says_so(node):
    job = node.start().sampled()
    for _ in range(MOST_RESPAWNS):
        job.kill()
        assert "is started again" in node.respawn()
        job.sampled()
    job.kill()
    assert "was not started again" in node.respawn()
    assert (node.respawn(), job.run.sampling()) == ("", False)
    report = report_of(job.job_file())
    assert [gap["cause"] for gap in report["coverage"]["gaps"]] == [
        "the sampler died and was started again, 5 times",
        "the sampler died 6 times, and was not started again",
    ]
    assert not report["cpu"]["complete"]


@pytest.mark.parametrize(
    "what", ["epilog", "reboot", "id reused", "requeue", "switch", "cgroup gone"]
)
def test_no_sampler_follows_once_the_run_is_over_or_kpulse_is_off(node, what):
    job = node.start().sampled()
    job.kill()
    before = job.times()
    {
        "epilog": Path(job.run.end).touch,
        "reboot": lambda: Path(job.run.start).write_text("another-boot 100.0\n"),
        "id reused": lambda: Path(job.run.start).write_text(f"{BOOT} 900.0\n"),
        "requeue": (node.spool / "1.1.start").touch,
        "switch": (node.spool / "off").touch,
        "cgroup gone": lambda: shutil.rmtree(job.cgroup.path),
    }[what]()
    node.respawn()
    eventually(lambda: not os.path.exists(job.run.launch) and not job.run.sampling())
    assert job.times() == before
    assert [gap["source"] for gap in job.events("gap")] == (["further"] if what == "switch" else [])


def test_no_sampler_follows_one_that_left_on_purpose(node):
    node.config.write_text(node.config.read_text() + "[plugin]\nallow_off = true\n")
    opted_out, stopped = node.start("1", SPANK_KPULSE="off"), node.start("2").sampled()
    launch = read_launch(stopped.run)
    stopped.kill(signal.SIGTERM)
    opted_out.first.wait(20)
    assert node.respawn() == ""

    write_launch(stopped.run, launch)  # As if it was killed between its last word and its exit.
    before = Path(stopped.run.journal).read_bytes()
    node.respawn()
    eventually(lambda: not os.path.exists(stopped.run.launch))
    assert Path(stopped.run.journal).read_bytes() == before


def test_a_living_sampler_gets_no_rival_and_keeps_its_pid_file(node):
    job = node.start().sampled()
    assert (node.respawn(), job.run.claim(), job.pid) == ("", None, job.first.pid)


def test_a_torn_last_frame_is_not_taken_for_damage(node):
    job = node.start().sampled()
    job.kill()
    os.truncate(job.run.journal, os.path.getsize(job.run.journal) - 5)
    node.respawn()
    job.sampled()
    assert report_of(job.job_file())["coverage"]["damaged_journal_bytes"] == 0


@pytest.mark.parametrize(("range_joules", "bridged"), [(10**6, True), (50, False)])
def test_rapl_is_bridged_over_a_wrap_unless_it_may_have_gone_round(node, range_joules, bridged):
    range_uj = range_joules * 10**6
    names = {"intel-rapl:0": "package-0", "intel-rapl:1": "package-1"}
    set_counters = fake_rapl(node.sys, names, range_uj)
    set_counters({"intel-rapl:0": range_uj - 2_000_000, "intel-rapl:1": 5_000_000})
    job = node.start().sampled()
    for microjoules in (3_000_000, 10_000_000):
        job.kill()
        set_counters({"intel-rapl:0": microjoules, "intel-rapl:1": 6_000_000})
        time.sleep(0.05)  # In which two packages could draw 60 J.
        node.respawn()
        job.sampled()
    summary = read_summary(job.job_file())
    (part,), outages = summary["nodes"], sum(g["end"] - g["start"] for g in job.events("gap"))
    joules = sum(summary["hourly"]["amounts"]["cpu_joules"])
    assert joules == approx((2 + 10 + 1) * part["node_share"] if bridged else 0)
    clock = job.times()[0]
    unmetered_seconds = clock[-1] - clock[0] - part["meters"]["cpu_joules"]["seconds"]
    assert unmetered_seconds == approx(0, abs=1e-3) if bridged else unmetered_seconds > outages


def test_a_gpu_that_is_gone_costs_only_its_own_later_samples(node, gpus):
    gpus(BOARD | {"watts": 200}, BOARD)
    job = node.start(SLURM_JOB_GPUS="0,1").sampled(gpus=True)
    job.kill()
    died_at = job.times()[1][-1]
    gpus(BOARD | {"lost_after": -1}, BOARD)
    node.respawn()
    job.sampled(gpus=True)
    gone, kept = report_of(job.job_file())["gpus"]
    clock = job.times()[1]
    assert gone["metered_seconds"] == approx(died_at - clock[0], abs=1e-3)
    assert kept["energy_joules"] == approx(true_joules(BOARD, clock[0], clock[-1]), abs=SKEW_JOULES)


def test_a_counter_that_was_reset_before_the_gap_still_bridges_it(node, gpus):
    gpus({"watts": BOARD["watts"], "reset_after": 0.5})
    job = node.start(SLURM_JOB_GPUS="0").sampled(gpus=True)
    (reset,) = eventually(lambda: job.events("energy_offset"))
    job.sampled(gpus=True).kill()
    # The stand-in resets in each process anew. So now its counter is one that began that late.
    gpus({"watts": BOARD["watts"] - (reset["joules"] - SKEW_JOULES) / time.monotonic()})
    node.respawn()
    job.sampled(gpus=True)
    (gpu,) = report_of(job.job_file())["gpus"]
    clock = job.times()[1]
    assert gpu["metered_seconds"] == approx(clock[-1] - clock[0])


def test_steps_and_phases_claim_nothing_of_the_gap(node):
    job = node.start().sampled()
    for name in ("0", "1"):
        (job.cgroup.path / f"step_{name}").mkdir()
    job.say(phase="train", tokens=100, step=1)
    job.sampled().kill()
    (job.cgroup.path / "step_0").rename(job.cgroup.path / "step_2")
    node.respawn()
    job.sampled().say(tokens=20, step=5)
    job.sampled().say(phase="test", tokens=3)
    report = report_of(job.sampled().job_file())

    (gap,) = job.events("gap")
    ended, lasting, started = sorted(report["steps"], key=lambda step: step["name"])
    unseen_seconds = started["start_unix_seconds"] - ended["start_unix_seconds"] - ended["seconds"]
    assert unseen_seconds == approx(gap["end"] - gap["start"], abs=1e-3)
    assert lasting["seconds"] > started["seconds"] + unseen_seconds
    assert [(p["name"], p["tokens"], p["steps"]) for p in report["phases"][1:]] == [
        ("train", 100, 1),
        ("(unknown)", 20, 4),
        ("test", 3, None),
    ]


def test_the_report_says_so_when_the_job_ends_before_another_sampler_starts(node, gpus):
    gpus(BOARD)
    job = node.start(SLURM_JOB_GPUS="0").sampled(gpus=True)
    job.kill()
    time.sleep(0.3)
    report = report_of(job.job_file())
    (gap,) = report["coverage"]["gaps"]
    assert (gap["cause"], gap["seconds"] > 0.2) == ("the sampler died before the job ended", True)
    assert report["energy"]["unsampled_joules"]["gpu"] > 0


def test_a_driver_that_kills_every_sampler_is_left_alone_in_the_end(node, tmp_path):
    (tmp_path / "pynvml.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    job = node.start(SLURM_JOB_GPUS="0", PYTHONPATH=str(tmp_path))
    assert job.first.wait(60) == -signal.SIGKILL
    for _ in range(4):
        eventually(lambda: not job.run.sampling())
        assert "is started again" in node.respawn()
    eventually(lambda: any(gap["source"] == "gpu" for gap in job.events("gap")))
    report = report_of(job.sampled().job_file())
    assert report["cpu"]["complete"]
    assert "kept dying before they had read the GPUs" in " ".join(phrases.notes(report))


def test_the_first_release_seals_a_journal_that_was_resumed(node, gpus, tmp_path, store):
    gpus(BOARD)
    fake_rapl(node.sys, {"intel-rapl:0": "package-0"}, 10**12)
    job = node.start(SLURM_JOB_GPUS="0").sampled(gpus=True)
    job.kill()
    job.cgroup.write(usage_usec=7_000_000)
    node.respawn()
    job.sampled(gpus=True).end()
    clock = job.times()[1]
    store.mkdir()
    source = released_source(tmp_path / "release")
    sealer = [sys.executable, "-m", "kempnerpulse.archive.sealer", node.spool, node.config]
    node.let_sealer_start()
    subprocess.run([*PRIVATE, *sealer], cwd=source, check=True)
    report = report_of(*store.glob("jobs/*/*/1@*.h5"))
    assert (report["cpu"]["seconds"], report["cpu"]["complete"]) == (approx(7), True)
    joules = true_joules(BOARD, clock[0], clock[-1])
    assert report["gpus"][0]["energy_joules"] == approx(joules, abs=SKEW_JOULES)
    assert not list(node.spool.glob("1.*"))
