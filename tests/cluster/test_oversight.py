"""`top`, policies, mail and the fleet, on a real Slurm and with a real SMTP server."""

import json
import shutil
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support import eventually
from tests.support.cluster.jobs import SAMPLERS, doctor, python, running
from tests.support.mail import parsed, text_of
from tests.support.standin import DRIVEN_GPU

IDLE = {"busy": 0, "watts": 60}
BUSY = {"busy": 90, "watts": 400}
SITE = """
[sampler]
live_interval_seconds = 1
[findings]
min_runtime_seconds = 2
[mail]
smtp_host = "127.0.0.1"
smtp_port = {port}
domain = "lab.test"
"""
POLICY = """
[[policy]]
finding = "idle-gpu"
warn_after_minutes = 0.05
cancel_after_minutes = 0.15
exempt_accounts = ["biology"]
allow_keep = true
"""
# A pass that is killed just before or just after the Nth thing that it does to the world.
KILLED_PASS = """
import os, smtplib, sys
from kempnerpulse.admin.policy import enforce
from kempnerpulse.cli import main
left = int(sys.argv[1])
def mortal(function):
    def tick():
        global left
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
    def call(*arguments):
        tick()
        result = function(*arguments)
        tick()
        return result
    return call
os.link = mortal(os.link)
smtplib.SMTP.data = mortal(smtplib.SMTP.data)
enforce.cancel_job = mortal(enforce.cancel_job)
main(["policy", "run"])
"""


@pytest.fixture(scope="module")
def maildir(cluster):
    path = cluster.root / "maildir"
    server = f"python -m aiosmtpd -n -l 127.0.0.1:2525 -c aiosmtpd.handlers.Mailbox {path}"
    cluster.serve("smtp", f"exec {server}")
    eventually(lambda: ":2525" in cluster.sh("ss -ltn"))
    return path


@pytest.fixture
def mails(lab, maildir):
    """Call for the mails that have come during this test."""
    for path in maildir.glob("new/*"):
        path.unlink()
    for directory in lab.store.glob("users/*/own/policy"):
        shutil.rmtree(directory)
    return lambda: [parsed(path.read_bytes()) for path in maildir.glob("new/*")]


def configure(lab, more="", port=2525, first=""):
    lab.configure(first + SITE.format(port=port) + more)


def set_gpus(lab, node, *devices):
    lab.set_gpus(node, *({"uuid": f"GPU-{node}-{at}"} | one for at, one in enumerate(devices)))


def start(lab, options, user="ada", script="sleep 900"):
    running(lab, job := lab.submit(script, f"--mem=200 {options}", user))
    return job


def top(lab, options="", user="ada"):
    return {row["id"]: row for row in lab.json(f"top {options}", user)}


def wait_until_idle(lab, jobs, seconds=3):
    def all_idle():
        rows = top(lab, user=None)
        return all((rows[job]["idle_seconds"] or 0) >= seconds for job in jobs)

    eventually(all_idle, 60, lab.logs)


def actions(lab, options=""):
    rows = lab.json(f"policy run {options}", None)
    return sorted((row["id"], row["action"]) for row in rows)


def state(lab, job):
    return lab.sh(f"squeue -h -t all -j {job} -o %T").strip()


def subjects(mails):
    return Counter(mail["Subject"].partition(" (")[0] for mail in mails())


def test_top_jobs_and_wasters_see_a_running_jobs_waste(lab):
    configure(lab)
    set_gpus(lab, "n1", IDLE, BUSY, IDLE, IDLE)
    set_gpus(lab, "n2", IDLE, IDLE, IDLE, IDLE)
    idle = start(lab, "-N2 --gres=gpu:1 -J '=idle\x1b[2J'")
    busy = start(lab, "-w n1 --gres=gpu:1", "bob")
    with lab.without_hooks():
        unseen = start(lab, "-w n2")
        eventually(lambda: lab.sh(f"scontrol listpids {unseen}; squeue -hsj {unseen}", check=False))
    eventually(lambda: top(lab)[idle]["finding"] == "idle-gpu", 60, lab.logs)
    eventually(lambda: top(lab)[busy]["gpu_busy_fraction"], 60, lab.logs)
    rows = top(lab)
    assert list(rows) == [idle, busy, unseen]
    assert [(row["gpus"], row["gpu_busy_fraction"], row["data"]) for row in rows.values()] == [
        (2, 0, "fresh"),
        (1, 0.9, "fresh"),
        (0, None, "none"),
    ]
    assert (rows[idle]["idle_seconds"] > 1, rows[busy]["idle_seconds"]) == (True, 0)
    measured_watts = rows[busy]["power_watts"] * rows[busy]["measured_power_fraction"]
    assert measured_watts == pytest.approx(400, rel=0.02)
    assert list(top(lab, "--account biology")) == [busy]
    nodes = {row["node"]: row for row in lab.json("top --by node")}
    assert [(nodes[n]["gpus"], nodes[n]["jobs_without_data"]) for n in ("n1", "n2")] == [
        (2, 0),
        (1, 1),
    ]
    text = lab.sh("COLUMNS=140 kpulse top; kpulse top --format csv", "ada")
    assert ("3 GPUs, 30% busy" in text, "\x1b" in text, ",'=idle" in text) == (True, False, True)

    listed = {row["id"]: row for row in lab.json("jobs --all --state running")}
    (report,) = lab.json(f"report {busy}")
    assert listed[busy]["gpu_efficiency"] == pytest.approx(report["gpu"]["busy_fraction"])
    assert (listed[idle]["gpu_efficiency"], listed[idle]["gpus"]) == (0, 2)
    wasters = lab.json("analyze wasters --state running")
    assert [row["account"] for row in wasters] == ["physics", "biology"]

    pid = lab.sh(SAMPLERS.format(f".*/{busy}[.]0")).split()[0]
    lab.sh(f"kill -STOP {pid}")
    try:
        eventually(lambda: top(lab)[busy]["data"] == "stale")
        assert top(lab)[busy]["gpu_busy_fraction"] is None
    finally:
        lab.sh(f"kill -CONT {pid}")


def test_on_a_private_site_top_shows_a_user_only_their_own_jobs(lab):
    store = lab.root / "private-top"
    lab.sh(f"install -d -o kpulse {store}")
    settings = f'store = "{store}"\nuser = "kpulse"\nprivate = true\n{SITE.format(port=25)}'
    (lab.root / "etc/kpulse.toml").write_text(settings)
    own, other = start(lab, "-w n1 --gres=gpu:1"), start(lab, "-w n1 --gres=gpu:1", "bob")
    eventually(lambda: [row["data"] for row in top(lab, user=None).values()] == ["fresh"] * 2)
    assert [(job, row["gpu_busy_fraction"]) for job, row in top(lab).items()] == [(own, 0.1)]
    assert [row["id"] for row in lab.json("jobs")] == [own]
    assert "Permission denied" in lab.run(f"cat {store}/now/lab/n1.jobs.json", "ada").stderr
    lab.sh(f"scancel {own} {other}")
    lab.settle()


def test_an_idle_job_is_warned_and_cancelled_and_all_others_run_on(lab, mails):
    configure(lab, POLICY, port=2526)
    set_gpus(lab, "n1", IDLE, BUSY, IDLE, IDLE)
    set_gpus(lab, "n2", {"driven": 1}, IDLE, IDLE, IDLE)
    lab.sh(f"install -m 666 /dev/null {lab.root}/n2/nvml.scenario.0")
    shutil.copy(DRIVEN_GPU, lab.work)
    wake = python("import driven_gpu; driven_gpu.Gpu().launch(200)")
    script = f"until [ -e wake ]; do sleep 0.2; done; {wake}; sleep 900"
    idle = start(lab, "-w n1 --gres=gpu:1 -J '=?utf-8?q?=0ABcc:_x?= <b>'")
    busy = start(lab, "-w n1 --gres=gpu:1")
    waking = start(lab, "-w n2 --gres=gpu:1", script=script)
    stopped = start(lab, "-w n2 --gres=gpu:1")
    wait_until_idle(lab, [idle, waking, stopped])
    warned = sorted((job, "warn") for job in (idle, waking, stopped))
    assert actions(lab, "--dry-run") == warned

    for _ in range(2):  # Nothing listens at that port, so nobody is warned.
        assert "was not warned" in lab.run("kpulse policy run").stderr
    assert [row["outcome"] for row in lab.json("policy log")] == ["failed"] * 3
    configure(lab, POLICY)
    lab.sh("kpulse policy run & kpulse policy run; wait")
    assert subjects(mails) == {f"Job {job} is idle and will be cancelled": 1 for job, _ in warned}

    (lab.work / "wake").touch()
    pid = lab.sh(SAMPLERS.format(f".*/{stopped}[.]0")).split()[0]
    eventually(lambda: actions(lab, "--dry-run") == sorted([(idle, "cancel"), (stopped, "cancel")]))
    lab.sh(
        f"kill -STOP {pid}"
    )  # Its samples are still fresh, but the second look gets no new ones.
    try:
        eventually(lambda: top(lab, user=None)[stopped]["age_seconds"] >= 3)
        assert actions(lab) == [(idle, "cancel")]
    finally:
        lab.sh(f"kill -CONT {pid}")
    assert [state(lab, job) for job in (busy, waking, stopped)] == ["RUNNING"] * 3
    (notice,) = (mail for mail in mails() if "was cancelled" in mail["Subject"])
    assert notice["Subject"].endswith("(=?utf-8?q?=0ABcc:_x?= <b>)")
    assert (notice["X-RcptTo"], "&lt;b&gt;" in text_of(notice, "html")) == ("ada@lab.test", True)
    log = lab.json(f"policy log {idle}")
    assert [(row["action"], row["outcome"]) for row in log[1:]] == [
        ("warn", "done"),
        ("cancel", "done"),
    ]
    text = " ".join(lab.sh(f"kpulse report {idle} --wait", "ada").split())
    assert "Cancelled by the site's idle-gpu policy. Its GPU has done no work for" in text


def test_a_warned_job_is_spared_once_it_is_kept_suspended_requeued_or_switched_off(lab, mails):
    configure(lab, POLICY)
    for node in ("n1", "n2"):
        set_gpus(lab, node, IDLE, IDLE, IDLE, IDLE)
    exempt = start(lab, "--gres=gpu:1", "bob")
    array = lab.submit("sleep 900", "--mem=200 --gres=gpu:1 --array=1-3")
    kept, requeued, suspended = tasks = [f"{array}_{task}" for task in (1, 2, 3)]
    eventually(lambda: len(top(lab)) == 4)
    wait_until_idle(lab, [exempt, *tasks])
    assert actions(lab) == [(task, "warn") for task in tasks]
    (warning,) = (text_of(mail) for mail in mails() if f"Job {kept} " in mail["Subject"])
    eventually(lambda: actions(lab, "--dry-run").count((suspended, "cancel")))

    lab.sh(next(line for line in warning.splitlines() if "scontrol" in line), "ada")
    lab.sh(f"scontrol suspend {suspended}; scontrol requeue {requeued}")
    eventually(lambda: state(lab, requeued) == "PENDING")
    time.sleep(2)  # Slurm 22.05 runs no prolog for a job that starts again in the same second.
    lab.sh(f"scontrol update JobId={requeued} StartTime=now")
    running(lab, requeued)
    wait_until_idle(lab, [requeued], 10)
    assert actions(lab) == [(requeued, "warn")]
    reasons = {row["id"]: row["reason"] for row in lab.json("policy run --dry-run", None)}
    assert (reasons[exempt], reasons[kept]) == ("its account is exempt", "its owner keeps it")
    # Cancelling the task that has the array's own number leaves the other tasks alone.
    lab.sh(f"scancel {requeued} {exempt}; scontrol resume {suspended}")
    eventually(lambda: (suspended, "cancel") in actions(lab))
    assert state(lab, kept) == "RUNNING"

    # This comes last, since a node that sees the switch stops its samplers for good.
    late = start(lab, "--gres=gpu:1")
    eventually(lambda: (late, "warn") in actions(lab, "--dry-run"))
    (lab.store / "switch").write_text("off")
    off = lab.run("kpulse policy run")
    lab.sh("kpulse switch on")
    assert "switched off" in off.stdout
    assert not any(f"Job {late} " in mail["Subject"] for mail in mails())


@pytest.mark.slow
def test_a_pass_that_is_killed_anywhere_warns_nobody_twice_and_cancels_nobody_unwarned(lab, mails):
    configure(lab, POLICY + "[policies]\nmost_cancels_per_pass = 1\n")
    for node in ("n1", "n2"):
        set_gpus(lab, node, IDLE, IDLE, IDLE, IDLE)
    jobs = [start(lab, "--gres=gpu:1") for _ in range(4)]
    wait_until_idle(lab, jobs)
    # Before the claim, after it, after the mail, and after the outcome.
    for point in (0, 1, 3, 5):
        assert lab.run(f"{python(KILLED_PASS)} {point}").returncode
    actions(lab)
    outcomes = {row["id"]: row["outcome"] for row in lab.json("policy log")}
    assert sorted(outcomes.values()) == ["done", "done", "unknown", "unknown"]
    warned = {job for job in jobs if outcomes[job] == "done"}
    wait_until_idle(lab, jobs, 9)
    eventually(lambda: len(due(lab)) == 2)
    assert [action for _, action in actions(lab, "--dry-run")].count("cancel") == 1
    assert lab.run(f"{python(KILLED_PASS)} 3").returncode  # After scancel.
    eventually(lambda: actions(lab))
    assert actions(lab) == []
    assert {job for job in jobs if state(lab, job) != "RUNNING"} == warned
    assert set(subjects(mails).values()) == {1}
    assert all(lab.json(f"report {job} --wait")[0]["cancelled_by_policy"] for job in warned)


def due(lab):
    rows = lab.json("policy run --dry-run", None)
    return [row for row in rows if row["action"] == "cancel" or "as many as" in row["reason"]]


@contextmanager
def mail_prog(lab):
    conf = lab.root / "etc/slurm.conf"
    before = conf.read_text()
    lines = lab.sh(f"kpulse setup --prefix {lab.root}/mailer --mail").splitlines()
    conf.write_text(f"{before}{lines[-1]}\n")
    lab.sh("scontrol reconfigure")
    try:
        yield
    finally:
        conf.write_text(before)
        lab.sh("scontrol reconfigure")


def test_slurms_mail_carries_the_report_and_an_array_gets_one(lab, mails):
    configure(lab)
    set_gpus(lab, "n1", BUSY, IDLE, IDLE, IDLE)
    with mail_prog(lab):
        job = lab.submit("sleep 5", "-w n1 --gres=gpu:2 --mail-type=BEGIN,END -J '$(id) x'")
        array = lab.submit("sleep 1", "-w n2 --array=1-3 --mail-type=END --mail-user=g@else.test")
        assert json.loads(lab.sh(f"kpulse report --wait {job} --format json"))[0]["live"] is None
        eventually(lambda: len(mails()) == 3, 90, lab.logs)
        assert "answers" in doctor(lab)["ok"]["mail"]
    (summary,) = (mail for mail in mails() if mail["To"] == "g@else.test")
    assert f"Array {array}  wrap  COMPLETED" in text_of(summary)
    assert "3 tasks" in text_of(summary, "html")
    (ended,) = (mail for mail in mails() if f"Job_id={job} Name=$(id) x Ended" in mail["Subject"])
    for kind in ("plain", "html"):
        assert "#SBATCH --gres=gpu:1" in text_of(ended, kind)


def test_a_node_that_has_lost_the_store_is_named(lab):
    configure(lab)
    lab.report(lab.submit("sleep 1", "-N2"))
    assert "nodes.silent" in doctor(lab, "--cluster")["ok"]
    on_n2 = "nsenter --target=$(cat /run/slurmd.n2.pid) --mount --uts"
    lab.sh(f"{on_n2} mount -t tmpfs -o ro,mode=755 tmpfs {lab.store}")
    try:
        job = start(lab, "-w n2")

        def silent_now():
            found = doctor(lab, "--cluster")
            return (found["warning"] | found["failed"]).get("nodes.silent")

        assert "n2" in eventually(silent_now)
        lab.sh(f"scancel {job}")
        eventually(lambda: not lab.sh("squeue -h"))
    finally:
        lab.sh(f"{on_n2} umount -l {lab.store}")
    lab.sh(f"{on_n2} kpulse recover", check=False)
    lab.settle()
    eventually(lambda: "nodes.silent" in doctor(lab, "--cluster")["ok"])
