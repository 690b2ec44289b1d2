"""What needs systemd, cgroup v2 or a recent Slurm. Only `make test-vm` collects this file."""

from pathlib import Path

import pytest

from kempnerpulse.sampler import own_cgroups
from tests.support import eventually
from tests.support.cluster.jobs import SAMPLERS, running

pytestmark = pytest.mark.vm
SLICE = Path("/sys/fs/cgroup/system.slice")


def limits(place):
    return [(SLICE / place.name / name).read_text() for name in ("memory.max", "cpu.weight")]


def members(place):
    return (SLICE / place.name / "cgroup.procs").read_text().split()


def test_our_cgroups_hold_through_a_reload_and_a_restart_of_slurmd(lab):
    job = lab.submit("until [ -e restarted ]; do sleep 0.5; done", "-w n1 --gres=gpu:1")
    running(lab, job)
    pid = lab.sh(SAMPLERS.format(f".*/{job}[.]0")).strip()
    eventually((SLICE / own_cgroups.SAMPLERS.name).exists)
    eventually(lambda: pid in members(own_cgroups.SAMPLERS))
    lab.sh("srun -w n1 true", "ada")
    eventually((SLICE / own_cgroups.SEALER.name).exists)
    eventually(lambda: members(own_cgroups.SEALER))

    lab.sh("systemctl daemon-reload; systemctl restart slurmd")
    assert pid in members(own_cgroups.SAMPLERS)
    in_slurmd = "".join(p.read_text() for p in (SLICE / "slurmd.service").rglob("cgroup.procs"))
    assert in_slurmd == lab.sh("systemctl show --value -p MainPID slurmd")
    for place in (own_cgroups.SAMPLERS, own_cgroups.SEALER):
        assert limits(place) == [f"{place.memory_mebibytes << 20}\n", f"{place.cpu_weight}\n"]
    (lab.work / "restarted").touch()
    report = lab.report(job)
    assert (report["job"]["state"], report["cpu"]["complete"]) == ("COMPLETED", True)
    assert report["coverage"]["fraction"] > 0.7


def test_the_units_that_setup_installs(lab):
    setup = f"kpulse setup --prefix {lab.root}/units --system --sync"
    job = lab.submit("true", "--hold")  # No hook sees it, so only a sync can.
    lab.sh(f"scancel {job}; {setup}")
    try:
        lab.sh("systemctl is-enabled kpulse-recover.service")
        for name in ("kpulse-sync", "kpulse-recover"):
            lab.sh(f"systemctl is-active {name}.timer")
        eventually(lambda: "CANCELLED" in lab.sh(f"sacct -nX -j {job} -o State"))
        for name in ("kpulse-sync", "kpulse-recover"):
            lab.sh(f"systemctl start --wait {name} || ! journalctl -u {name} >&2")
        assert lab.report(job)["job"]["state"] == "CANCELLED"
    finally:
        lab.sh(f"{setup} --remove")
    assert not lab.sh("systemctl list-units --no-legend --state=active 'kpulse-*.timer'")


def test_the_plugin_builds_and_loads(lab):
    lab.sh(f"kpulse setup --prefix {lab.root}/spank --plugin")
    stack = lab.root / "etc/plugstack.conf"
    stack.write_text(f"include {lab.root}/spank/kpulse.plugstack\n")
    try:
        job = lab.sh("srun --kpulse=report printenv SLURM_JOB_ID", "ada").strip()
    finally:
        stack.unlink()
    eventually((report := lab.work / f"kpulse-{job}.txt").exists, 40, lab.logs)
    assert f"Job {job}" in report.read_text()
