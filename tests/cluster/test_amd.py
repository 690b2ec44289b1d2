"""Jobs on the two dies of one simulated MI250X, through the real hooks."""

from contextlib import contextmanager

from pytest import approx

from tests.support import eventually
from tests.support.cluster.jobs import doctor, on_n1
from tests.support.standin import amd

MODULE_WATTS = 400
GRES_CONF = "Name=gpu File=/dev/dri/renderD[128-131]\n"


@contextmanager
def as_sysfs_of_n1(lab, root):
    lab.sh(on_n1(f"for at in class bus; do mount --bind {root}/$at /sys/$at; done"))
    try:
        yield
    finally:
        lab.sh(on_n1("umount -l /sys/class /sys/bus"))


def test_each_die_has_its_own_activity_and_together_they_have_the_modules_energy(lab):
    root = lab.root / "amd-sysfs"
    # The render minors go against the PCI order, as they do on real nodes.
    dies = [
        amd.add_gpu(root, bus, amd.MI250X, minor, metered=bus in (0xC1, 0xC9))
        for bus, minor in ((0xC9, 128), (0xCE, 129), (0xC1, 130), (0xC6, 131))
    ]
    loads = dict(zip(dies, [(30, MODULE_WATTS), (90, 0), (0, 90), (0, 0)], strict=True))
    lab.set_gpus("n1")
    with lab.gres(GRES_CONF), as_sysfs_of_n1(lab, root), amd.running(loads):
        jobs = [lab.submit("sleep 8", "-w n1 --gres=gpu:1 --mem=100M") for _ in range(2)]
        eventually(lambda: lab.sh("squeue -h -t R").count("\n") == 2)
        checks = doctor(lab, node=True)["ok"]
        reports = [lab.report(job) for job in jobs]
    assert "SIMULATED: amdgpu" in checks["gpu"]
    assert "0 is GPU-0000000000abc0c9" in checks["gpu.numbering"]
    gpus = [gpu for report in reports for gpu in report["gpus"]]
    assert [gpu["busy_fraction"] for gpu in gpus] == approx([0.3, 0.9])
    watts = sum(gpu["energy_joules"] / gpu["metered_seconds"] for gpu in gpus)
    assert watts == approx(MODULE_WATTS, rel=0.01)
    assert all(gpu["metered_seconds"] >= 7.9 for gpu in gpus)
