"""What one user can see and change of another's jobs, on a real Slurm."""

import json
import shlex
import shutil

import pytest

from tests.support import eventually

SECRET = "hunter2"
# Every name and byte that can be reached by listing, and by trying the names that can be guessed.
CRAWL = """
import json, os, sys
store, job, started = sys.argv[1:]
guesses = [f"jobs/lab/0/{job}@{int(started) + off}.h5" for off in range(-30, 30)]
guesses += ["jobs/lab", "jobs/lab/0", f"live/{job}", "users/5001", "users/5001/own"]
seen = []
def visit(path):
    if os.path.lexists(path):
        seen.append(os.path.relpath(path, store))
    if os.access(path, os.R_OK) and os.path.isdir(path):
        for name in os.listdir(path):
            visit(f"{path}/{name}")
for name in ["", *guesses]:
    visit(f"{store}/{name}")
print(json.dumps(seen))
"""


@pytest.fixture
def own_store(lab):
    """The other tests' site is public."""
    public, lab.store = lab.store, lab.root / "another"
    lab.store.mkdir()
    shutil.chown(lab.store, 5003, 5003)
    yield lab.store
    lab.sh("scancel --partition=gpu")
    lab.settle()
    lab.store = public
    lab.configure()
    eventually(lambda: not lab.sh("pgrep -f 'kempnerpulse[.]'", check=False))
    shutil.rmtree(lab.root / "another")


def as_python(code, *arguments):
    return shlex.join(["python", "-c", code, *map(str, arguments)])


def test_a_second_user_reads_nothing_of_a_private_job(lab, own_store):
    lab.configure("private = true\n[sampler]\nlive_interval_seconds = 1\n")
    work = f"echo 0 $$ 9 >>/var/spool/nvml.scenario.pids; exec sh -c 'sleep 60; :' {SECRET}"
    job = lab.submit(work, "-w n1 --gres=gpu:1 -J thesis")
    array = lab.submit("true", "-w n2 --array=1-2 -J thesis")
    started = eventually(lambda: list(own_store.glob(f"users/5001/own/live/{job}/*.json")))[0]
    started = int(json.loads(started.read_text())["job"]["start_unix_seconds"])

    def crawl():
        return set(json.loads(lab.sh(as_python(CRAWL, own_store, job, started), "bob")))

    assert all(lab.json(f"report {job}", user)[0]["live"] for user in ("ada", None))
    for command in ("report", "watch"):
        done = lab.run(f"kpulse {command} {job}", "bob")
        assert (done.stdout, "is another user's" in done.stderr) == ("", True), command
    while_running = crawl()
    for hidden in (lab.root / "n1/kpulse", "/run/kpulse"):
        assert "Permission denied" in lab.run(f"ls {hidden}", "bob").stderr
    assert "not permitted" in lab.run("kill $(pgrep -f 'kempnerpulse[.]sampler')", "ada").stderr
    lab.sh(f"scancel {job}")
    lab.settle()
    lab.sh("kpulse sync")

    closed = {".", "jobs", "jobs/lab", "jobs/lab/0", "ledger", "live", "meetings", "users"}
    assert while_running | crawl() == closed | {"now", "users/5001"}
    (path,) = own_store.glob(f"jobs/*/*/{job}@*.h5")
    assert not any(SECRET.encode() in p.read_bytes() for p in own_store.rglob("*") if p.is_file())
    refused = (f"report {job}", f"report {array}_1", f"report {path}", f"export {job}", "accounts")
    for command in (*refused, "report", "jobs --all"):
        done = lab.run(f"kpulse {command}", "bob")
        assert (done.stdout, "Traceback" in done.stderr) == ("", False), command
    assert lab.run(f"cat {path}", "bob").returncode

    ids = [r["job"]["id"] for r in lab.json(f"report {job} {array} {array}_2")]
    assert ids == [job, f"{array}_1", f"{array}_2", f"{array}_2"]
    assert [r["job"]["id"] for r in lab.json("report")] == [job]
    assert len(lab.json("jobs")) == 3
    assert lab.json("jobs", "bob") == []
    for command in ("report 999999", f"compare {job} {array}_1", "jobs --all"):
        assert "is private" in lab.run(f"kpulse {command}", "bob").stderr, command
    assert job in lab.sh(f"kpulse compare {job} {array}_1", "ada")
    assert job in lab.sh(f"kpulse watch {job}", "ada")
    assert "owner alone" in " ".join(lab.run(f"kpulse doctor {job}", "bob").stdout.split())
    for change in (f"rm {path}", f"echo >>{path}", f"mkdir {own_store}/users/5001/own/x"):
        assert "Permission denied" in lab.run(change, "ada").stderr


def test_without_acls_files_stay_closed_and_the_owner_is_told_why(lab, own_store):
    lab.configure("private = true\n")
    publish = """
import sys
from kempnerpulse.archive.store import paths, user_index
from kempnerpulse.core.job import job_from_environment
site, job = paths.Store(sys.argv[1]), job_from_environment({"SLURM_JOB_ID": "77"}, 0, 1)
(path := site.job_file(job, site.prepare_private(job))).touch(0o640)
user_index.index_run(site, job | {"uid": 5001}, path, True)
"""
    lab.sh(f"mount -t ramfs -o mode=755 ramfs {own_store}")
    try:
        lab.sh(as_python(publish, own_store))
        assert "no POSIX ACLs" in lab.run("kpulse report 77", "ada").stderr
    finally:
        lab.sh(f"umount {own_store}")
