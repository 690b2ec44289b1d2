import json
import shlex
import subprocess
import sys

import pytest

from kempnerpulse import open_job
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.resummarise import resummarise
from tests.support import KPULSE, kpulse, kpulse_json
from tests.support.runs import report_of, said, store_run
from tests.support.scenarios import HOUR, TWO, between, gpu, gpu_job

PRELUDE = "import os, time\nfrom kempnerpulse import annotate\n"


def profiled(code):
    kpulse("run", "--quiet", "--job-id", "1", "--", sys.executable, "-c", PRELUDE + code)
    return {phase["name"]: phase for phase in kpulse_json("report", "1")[0]["phases"]}


def test_annotations_fill_the_records_and_the_phases(gpus):
    gpus({"watts": 300})
    phases = profiled("""
annotate(phase="load"); time.sleep(0.6)
for step in range(500, 20_500):
    annotate(phase="train", step=step, iteration=step % 7, tokens=3, request_id="r1")
time.sleep(0.6); annotate(phase="eval"); time.sleep(0.4)
""")
    train = phases["train"]
    assert (train["tokens"], train["steps"], phases["load"]["tokens"]) == (60_000, 20_000, None)
    assert min(train["seconds"], phases["load"]["seconds"]) >= 0.59
    assert train["gpu_joules"] == pytest.approx(300 * train["seconds"], rel=0.1)
    assert train["joules_per_token"] == pytest.approx(train["total_joules"] / 60_000)
    with open_job(1) as job:
        *_, last = records = list(job.records())
    assert records[0].record_user_annotation_phase_label is None
    fields = "phase_label", "step_count", "iteration_index", "token_count", "request_id"
    values = [getattr(last, f"record_user_annotation_{name}") for name in fields]
    assert values == ["eval", 20_499, 20_499 % 7, 60_000, "r1"]
    last.validate()


def test_tokens_add_up_over_processes_and_steps_do_not():
    phases = profiled("""
annotate(phase="train", tokens=1); annotate(tokens=1)
child = os.fork()
for step in range(100): annotate(step=step, tokens=10)
if child: os.wait()
""")
    assert (phases["train"]["tokens"], phases["train"]["steps"]) == (2002, 100)


def test_workers_lose_no_token_and_keep_their_descriptors():
    phases = profiled("""
import multiprocessing
annotate(phase="train")
os.closerange(3, 99)
log = open(os.devnull, "w")
def work():
    for step in range(0, 1000, 10): annotate(step=step, tokens=10)
    print("still open", file=log, flush=True)
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start(); worker.join()
raise SystemExit(worker.exitcode)
""")
    assert (phases["train"]["tokens"], phases["train"]["steps"]) == (1000, 991)


def test_mark_from_a_script():
    mark = f"{shlex.join(KPULSE)} mark"
    script = f"{mark} '=\x1b[2J'; {mark} --phase b --tokens 5; {mark} --tokens 6 --step 1"
    text = kpulse("run", "--job-id", "1", "--", "sh", "-c", script).stderr
    assert ("=\\x1b[2J" in text, "\x1b" in text) == (True, False)
    assert kpulse_json("report", "1")[0]["phases"][-1]["tokens"] == 11


@pytest.mark.parametrize(
    "env", [{}, {"SLURM_JOB_ID": "1"}, {"KPULSE_ANNOTATIONS": "/" + "x" * 999}]
)
def test_outside_a_profiled_job_nothing_happens(env):
    code = (
        "import sys; annotate(phase='a', step=object(), tokens=-1); print('numpy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", PRELUDE + code], env=env, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"False\n", b"")
    assert "Nothing was marked" in kpulse("mark", "train").stderr
    kpulse("mark", status=2)


def test_a_stopped_sampler_never_blocks_the_job_and_loses_no_token():
    phases = profiled("""
import signal
os.kill(os.getppid(), signal.SIGSTOP)
for n in range(3000): annotate(phase=str(n % 2), tokens=1)
os.kill(os.getppid(), signal.SIGCONT); time.sleep(2)
""")
    assert sum(phase["tokens"] or 0 for phase in phases.values()) == 3000


def test_floods_and_garbage_are_bounded():
    garbage = [b"", b"\xff", b"[1]", b"[" * 2000, b"x" * 60_000, b'{"tokens": -5, "step": 1e999}']
    garbage += [json.dumps({"phase": "\ud800\0" + "p" * 500, "at": 1e300}).encode()]
    phases = profiled(f"""
import socket
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as raw:
    for message in {garbage!r}: raw.sendto(message, os.environ["KPULSE_ANNOTATIONS"])
class Bad:
    def __str__(self): raise ValueError
annotate(phase=Bad()); annotate(step=float("nan"), tokens="many")
for n in range(50_000): annotate(phase=f"p{{n}}")
time.sleep(0.3)
""")
    assert "?" + "p" * 62 in phases
    assert len(phases) <= 32
    with open_job(1) as job:
        assert 50 < len(job.annotations(job.nodes[0])) < 200


def test_phases_named_on_one_node_cover_all_and_add_up_to_the_job(store):
    on = {
        "n1": {"events": [said(0, "load"), said(HOUR, "train"), said(HOUR + 9, "train", 100, 10)]},
        "n2": {"events": [said(HOUR + 9, None, 300, 10)]},
    }
    job, samples = gpu_job(gpu(between(0, HOUR, 0, 1)), facts=TWO, on=on)
    report = report_of(path := store_run(store, job, **samples))
    load, train = report["phases"]
    assert (load["nodes"], load["gpu_joules"]) == (2, pytest.approx(2 * 70 * HOUR))
    assert (train["gpu_busy_fraction"], train["tokens"], train["steps"]) == (1, 400, 10)
    assert load["total_joules"] + train["total_joules"] == pytest.approx(
        report["energy"]["total_joules"]
    )
    assert resummarise(path)["phases"] == read_summary(path)["phases"]
