"""kpulse doctor on a real cluster: healthy, broken in many ways, and asked about jobs."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import eventually
from tests.support.cluster.jobs import doctor, on_n1
from tests.support.cluster.lab import USERS

from .conftest import GPUS


@contextmanager
def changed(path, mode=None, uid=-1):
    before = path.stat()
    os.chown(path, uid, -1)
    path.chmod(mode or before.st_mode)
    try:
        yield
    finally:
        os.chown(path, before.st_uid, -1)
        path.chmod(before.st_mode)


def test_a_healthy_node_passes_and_its_gpus_are_named(lab):
    lab.sh("srun -w n1 sleep 0.5", "ada")
    lab.sh("kpulse sync --since $(date +%F)")
    with lab.gres("Name=gpu File=/run/nvidia[3,2,1,0]\n"):
        found = doctor(lab, node=True)
    assert found["failed"] == {}
    assert set(found["warning"]) <= {"rapl"}
    expected = "hooks.prolog hooks.epilog installation.trust store store.sync spool cgroups.own"
    assert set(found["ok"]) >= {*expected.split(), "gpu.fields"}
    assert "SIMULATED" in found["ok"]["gpu"]
    assert "0 is GPU-n1-3, 1 is GPU-n1-2" in found["ok"]["gpu.numbering"]

    text = lab.sh("kpulse doctor", "ada")
    assert "on a compute node" in text
    assert text.endswith("0 failed, 0 warnings\n")


def test_each_fault_is_found_in_one_run(lab):
    (packages,) = lab.root.glob("venv/lib/*/site-packages")
    spool, ada = lab.root / "n1/kpulse", USERS["ada"][0]
    lab.configure('private = true\n[sampler]\nskip_partitions = ["gone"]\n[gpu]\ndcgm = true\n')
    lab.set_gpus("n1", *GPUS["n1"][:3])
    spool.mkdir(exist_ok=True)
    with ExitStack() as undo:
        (clash := packages / "kempnerpulse-1.dist-info").mkdir()
        undo.callback(clash.rmdir)
        (stuck := spool / "77777.0.end").touch()
        undo.callback(stuck.unlink)
        os.utime(stuck, (0, 0))
        undo.enter_context(changed(packages / "kempnerpulse/core/log.py", uid=ada))
        undo.enter_context(changed(packages / "kempnerpulse/cli", 0o700))
        undo.enter_context(changed(lab.root / "hooks/prolog", 0o775))
        undo.enter_context(changed(lab.root / "hooks/epilog", 0o644))
        undo.enter_context(changed(Path(lab.env["KPULSE_CONFIG"]), 0o600))
        undo.enter_context(changed(spool, 0o777))
        undo.enter_context(changed(lab.store, 0o755, uid=ada))
        found = doctor(lab, node=True)
    for name, cause in {
        "installation.clash": "kempnerpulse",
        "installation.trust": "core/log.py",
        "installation.users": "cannot run",
        "configuration.readable": "644",
        "hooks.prolog": "another user can change",
        "hooks.epilog": "drains this node",
        "spool.trust": "/var/spool/kpulse",
        "spool": "77777.0",
        "store.trust": "chown kpulse",
        "store": "Permission denied",
        "gpu.numbering": "GPU 3",
        "dcgm": "no host engine",
    }.items():
        assert cause in found["failed"][name]
    assert "gone" in found["warning"]["slurm.partitions"]


def test_a_hung_driver_and_an_open_configuration_hide_nothing_else(lab):
    lab.set_gpus("n1", *(gpu | {"hang_after": 0.1} for gpu in GPUS["n1"]))
    with changed(Path(lab.env["KPULSE_CONFIG"]), 0o666):
        found = doctor(lab, "--timeout 4", node=True)
    assert "No answer in 4 s" in found["failed"]["gpu"]
    assert "other users can change" in found["failed"]["configuration"]
    assert "hooks.prolog" in found["ok"]
    eventually(lambda: not lab.sh("pgrep -f 'kempnerpulse docto[r]'", check=False))


def test_why_a_job_has_no_profile(lab):
    held, fine = lab.submit("true", "--hold"), lab.submit("sleep 1")
    assert set(doctor(lab, held, "ada")["ok"]) == {"job.pending"}
    lab.sh(f"scancel {held}")
    lab.settle()
    assert set(doctor(lab, held, "ada")["ok"]) == {"job.never-started"}
    assert set(doctor(lab, fine, "ada")["ok"]) == {"job.profile"}
    assert set(doctor(lab, "999999", "ada")["failed"]) == {"job.unknown"}

    lab.configure("stroe = 1\n")
    kept = lab.submit("true", "-w n1")
    eventually(lambda: f"run {kept}.0: kept" in (lab.root / "n1/kpulse/kpulse.log").read_text())
    lab.configure()
    assert "as root on n1" in doctor(lab, kept, "ada")["failed"]["job.missing"]
    assert "unknown key 'stroe'" in doctor(lab, kept, node=True)["failed"]["job.spooled"]
    lab.configure('[sampler]\nskip_partitions = ["gpu"]\n')
    assert set(doctor(lab, kept, "ada")["failed"]) == {"job.partition"}
    lab.configure()
    lab.sh(on_n1("kpulse recover"))
    assert "job.profile" in doctor(lab, kept, "ada")["ok"]
