"""The controller: with real children where the outcome is not a matter of timing, else planted."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from pytest import approx

from kempnerpulse.admin.calibration import bench, controller, published
from kempnerpulse.admin.calibration.controller import (
    CalibrationError,
    Candidate,
    Topology,
    calibrate,
)
from kempnerpulse.admin.calibration.idle_check import Observation, observe
from kempnerpulse.sampler.tuning import IdlePower, Tuning
from tests.support import KPULSE, burn, eventually, kpulse, planted
from tests.support.fakes import fake_rapl

CPUS = sorted(os.sched_getaffinity(0))
BATCH = "scheduling=batch"
several_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


@pytest.fixture
def plant(monkeypatch):
    return partial(planted.plant, monkeypatch.setattr)


@pytest.fixture
def quiet(monkeypatch):
    monkeypatch.setattr(controller, "observe", lambda *_: Observation(0, 0, IdlePower(), "planted"))


def table(store):
    (path,) = store.glob("calibration/*/current/table.json")
    return json.loads(path.read_text())


def children(parent="self"):
    lists = Path(f"/proc/{parent}/task").glob("*/children")
    return [pid for one in lists for pid in one.read_text().split()]


def test_a_real_run_keeps_its_deadline_and_says_what_it_measured(gpus, store):
    gpus({"busy": 50}, {"busy": 50})
    command = "calibrate", "--level", "quick", "--budget", 15, "--format", "json"
    done = kpulse(*command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "calibration.trial" in done.stderr
    assert "pynvml" not in done.stderr  # Only its children load the driver.
    report = json.loads(done.stdout)
    evidence, probes = report["evidence"], report["evidence"]["probes"]
    assert report["seconds"] <= 15
    assert report["status"] in ("published", "inconclusive")
    assert report["reason"]
    assert (
        bool(report["path"]) == (report["status"] == "published") == any(store.glob("*/*/current"))
    )
    assert evidence["slowdown"] or evidence["skipped"]
    assert (probes["simulated"], len(probes["gpus"])) == (True, 2)
    costs = {one["name"]: (one["slow"], one["calls"]) for one in probes["collectors"]}
    assert costs["nvmlDeviceGetTotalEnergyConsumption"] == costs["nvmlGpmMetricsGet"] == (False, 2)
    assert costs["nvmlDeviceGetRemappedRows"] == (True, 2)
    assert evidence["finest_interval_one_cpu_seconds"] >= evidence["finest_interval_seconds"] >= 0.1


def test_a_child_that_hangs_ends_with_its_controller(gpus):
    gpus({"hang_after": 0.001})
    with subprocess.Popen([*KPULSE, "calibrate", "--level=quick", "--budget=7"]) as running:
        try:
            (child,) = eventually(lambda: children(running.pid))
            eventually(lambda: "libnvidia-ml" in Path(f"/proc/{child}/maps").read_text())
        finally:
            running.terminate()
    try:
        eventually(lambda: not os.path.exists(f"/proc/{child}/cwd"), 10)
    except AssertionError:
        os.kill(int(child), signal.SIGKILL)
        raise


def test_the_workloads_make_way_for_a_job_that_arrives(monkeypatch):
    monkeypatch.setattr(bench, "_CROWDED_TURNS", 2)
    with closing(bench.Bench(CPUS[:1], os.environ, time.monotonic() + 60)) as real:
        real.start_workloads(["compute"])
        with subprocess.Popen([sys.executable, "-c", burn(60)]) as job:
            try:
                os.sched_setaffinity(job.pid, CPUS[:1])
                with pytest.raises(bench.ChildFailed, match="turned busy"):
                    [real.time(None, ["compute"], 0.1) for _ in range(50)]
            finally:
                job.kill()


def test_a_costly_sampler_is_no_job_and_its_rate_is_measured(monkeypatch):
    used = {"samples": 4, "cpu_seconds": 0.5, "seconds": 1}
    answers = {"workloads": [1e-4, 0.5], "built-in": used}
    monkeypatch.setattr(bench.Bench, "_ask", lambda self, name, *_: answers[name])
    costly = bench.Bench(CPUS, {}, math.inf)
    assert [costly.time(Candidate(), ["x"], 1) for _ in range(9)] == [{"x": 1e-4}] * 9
    assert costly.interval_seconds("built-in") == 0.25


def test_a_sampler_whose_driver_hangs_is_not_taken_for_a_cheap_one(gpus, monkeypatch):
    gpus({"hang_after": 0.8})
    monkeypatch.setattr(bench, "_CROWDED_TURNS", math.inf)
    with closing(bench.Bench(CPUS[:1], os.environ, time.monotonic() + 60)) as real:
        real.start([Candidate()])
        real.start_workloads(["compute"])
        with pytest.raises(bench.ChildFailed, match="stopped taking samples"):
            [real.time(Candidate(), ["compute"], 0.25) for _ in range(20)]


@several_cpus
def test_children_run_the_real_sampler_as_their_candidate_says(gpus):
    gpus({"busy": 50})
    tuned, before = Candidate("last", "batch"), children()
    with closing(bench.Bench(CPUS[:2], os.environ, time.monotonic() + 60)) as real:
        real.costs(2)
        real.start([Candidate(), tuned])
        real.start_workloads(["memory"])
        assert real.children["costs"].process.poll() is None  # It keeps the driver loaded.
        pids = [real.children[one.name].process.pid for one in (Candidate(), tuned)]
        assert list(map(os.sched_getaffinity, pids)) == [set(CPUS[:2]), {CPUS[1]}]
        assert list(map(os.sched_getscheduler, pids)) == [os.SCHED_OTHER, os.SCHED_BATCH]
        assert "libnvidia-ml" in Path(f"/proc/{pids[1]}/maps").read_text()
        timings = real.time(tuned, controller.LEVELS["quick"].problems, 0.1)
        assert [0 < seconds < 10 for seconds in timings.values()] == [True] * 3
        assert real.tick_cost(tuned, 0.5)["samples"] > 0
    assert children() == before


def test_a_driver_that_hangs_cannot_hold_the_deadline(gpus, quiet, store):
    gpus({"hang_after": 0.001})
    before, report = children(), calibrate("quick", 3.5)
    assert (report.status, report.path) == ("inconclusive", None)
    assert report.seconds < 3.5
    assert report.evidence["skipped"][-1] == {
        "stage": "probes",
        "reason": "the costs child overran and was ended",
    }
    assert children() == before
    assert not list(store.glob("calibration/*/[!.]*"))


@pytest.mark.parametrize(
    ("number", "said"), [(signal.SIGSTOP, "overran"), (signal.SIGKILL, "died")]
)
def test_a_child_that_stops_answering_is_ended_with_its_workers(monkeypatch, number, said):
    monkeypatch.setattr(bench, "_GRACE_SECONDS", 0.5)
    with closing(bench.Bench(CPUS[:1], os.environ, time.monotonic() + 60)) as real:
        real.start_workloads(["compute"])
        pid = real.children["workloads"].process.pid
        (worker,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        os.kill(pid, number)
        with pytest.raises(bench.ChildFailed, match=said):
            real.time(None, ["compute"], 0.1)
    eventually(lambda: not os.path.exists(f"/proc/{worker}/cwd"), 10)


def test_a_winner_is_published_with_its_evidence(plant, store):
    turns, said = plant(BATCH, idle=IdlePower(40, 5)), []
    report = calibrate("standard", progress=said.append, cpus=CPUS[:1])
    assert (report.status, report.chosen["scheduling"]) == ("published", "batch")
    assert report.builtin == Tuning()._asdict()
    assert (report.path.parent / "current").resolve() == report.path
    assert table(store)["rows"][report.allocation["key"]]["settings"] == report.chosen
    assert table(store)["idle"].items() > {"cpu_watts": 40, "memory_watts": 5}.items()
    assert report.evidence["idle"]["published"]
    scaled = {
        one["interval_seconds"]: one["workloads"]["memory"]["fraction"]
        for one in report.evidence["scaled_slowdowns"]
    }
    assert scaled == approx({1: 1 / 71, 10: 1 / 719}, rel=0.05)  # A ninth is lost at 8 Hz.
    assert report.evidence["slowdown"]["workloads"]["memory"]["fraction"] == approx(0.125, abs=0.01)
    assert report.evidence["finest_interval_seconds"] == 0.4  # 7 ms in 2% of one CPU.
    assert f"Validating {BATCH}" in said
    rounds = [turns[at : at + 5] for at in range(0, 25, 5)]
    expected = sorted(["None", "built-in", "built-in", BATCH, "slow_seconds=30"])
    assert all(sorted(map(str, one)) == expected for one in rounds)
    assert len(set(map(tuple, rounds))) > 1


@pytest.mark.parametrize(
    ("planting", "budget", "status", "reason"),
    [
        ({}, None, "published", "no candidate beat"),
        ({"winner": BATCH, "wins": 3}, None, "published", "not on fresh rounds"),
        ({"winner": BATCH, "jitter": 0.3}, None, "inconclusive", "noisy"),
        ({"winner": BATCH, "busy": 0.9}, None, "inconclusive", "busy"),
        ({"winner": BATCH}, 4, "inconclusive", "too little time for the selection"),
    ],
)
def test_otherwise_the_built_in_settings_stand(plant, store, planting, budget, status, reason):
    turns, report = plant(**planting), calibrate("quick", budget)
    assert (report.status, report.chosen) == (status, report.builtin)
    assert reason in report.reason
    assert any(store.glob("calibration/*/current")) == (status == "published")
    assert bool(turns) == ("busy" not in planting and budget is None)


def test_a_child_that_fails_after_the_selection_still_stops_publication(plant, monkeypatch):
    turns, timed = plant("none", idle=IdlePower(40)), controller.Bench.time

    def failing(*args):
        if len(turns) == 16:
            raise bench.ChildFailed("the workloads child died")
        return timed(*args)

    monkeypatch.setattr(controller.Bench, "time", failing)
    report = calibrate("quick", cpus=CPUS[:1])
    assert (report.status, report.reason) == ("inconclusive", "the workloads child died")
    assert report.evidence["slowdown"]
    assert not report.evidence["idle"]["published"]


@pytest.mark.parametrize(("budget", "looks"), [(1.5, []), (4, [1]), (30, [1.2, 1.2])])
def test_the_node_is_watched_long_enough_to_tell_and_again_if_not_idle(
    plant, monkeypatch, budget, looks
):
    plant()
    seen, asked = [(IdlePower(), "the node was not idle"), (IdlePower(40), "")], []

    def observe(cpus, seconds):
        asked.append(seconds)
        return Observation(0, 0, *seen.pop(0))

    monkeypatch.setattr(controller, "observe", observe)
    assert calibrate("quick", budget).evidence["idle"]["published"] == (budget == 30)
    assert asked == approx(looks)


def test_a_winner_that_there_is_no_time_to_validate_is_not_published(plant, monkeypatch):
    turns, clock = plant(BATCH), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 28 * (len(turns) >= 15))
    report = calibrate("quick", cpus=CPUS[:1])
    assert report.evidence["candidates"][BATCH]["admitted"]
    assert (report.status, report.path) == ("inconclusive", None)
    assert report.evidence["skipped"][-1]["stage"] == "validation"


@several_cpus
def test_a_deeper_level_replaces_a_shallower_one_and_other_rows_stay(plant, store):
    def run(level, winner, cpus, **planting):
        plant(winner, **planting)
        report = calibrate(level, cpus=CPUS[:cpus])
        rows = table(store)["rows"].values()
        return report.status, {r["allocation"]["cpus"]: r["settings"]["scheduling"] for r in rows}

    assert run("quick", BATCH, 1, idle=IdlePower(40)) == ("published", {1: "batch"})
    assert run("quick", "none", 2) == ("published", {1: "batch", 2: "normal"})
    assert run("thorough", "none", 1) == ("published", {1: "normal", 2: "normal"})
    assert run("standard", BATCH, 1) == ("inconclusive", {1: "normal", 2: "normal"})
    assert table(store)["idle"]["cpu_watts"] == 40
    assert run("thorough", BATCH, 1, idle=IdlePower(41)) == ("published", {1: "batch", 2: "normal"})
    assert run("quick", BATCH, 2, idle=IdlePower(42)) == ("published", {1: "batch", 2: "batch"})
    assert (table(store)["idle"]["cpu_watts"], table(store)["idle"]["level"]) == (41, "thorough")
    assert sorted(path.name for path in store.glob("calibration/*/[0-9]*")) == ["3", "4", "5"]


@several_cpus
def test_deeper_levels_measure_nested_allocations(plant, monkeypatch, store):
    plant(BATCH)
    halves = frozenset(CPUS[:1]), frozenset(CPUS[1:])
    monkeypatch.setattr(Topology, "read", lambda: Topology(l3_groups=halves))
    assert calibrate("quick").evidence["nested"] == []
    report = calibrate("standard")
    (inner,) = report.evidence["nested"]
    assert report.evidence["window_seconds"] >= 1 / 3
    assert (inner["status"], inner["path"]) == ("published", str(report.path))
    assert table(store)["rows"].keys() == {report.allocation["key"], "1cpu-1l3-1numa-1socket"}
    plant(BATCH, jitter=0.3)
    evidence = calibrate("standard").evidence
    assert (evidence["nested"], evidence["skipped"][-1]["stage"]) == ([], "nested")


def test_a_second_calibration_is_held(plant):
    plant(BATCH)
    second = []

    def rival(stage):
        if stage == "Publishing":
            second.append(kpulse("calibrate", "--level", "quick").stdout)

    assert calibrate("quick", progress=rival).status == "published"
    assert "Held: another calibration is running" in second[0]
    assert calibrate("quick").status == "published"


@several_cpus
def test_twin_nodes_that_publish_at_once_keep_each_others_rows(plant, monkeypatch, store):
    plant(BATCH)
    write = published.Generations._write

    def overtaken(*args):
        monkeypatch.setattr(published.Generations, "_write", write)
        monkeypatch.setattr(published, "safe_name", lambda _: "twin")
        calibrate("quick", cpus=CPUS[:1])
        return write(*args)

    monkeypatch.setattr(published.Generations, "_write", overtaken)
    assert calibrate("quick", cpus=CPUS[:2]).path.name == "2"
    assert len(table(store)["rows"]) == 2


def die_while_publishing(steps):
    """Calibrate in a process that is killed before its `steps`th call on the file system."""

    def audit(event, args):
        nonlocal steps
        steps -= event in ("open", "os.mkdir", "os.rename", "os.symlink", "os.listdir")
        if steps == 0:
            steps = -1
            os.kill(os.getpid(), signal.SIGKILL)

    if not (pid := os.fork()):
        try:
            calibrate("quick", progress=lambda at: at == "Publishing" and sys.addaudithook(audit))
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_a_kill_at_any_step_of_publication_leaves_a_whole_generation(plant, store):
    seen = []
    for step in range(1, 100):
        plant("none")
        key = calibrate("quick").allocation["key"]
        plant(BATCH)
        code = die_while_publishing(step)
        (evidence,) = store.glob("calibration/*/current/evidence.json")
        seen.append(table(store)["rows"][key]["settings"]["scheduling"])
        assert bool(json.loads(evidence.read_text())[key]["validation"]) == (seen[-1] == "batch")
        if code != -signal.SIGKILL:
            break
    assert code == 0
    assert seen == sorted(seen, reverse=True)
    assert seen.count("normal") > 10
    assert seen.count("batch") > 1


def test_a_deeper_row_is_said_to_stand_only_once_samplers_find_it(plant, store):
    plant(BATCH)
    calibrate("thorough")
    (calibrate("thorough").path / "table.json").write_text("{")
    assert "keeps its thorough" in calibrate("quick").reason
    assert [row["level"] for row in table(store)["rows"].values()] == ["thorough"]


@pytest.mark.parametrize("damage", ['{"format": 1', "[" * 10**5], ids=len)
def test_a_damaged_generation_is_replaced(plant, store, damage):
    plant(BATCH)
    (calibrate("thorough").path / "table.json").write_text(damage)
    assert calibrate("quick").status == "published"
    assert [row["level"] for row in table(store)["rows"].values()] == ["quick"]


@pytest.mark.parametrize(("busy_ticks", "idle"), [(0, True), (100, False)])
def test_idle_power_is_taken_only_from_an_idle_node(tmp_path, monkeypatch, busy_ticks, idle):
    set_counters = fake_rapl(tmp_path, {"intel-rapl:0": "package-0", "intel-rapl:0:0": "dram"})
    stat, clock = tmp_path / "stat", [0.0]
    stat.write_text("cpu 0 0 0 0 0 0 0 0\ncpu0 0 0 0 0\ncpu1 0 0 0 0\n")

    def two_seconds_pass(seconds):
        clock[0] += 2
        set_counters({"intel-rapl:0": 80_000_000, "intel-rapl:0:0": 10_000_000})
        stat.write_text(f"cpu 0 0 0 0 0 0 0 0\ncpu0 2 0 0 198\ncpu1 {busy_ticks} 0 0 100\n")

    monkeypatch.setattr(time, "sleep", two_seconds_pass)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    seen = observe([0], 2, str(tmp_path), str(tmp_path))
    assert (seen.busy, seen.busy_fraction) == (False, 0.01)
    assert seen.idle == ((40, 5) if idle else (None, None))


@pytest.mark.parametrize(
    "arguments",
    [{"level": "deep"}, {"budget": 0}, {"budget": math.nan}, {"cpus": []}, {"cpus": [10**6]}],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(CalibrationError):
        calibrate(**arguments)


def test_the_command_explains_itself(store):
    assert "positive" in kpulse("calibrate", "--budget", "nan", status=2).stderr
    store.touch()
    assert f"{store}/calibration" in kpulse("calibrate", status=1).stderr
    store.unlink()
    command = [sys.executable, planted.__file__, BATCH, "calibrate"]
    shown = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    assert "Settings for the site: placement=any, scheduling=batch, slow_seconds=10" in shown
    assert "Idle power: CPU 40 W, memory 5 W (published)" in shown
    assert re.search(r"\nmemory +12\.\d% +12\.\d% to 12\.\d%", shown)
    assert re.search(r"\na sample every 1 s( +1\.\d\d%){3}", shown)
