"""Pressure stall in a real job: its own under cgroup v2, and the node's under v1."""

from pathlib import Path

import pytest

from tests.support import burn
from tests.support.cluster.jobs import python


@pytest.mark.vm
@pytest.mark.skipif(not Path("/proc/pressure").exists(), reason="the kernel has no such figures")
def test_three_processes_on_one_cpu_wait_for_it(lab):
    worker = python(burn(1))
    report = lab.report(lab.submit(f"{worker} & {worker} & {worker}; wait", "--cpus-per-task=1"))
    own = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    stats = report["nodes"][0]["metrics"]["cpu_stall_seconds" if own else "node_cpu_stall_seconds"]
    assert stats["scope"] == ("job" if own else "node")
    # Somebody waits for all of the three seconds. The node's figure is a mean over its busy CPUs.
    assert (2.5 if own else 1) < stats["total"] <= stats["covered_seconds"] + 0.1
    assert stats["coverage_fraction"] > 0.5
