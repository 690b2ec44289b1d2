"""Stacks of real jobs: a deadlock in one of four ranks on two nodes."""

import json

import pytest

from tests.support import eventually
from tests.support.cluster.jobs import python
from tests.support.stacks import DEADLOCK, copy_py_spy


@pytest.fixture(autouse=True)
def py_spy(cluster):
    program = copy_py_spy(cluster.root / "venv/bin")
    yield program
    program.unlink()


@pytest.fixture
def plugin(cluster):
    cluster.sh(f"kpulse setup --prefix {cluster.root}/stacks-plugin --plugin")
    stack = cluster.root / "etc/plugstack.conf"
    stack.write_text(f"include {cluster.root}/stacks-plugin/kpulse.plugstack\n")
    yield
    stack.unlink()


def deadlock(lab, name, options="", work_seconds=0):
    """Submit the job, and wait until all its ranks are stuck."""
    (lab.work / "train.py").write_text(DEADLOCK)
    job = lab.submit(f"srun python train.py {name} {work_seconds}", f"-N2 -n4 {options}")
    eventually(lambda: len(list(lab.work.glob(f"{name}.?"))) == 4, explain=lab.logs)
    return job


def test_the_owner_and_root_see_the_odd_rank_first_and_others_see_nothing(lab, py_spy):
    job = deadlock(lab, "now")
    odd, rest = lab.json(f"stack {job}")["groups"]
    assert (odd["odd"], odd["ranks"], odd["processes"][0]["node"]) == (True, [2], "n2")
    file = f"{lab.work}/train.py"
    assert odd["place"] == {"function": "save_checkpoint", "file": file, "line": 6}
    assert (rest["odd"], rest["ranks"], rest["place"]["function"]) == (False, [0, 1, 3], "barrier")

    refused = lab.run(f"kpulse stack {job}", "bob")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "is another user's" in refused.stderr

    # Root's look goes through a py-spy that notes who runs it.
    (noting := lab.root / "bin/noting-py-spy").write_text(
        f'#!/bin/bash\necho $EUID >>{lab.work}/uids\nexec {py_spy} "$@"\n'
    )
    noting.chmod(0o755)
    lab.configure(f'[stacks]\npy_spy = "{noting}"\n')
    text = lab.sh(f"kpulse stack {job}")
    assert "Rank 2 on n2: waiting, unlike most ranks\n  → save_checkpoint " in text
    assert set((lab.work / "uids").read_text().split()) == {"5001"}

    waiting = lab.submit("true", "--hold")
    assert "its state is PENDING" in lab.run(f"kpulse stack {waiting}", "ada").stderr
    assert lab.sh(f"squeue -h -j {job} -o %T").strip() == "RUNNING"


@pytest.mark.usefixtures("plugin")
def test_a_recorded_deadlock_is_named_to_its_owner_alone(lab):
    lab.configure(
        "[stacks]\ninterval_seconds = 0.2\n"
        "[sampler]\nlive_interval_seconds = 1\n"
        "[findings]\nmin_runtime_seconds = 0\nmin_coverage_fraction = 0\nhang_seconds = 4\n"
    )
    job = deadlock(lab, "recorded", "--kpulse=stacks,report", work_seconds=1)
    named = "rank 2 on n2 in save_checkpoint (train.py:6); ranks 0, 1 and 3 on n1 and n2 in barrier"

    def live_report():
        return lab.sh(f"kpulse report {job} --format json", "ada", check=False)

    eventually(lambda: named in live_report(), 90, lambda: live_report() + lab.logs())
    recorders = lab.sh("ps -ww -eo ruid,euid,suid,args | grep 'stacks[.]recorder'").splitlines()
    assert {tuple(line.split()[:3]) for line in recorders} == {("5001",) * 3}
    lab.sh(f"scancel {job}")
    report = lab.report(job)
    print(lab.sh(f"kpulse report {job}", "ada"), report["stacks"])
    assert lab.run("pgrep -f 'stacks[.]recorder'").stdout == ""
    files = report["stacks"]["files"]
    assert (len(files), report["stacks"]["problems"]) == (2, [])
    assert report["findings"][0]["id"] == "hang"
    assert named in report["findings"][0]["evidence"]

    eventually((beside_output := lab.work / f"kpulse-{job}.txt").exists, explain=lab.logs)
    assert "The job hung" in beside_output.read_text()
    assert "save_checkpoint" not in beside_output.read_text()

    seen_by_bob = lab.sh(f"kpulse report {job} --format json", "bob")
    assert json.loads(seen_by_bob)[0]["findings"][0]["id"] == "hang"
    assert "save_checkpoint" not in seen_by_bob
    for path in (*files, lab.store / "stacks/5001"):
        assert lab.run(f"test -r {path}", "bob").returncode == 1
        assert lab.run(f"test -r {path}", "kpulse").returncode == 0


def test_kpulse_run_records_its_command(lab):
    # The command ends once the recorder has seen it.
    code = """
import os, time
def wait_for_a_look():
    path = os.environ["KPULSE_ANNOTATIONS"].replace("inbox", "stacks")
    while not any(b'"looks_taken": %d' % n in open(path, "rb").read() for n in range(1, 9)):
        time.sleep(0.1)
wait_for_a_look()
"""
    own = f"export XDG_DATA_HOME={lab.work}/own; "
    done = lab.run(f"{own}kpulse run --stacks --job-id mine -- timeout 60 {python(code)}", "ada")
    said = " ".join(done.stderr.split())
    assert (done.returncode, "its stacks took" in said) == (0, True), said
    assert "wait_for_a_look</span>" in lab.sh(f"{own}kpulse report mine --format html", "ada")
    assert lab.run(f"ls {lab.work}/own/kpulse/stacks/5001", "bob").returncode != 0
