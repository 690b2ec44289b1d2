"""The client inside real programs, under `kpulse run`."""

import json
import subprocess
import sys

import pytest
from pytest import approx

from kempnerpulse.client.step_count import StepCount
from tests.support import KPULSE, eventually, kpulse, kpulse_in_process, kpulse_json
from tests.support.release import released_source

EPOCHS = """
with kempnerpulse.phase("train"):
    for epoch in range(3):
        for step in range(10):
            kempnerpulse.annotate(step=step, tokens=8)
        with kempnerpulse.phase("eval"):
            kempnerpulse.annotate(tokens=1)
"""
# Wait for the first figure, say it, and then wait for a line of input.
METERED = """
import json, sys, time, kempnerpulse
while not (so_far := kempnerpulse.energy()):
    time.sleep(0.05)
print(json.dumps(so_far), flush=True)
sys.stdin.readline()
"""


def work(report):
    return {p["name"]: (p["steps"], p["tokens"]) for p in report["phases"] if p["name"] != "(none)"}


def run(*command, **options):
    done = kpulse("run", "--format", "json", "-o", "-", "--quiet", *command, **options)
    return json.loads(done.stdout)[0]


@pytest.mark.parametrize(
    ("said", "steps"),
    [
        ("a0 a1 a2 a0 a1 a2", 6),
        ("a1 a2 a2 a1 a2", 4),
        ("a500 a501 a502", 3),
        ("a10 a20 a10 a20", 31),
        ("a7 a8 a9 a5 a6", 5),  # Back to a checkpoint.
        ("a0 a1 a2 b0 b1 a3 a4 b0 b1", 9),  # Each phase has its own counter.
        ("a0 a1 b2 b3 a4 a5 b6", 7),  # They share one.
        ("a0 a1 b1 a2 a3 b3 a4", 5),  # An evaluation names the step that it follows.
        ("a0 a1 a2 b0 a0 a1 a2 b0", 8),
    ],
)
def test_steps_are_counted_however_the_counter_goes(said, steps):
    count = StepCount()
    totals = [count.total(int(word[1:]), word[0]) for word in said.split()]
    assert totals[-1] - totals[0] + 1 == steps


def test_a_counter_that_starts_again_each_epoch_and_with_each_program():
    python = f"{sys.executable} -c 'import kempnerpulse{EPOCHS}'"
    assert work(run("sh", "-c", python)) == {"train": (30, 240), "eval": (None, 3)}
    assert work(run("sh", "-c", f"{python}; {python}"))["train"] == (60, 480)


def test_ranks_count_the_same_epochs_once():
    code = """
import kempnerpulse, multiprocessing
def rank(barrier):
    for step in [*range(10)] * 3:
        kempnerpulse.annotate(phase="train", step=step, tokens=1)
        barrier.wait()
barrier = multiprocessing.Barrier(2)
for _ in range(2):
    multiprocessing.Process(target=rank, args=[barrier]).start()
"""
    assert work(run(sys.executable, "-c", code)) == {"train": (30, 60)}


def test_a_ranks_last_tokens_stay_in_their_phase_when_another_is_ahead():
    code = """
import kempnerpulse, subprocess, sys
kempnerpulse.annotate(phase="train")
kempnerpulse.annotate(tokens=5)  # This is not sent yet.
subprocess.run([sys.executable, "-c", "import kempnerpulse; kempnerpulse.annotate(phase='eval')"])
"""
    assert work(run(sys.executable, "-c", code)) == {"train": (None, 5), "eval": (None, None)}


def test_the_copy_needs_no_other_package(tmp_path):
    kpulse_in_process("client", tmp_path)
    (tmp_path / "train.py").write_text(f"import kpulse_client as kempnerpulse{EPOCHS}")
    assert work(run(sys.executable, "-S", "-E", tmp_path / "train.py"))["train"] == (30, 240)


def test_the_copy_does_nothing_on_a_system_that_is_not_linux(tmp_path):
    kpulse_in_process("client", tmp_path)
    code = f"""import _socket, os
del _socket.SOCK_NONBLOCK, _socket.AF_UNIX, os.register_at_fork, os.uname
import kpulse_client as kempnerpulse{EPOCHS}assert kempnerpulse.energy() is None"""
    subprocess.run([sys.executable, "-S", "-c", code], cwd=tmp_path, env={}, check=True)


def test_the_energy_is_logged_but_is_no_metric_of_an_evaluation(tmp_path):
    (tmp_path / "transformers.py").write_text("class TrainerCallback: pass")
    code = """
from types import SimpleNamespace
from kempnerpulse.client import hugging_face
hugging_face.energy_metrics = lambda: {"kpulse/energy_kwh": 2}
callback, metrics = hugging_face.KpulseCallback(), {"eval_loss": 1}
state = SimpleNamespace(is_world_process_zero=True, log_history=[{}], global_step=1)
callback.on_log(None, state, None, logs=metrics)
assert metrics["kpulse/energy_kwh"] == 2
callback.on_evaluate(None, state, None, metrics=metrics)
assert metrics == {"eval_loss": 1}
callback.on_train_begin(None, state, None)  # An old trainer has no count of tokens.
callback.on_step_end(None, state, None)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_first_releases_sampler_loses_only_what_is_new(tmp_path):
    kpulse_in_process("client", tmp_path)
    code = f"import kpulse_client as kempnerpulse{EPOCHS}assert kempnerpulse.energy() is None"
    (tmp_path / "train.py").write_text(code)
    (source := tmp_path / "release").mkdir()
    command = [*KPULSE, "run", "--job-id", "1", sys.executable, "-S", tmp_path / "train.py"]
    subprocess.run(command, cwd=released_source(source), check=True, capture_output=True)
    assert work(kpulse_json("report", "1")[0]) == {"train": (10, 240), "eval": (None, 3)}


def test_a_running_command_reads_its_energy_and_has_a_report(config, store, gpus, tmp_path):
    config.write_text(
        "[sampler]\ninterval_seconds = 0.2\nlive_interval_seconds = 1\n[energy]\npue = 2"
    )
    gpus({"watts": 300, "busy": 50})
    options = "--job-id", "mine", "--name", "sweep 1", "--format", "html", "-o", tmp_path / "a.html"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*KPULSE, "run", *options, sys.executable, "-c", METERED], **pipes
    ) as job:
        so_far = json.loads(job.stdout.readline())
        assert so_far["gpu_energy_kwh"] * 3.6e6 == approx(300 * so_far["seconds"], abs=300)
        assert so_far["energy_kwh"] >= 2 * so_far["gpu_energy_kwh"]
        assert so_far["simulated"]
        with subprocess.Popen([*KPULSE, "watch", "mine", "--interval", "1"], **pipes) as watch:
            assert "RUNNING" in watch.stdout.readline()
            (live,) = kpulse_json("report")
            assert (live["job"]["name"], live["job"]["state"]) == ("sweep 1", "RUNNING")
            job.communicate("\n")
            assert "COMPLETED" in watch.communicate()[0]
    (final,) = kpulse_json("report", "mine")
    assert final["energy"]["total_joules"] > so_far["energy_kwh"] * 3.6e6
    assert "sweep 1" in (tmp_path / "a.html").read_text()
    eventually(lambda: not (store / "commands").exists())


def test_a_report_that_could_not_be_written_is_refused_before_the_command_runs(tmp_path):
    (tmp_path / "file").touch()
    places = [("-o", tmp_path / name / "report.txt") for name in ("absent", "file")]
    for options in (*places, ("--format", "html")):
        kpulse("run", *options, "touch", tmp_path / "ran", status=2)
    assert not (tmp_path / "ran").exists()
