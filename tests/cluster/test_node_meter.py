"""Jobs on a node with a simulated Cray meter, through the real hooks."""

import os
from contextlib import contextmanager

from pytest import approx

from kempnerpulse import open_job
from tests.support.cluster.jobs import doctor, on_n1
from tests.support.spools import CLOCK
from tests.support.standin import meters

WATTS = {"": 500, "cpu_": 200, "memory_": 60}


@contextmanager
def with_cray_in_sysfs_of_n1(lab, root):
    """Nothing can be added to /sys, so a tree that has the rest of it takes its place."""
    mirror = f"for at in $(ls /sys); do mkdir {root}/$at; mount --rbind /sys/$at {root}/$at; done"
    lab.sh(on_n1(f"{mirror}; mount --rbind {root} /sys"))
    try:
        yield
    finally:
        lab.sh(
            on_n1(
                f"mount --make-rprivate /sys; umount -l /sys; umount -l {root}/[!c]* {root}/class"
            )
        )


def test_jobs_that_fill_a_node_get_its_meters_energy_and_never_more(lab):
    root = lab.root / "cray-sysfs"
    lab.set_gpus("n1")
    with meters.cray_running(root, WATTS), with_cray_in_sysfs_of_n1(lab, root):
        jobs = [lab.submit("sleep 8", "-w n1 -c1 --mem=100M") for _ in range(2)]
        checks = doctor(lab, node=True)["ok"]
        reports = [lab.report(job) for job in jobs]
    assert checks["node.meter"].startswith("Cray's meter reads")
    joules = node_joules = 0
    for report in reports:
        energy = report["energy"]
        assert (energy["base"]["basis"], energy["measured_fraction"]) == ("apportioned", approx(1))
        joules += energy["total_joules"] / energy["pue"]
        with open_job(report["file"]) as job:
            times = job.host_arrays("n1")[CLOCK]
        node_joules += WATTS[""] * (times[-1] - times[0]) / os.cpu_count()
    # The counters move in steps, so each reading may be one behind.
    assert 0.9 * node_joules < joules <= node_joules + WATTS[""] * 0.1
