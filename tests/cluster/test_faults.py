"""Faults on a real Slurm, several side by side, on a cluster of their own.

In each, the job ends as it would have (`Rig.end`), every sample that reached the journal is in
its file (`Rig.whole`), the hooks keep their bounds, and no node drains (the fixtures).
"""

import fcntl
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.node.pending_parts import STALE_SECONDS
from tests.support import ROOT, burn, eventually
from tests.support.cluster.jobs import python
from tests.support.cluster.lab import NODES
from tests.support.cluster.rig import FAST, own_cluster
from tests.support.spools import stored_times
from tests.support.standin import killer, true_joules

from .conftest import GPUS

GPU = "--gres=gpu:1"
# A FUSE mount that no server ever answers.
HANG = "-i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other hung"


@pytest.fixture(scope="module")
def cluster(request):
    with own_cluster(request) as lab:
        yield lab


@pytest.fixture
def rig(lab):
    lab.configure(FAST)
    yield lab.rig
    lab.rig.check_hooks()


def gaps(report):
    return " ".join(gap["cause"] for gap in report["coverage"]["gaps"])


def age_meetings(lab):
    for pending in lab.store.glob("meetings/*"):
        os.utime(pending, (time.time() - STALE_SECONDS - 1,) * 2)


def test_own_cgroups_also_from_inside_the_job(lab, rig):
    """Slurm 22.05 has no PrologFlags=RunInJob, so n2's prolog is run here as that would run it."""
    lab.configure(FAST + "live_interval_seconds = 1\n")
    with rig.hooks("n2", "[ $hook = epilog ] || { export -p >/var/spool/env; exit; }"):
        jobs = [rig.start("n1"), rig.start("n2", sampled=False)]
    extern = f"/sys/fs/cgroup/*/slurm*/uid_*/job_{jobs[1]}/step_extern"
    join = f"for group in {extern}; do echo $$ >$group/cgroup.procs; done"
    rig.on("n2", f"{join}; . /var/spool/env; exec {lab.root}/real/prolog")
    rig.watch(jobs[1], "n2")
    for node, job in zip(NODES, jobs, strict=True):
        groups = lab._cgroups[node]
        member = lab.sh(f"cat /proc/{(rig.spool(node) / f'{job}.0.pid').read_text()[:-1]}/cgroup")
        assert "job_" not in member
        assert f"{groups['memory'].name}/kpulse-samplers" in member
        procs = groups["memory"] / "kpulse-sealer/cgroup.procs"
        eventually(lambda procs=procs: procs.exists() and procs.read_text())  # The publisher.
        assert procs.with_name("memory.limit_in_bytes").read_text() == f"{2**30}\n"
    rig.end(*jobs)
    assert [rig.whole(job)["cpu"]["complete"] for job in jobs] == [True, True]


def test_sick_gpus_and_a_killed_sampler(lab, rig):
    lab.set_gpus("n1", GPUS["n1"][0] | {"hang_after": 3}, GPUS["n1"][1] | {"lost_after": 3})
    lab.set_gpus("n2", {"watts": 200, "reset_after": 3}, GPUS["n2"][1])
    hung, lost, reset, killed = jobs = rig.start_each(["n1", "n1", "n2", "n2"], GPU)
    address = f"/run/kpulse/{killed}.n2"
    run = f"/var/spool/kpulse/{killed}.0"  # Without its record, as the first release leaves it.
    rig.on("n2", f"rm {run}.launch; kill -KILL $(cat {run}.pid); test -S {address}")
    assert rig.on("n2", "kpulse recover") == "Sealed 0 runs.\n"  # Its job still runs.
    for job, node in ((hung, "n1"), (lost, "n1"), (reset, "n2")):  # The host is still sampled.
        eventually(lambda j=job, n=node: (t := rig.written(j, n))[0][-1] > t[1][0] + 5)
    rig.end(*jobs)
    hung, lost, reset, killed = map(rig.whole, jobs)
    assert "no answer" in gaps(hung)
    assert "lost" in gaps(lost).lower()
    (gpu,) = reset["gpus"]
    assert gpu["energy_joules"] == pytest.approx(200 * gpu["sampled_seconds"], rel=0.1)
    assert (killed["job"]["state"], killed["cpu"]["complete"]) == ("COMPLETED", False)
    lab.sh(f"test ! -e {address}")


def test_a_killed_sampler_is_started_again_in_its_cgroup_and_counters_bridge_the_gap(lab, rig):
    work = f"srun {python(burn(1))}; kpulse mark after"
    job = rig.start("n1", GPU, work)
    pid = f"$(cat /var/spool/kpulse/{job}.0.pid)"
    placement = f"cat /proc/{pid}/cgroup; grep Cpus_allowed: /proc/{pid}/status"
    before = rig.on("n1", placement)
    rig.on("n1", f"kill -KILL {pid}")
    rig.logged("n1", f"job {job}: its sampler died")
    died_by = time.monotonic()
    eventually(lambda: rig.written(job, "n1")[1][-1] > died_by, explain=lab.logs)
    assert rig.on("n1", placement) == before
    rig.end(job)
    report = rig.whole(job)

    clock = stored_times(*rig.files(job))[1]
    (gpu,) = report["gpus"]
    board = next(board for board in GPUS["n1"] if board["uuid"] == gpu["uuid"])
    joules = true_joules(board, clock[0], clock[-1])
    assert gpu["energy_joules"] == pytest.approx(joules, rel=0.01, abs=60)  # A late reading.
    assert (report["cpu"]["complete"], report["cpu"]["seconds"] > 1) == (True, True)
    assert report["phases"][-1]["name"] == "after"
    assert "the sampler died and was started again" in gaps(report)


def test_memory_the_clock_a_restart_and_a_stuck_driver(lab, rig):
    shim = lab.root / "lib/clock.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", ROOT / "tests/support/standin/clock.c", "-o", shim], check=True
    )
    (behind := lab.root / "n1/behind").touch()
    with rig.hooks("n1", f"export LD_PRELOAD={shim}"):
        stepped = rig.start("n1", GPU)
    start = rig.spool("n1") / f"{stepped}.0.start"
    os.utime(start, (start.stat().st_mtime - 3600,) * 2)
    behind.unlink()
    greedy = rig.start("n1", "--mem=100M", "exec python -c \"b'x' * (400 << 20)\"")
    restarted = rig.start("n2", GPU)
    with open(rig.spool("n2") / "driver.lock", "a") as lock:  # As a sampler that cannot die.
        fcntl.flock(lock, fcntl.LOCK_SH)
        second = rig.start("n2", GPU, sampled=False)
        rig.watch(second, "n2")
        rig.stop("slurmd.n2")
        rig.start_slurmd("n2")
        rig.logged("n2", "stuck in the driver")
    restarted_at = time.monotonic()
    eventually(lambda: rig.written(restarted, "n2")[1][-1] > restarted_at)
    rig.end(stepped, restarted, second)
    rig.end(greedy, state="OUT_OF_MEMORY")

    assert rig.whole(greedy)["memory"]["oom_kills"] >= 1
    assert rig.whole(restarted)["cpu"]["complete"]
    assert "stuck in the driver" in gaps(rig.whole(second))
    report = rig.whole(stepped)
    assert (report["job"]["state"], report["coverage"]["fraction"] > 0.5) == ("COMPLETED", True)
    assert read_summary(*rig.files(stepped))["nodes"][0]["held_seconds"] < 600
    assert report["energy"]["gpu"]["joules"] < 600 * 200


def test_the_spool_at_its_cap_and_on_a_full_disk(lab, rig):
    lab.configure("spool_most_mebibytes = 1\n" + FAST)
    rig.quiet()
    with rig.mounted("n2", "-t tmpfs -o size=4m,mode=700 tmpfs", "/var/spool/kpulse"):
        jobs = rig.start_each(NODES, "--gres=gpu:4")
        (filler := rig.spool("n1") / "0.filler").write_bytes(os.urandom(2**20))
        rig.on("n2", "cat /dev/zero >/var/spool/kpulse/filler", check=False)
        unprofiled = rig.start_each(sampled=False)
        rig.logged("n1", f"job {unprofiled[0]}: it is not profiled: the spool is full")
        eventually(lambda: not rig.processes("kempnerpulse[.]sampler"), explain=lab.logs)
        rig.end(*jobs, *unprofiled)
        filler.unlink()
        capped, full = map(rig.whole, jobs)
        rig.quiet()
    assert "the spool is full" in gaps(capped)
    assert [r["cpu"]["complete"] for r in (capped, full)] == [False, False]
    assert full["job"]["state"] == "COMPLETED"


def test_a_store_that_is_full_read_only_absent_or_hung(lab, rig):
    lab.configure("store_patience_seconds = 2\n" + FAST)
    store, jobs = lab.store, []

    def attempt(*causes):
        jobs.extend(rig.start_each(NODES, GPU))
        rig.end(*jobs[-2:])
        for node, cause in zip(NODES, causes, strict=True):
            rig.logged(node, cause)
        rig.quiet()

    with (
        rig.mounted("n1", "-t tmpfs -o size=4k,uid=5003,mode=755 tmpfs", store),
        rig.mounted("n2", f"--bind -o ro {store}", store),
    ):
        attempt("No space left", "Read-only file system")
    lab.sh("mkfifo /run/hold")
    lab.serve(
        "hung", rig._inside("n2", f"exec 3<>/dev/fuse; mount {HANG} {store}; read _ </run/hold")
    )
    eventually(lambda: "hung" in rig.on("n2", "cat /proc/mounts"), explain=lab.logs)
    with rig.mounted("n1", "-t tmpfs -o mode=755 tmpfs", store):  # An empty mount point.
        attempt("Permission denied", "gave no answer in 2 s")
    lab.sh("echo >/run/hold")
    rig.on("n2", f"umount -c -l {store}")
    assert not any(map(rig.files, jobs))

    lab.configure(FAST)
    assert rig.on("n1", "kpulse recover") == "Sealed 2 runs.\n"
    later = rig.start("n2")  # Its prolog is enough.
    assert {rig.whole(job)["job"]["state"] for job in jobs} == {"COMPLETED"}
    rig.end(later)


def test_a_broken_configuration_and_a_deleted_python(lab, rig):
    config, broken = lab.env["KPULSE_CONFIG"], lab.root / "broken.toml"
    broken.write_text("store = [")
    rig.quiet()
    with rig.mounted("n1", f"--bind {broken}", config):
        jobs = rig.start_each(NODES, GPU)
        with rig.mounted("n2", "-t tmpfs tmpfs", lab.root / "venv"):
            unprofiled = rig.start("n2", sampled=False)
            rig.end(*jobs, unprofiled)
        rig.logged("n1", f"run {jobs[0]}.0: kept in the spool")
        rig.quiet()
    assert not any(map(rig.files, jobs))
    assert [rig.on(n, "kpulse recover") for n in NODES] == ["Sealed 1 run.\n", "Sealed 2 runs.\n"]
    assert [rig.whole(job)["cpu"]["complete"] for job in jobs] == [True, True]


def test_root_denied_on_the_store_and_an_upgrade_under_running_jobs(lab, rig):
    """Without these capabilities root is as under root_squash: it is nobody special."""
    squashed = "setpriv --bounding-set=-dac_override,-dac_read_search,-fowner"
    (package,) = lab.root.glob("venv/lib/*/site-packages/kempnerpulse")
    lab.store.chmod(0o700)
    assert "denied" in lab.run(f"{squashed} ls {lab.store}").stderr
    with rig.hooks("n1", f"before='{squashed}'"), rig.hooks("n2", f"before='{squashed}'"):
        job = rig.start("n1,n2", GPU)
        shutil.copytree(package, new := lab.root / "new")
        shutil.rmtree(package)
        upgraded_at = time.monotonic()
        eventually(lambda: rig.written(job, "n1")[1][-1] > upgraded_at)
        (new / "core/version.py").write_text('__version__ = "99.0"\n')
        new.rename(package)
        rig.setup()
        rig.end(job)
        eventually(lambda: rig.files(job), explain=lab.logs)
    lab.store.chmod(0o755)
    assert rig.whole(job)["cpu"]["complete"]
    assert "99.0" in lab.sh(f"h5dump -a kpulse_version {rig.files(job)[0]}")


def test_sealers_and_the_merger_killed_at_every_stage(lab, rig):
    rig.quiet()
    script = shutil.copy(killer.__file__, lab.root / "bin")
    with open(rig.spool("n1") / "sealer.lock") as one, open(rig.spool("n2") / "sealer.lock") as two:
        for lock in (one, two):  # So that the epilogs start none.
            fcntl.flock(lock, fcntl.LOCK_EX)
        rig.end(job := rig.start("n1,n2", GPU))
        stages = [rig.on(n, f"python {script} /var/spool/kpulse $KPULSE_CONFIG") for n in NODES]
    assert 10 < len(stages[0].splitlines()) < len(stages[1].splitlines())
    assert rig.whole(job)["job"]["state"] == "COMPLETED"


def test_a_missed_epilog_is_made_up_for_at_the_next_prolog(lab, rig):
    with rig.hooks("n1", "[ $hook = prolog ] || exit 0"):
        rig.end(job := rig.start("n1", GPU))
    rig.quiet()
    journal = rig.spool("n1") / f"{job}.0.journal"
    os.utime(journal, (time.time() - 6,) * 2)
    later = rig.start("n1")
    assert rig.whole(job)["job"]["state"] == "COMPLETED"
    rig.end(later)


def test_a_lost_node_is_named_and_its_part_added_after_its_boot(lab, rig):
    job = rig.start("n1,n2", GPU)
    rig.power_off("n2")
    lab.sh("scontrol update NodeName=n2 State=down Reason=test")
    rig.end(job, state="NODE_FAIL")
    eventually(lambda: list(lab.store.glob(f"meetings/lab.{job}.*/n1.part")))
    age_meetings(lab)
    lab.sh("kpulse sync")
    assert "Partial: nothing came from n2" in lab.sh(f"kpulse report {job}", "ada")

    start = rig.spool("n2") / f"{job}.0.start"
    rig.on(
        "n2", f"f=/var/spool/kpulse/{start.name}; sed 's/^./_/' $f >$f~; touch -r $f $f~; mv $f~ $f"
    )
    assert rig.on("n2", "SLURM_CONF=/none kpulse recover") == "Sealed 1 run.\n"
    rig.start_slurmd("n2")
    lab.sh("scontrol update NodeName=n2 State=resume")
    age_meetings(lab)
    lab.sh("kpulse sync")
    report = rig.whole(job)
    assert (report["missing_nodes"], report["job"]["state"]) == ([], "NODE_FAIL")
    assert len([run for run in lab.json("jobs --limit 0") if run["id"] == job]) == 1


def test_the_switch_stops_running_samplers_and_loses_nothing(lab, rig):
    lab.configure(FAST + "live_interval_seconds = 1\n")
    running = rig.start("n1", GPU)
    assert "Only root" in lab.run("kpulse switch off", "ada").stderr
    assert lab.sh("kpulse switch off") == lab.sh("kpulse switch", "ada") == "off\n"
    rig.logged("n1", f"job {running}: sampling stopped: kpulse was switched off")
    skipped = rig.start("n1", sampled=False)
    rig.quiet()
    assert not (rig.spool("n1") / f"{skipped}.0.pid").exists()
    rig.end(running, skipped)
    rig.quiet()
    assert (rig.files(running), rig.files(skipped)) == ([], [])
    assert lab.sh("kpulse switch on") == "on\n"
    rig.end(first := rig.start("n1"))
    assert "switched off" in gaps(rig.whole(running))
    assert (rig.whole(first)["cpu"]["complete"], rig.files(skipped)) == (True, [])


def restart_with(lab, rig, changes):
    conf = Path(lab.env["SLURM_CONF"])
    text = conf.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    rig.stop("slurmctld", "slurmd.n1", "slurmd.n2")
    conf.write_text(text)
    lab.serve("slurmctld", "exec slurmctld -D -i")
    eventually(lambda: "UP" in lab.run("scontrol ping").stdout)
    for node in NODES:
        rig.start_slurmd(node)


# The last two change the cluster for good.
def test_without_job_cgroups(lab, rig):
    plain = {"proctrack/cgroup": "proctrack/linuxproc", "task/cgroup,": ""}
    plain |= {"jobacct_gather/cgroup": "jobacct_gather/linux", "PrologFlags=Contain": "#Contain"}
    restart_with(lab, rig, plain)
    job = rig.start("n1", last="python -c 'sum(range(10**7))'", sampled=False)
    eventually((rig.spool("n1") / f"{job}.0.journal").exists)
    rig.end(job)
    report = lab.report(job)
    assert (report["job"]["state"], report["cpu"]["seconds"]) == ("COMPLETED", None)
    rig.logged("n1", f"job {job}: found no cgroup")
    eventually(lambda: lab.sh("kpulse sync") and lab.report(job)["cpu"]["seconds"])


def test_without_contain_and_slurmdbd(lab, rig):
    changes = {
        "accounting_storage/slurmdbd": "accounting_storage/none",
        "AccountingStorageTRES": "#",
    }
    text = Path(lab.env["SLURM_CONF"]).read_text()
    if "#Contain" in text:
        changes |= {"proctrack/linuxproc": "proctrack/cgroup", "gather/linux": "gather/cgroup"}
    else:
        changes |= {"PrologFlags=Contain": ""}
    restart_with(lab, rig, changes)
    job = rig.start("n1,n2", "-J bare", sampled=False)
    rig.watch(job, "n1")
    rig.end(job)
    report = rig.whole(job)
    assert (report["job"]["name"], report["job"]["state"]) == ("bare", "COMPLETED")
    assert [node["cpu_seconds"] is None for node in report["nodes"]] == [False, True]
    lab.sh("kpulse sync")
    assert job in [run["id"] for run in lab.json("jobs")]
