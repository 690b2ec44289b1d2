"""Pressure stall: from the kernel's files to the job file, the report and the page."""

import errno
import math
import os
import shlex
import sys
from pathlib import Path

import pytest

from kempnerpulse import open_job
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.pressure import open_collector
from tests.support import burn, kpulse, public
from tests.support.fakes import FakeCgroup

NODE_CPU = Path("/proc/pressure/cpu")


def readings(collector):
    return dict(zip((metric.name for metric in collector.metrics), collector.read(), strict=True))


def test_under_cgroup_v1_it_is_the_nodes(tmp_path):
    roots = Roots(proc=str(public("host/pressure").parent))
    collector = open_collector(JobCgroup("7", "n1", root=str(tmp_path)), roots)
    assert readings(collector) == {
        "node_cpu_stall_seconds": 14.036781,
        "node_io_stall_seconds": 159.886802,
        "node_memory_stall_seconds": 0,
    }
    assert {metric.scope for metric in collector.metrics} == {"node"}


def test_under_cgroup_v2_it_is_the_jobs_once_its_cgroup_is_there(tmp_path):
    (tmp_path / "cgroup.controllers").touch()
    collector = open_collector(cgroup := JobCgroup("7", "n1", root=str(tmp_path)), Roots())
    assert all(map(math.isnan, collector.read()))
    text = "some avg10=1.00 avg60=0.50 avg300=0.10 total=2500000\nfull avg10=0.00 total=9\n"
    FakeCgroup(tmp_path, "system.slice/slurmstepd.scope/job_7").write(cpu_pressure=text)
    cgroup.refresh()
    assert readings(collector) == pytest.approx(
        {"cpu_stall_seconds": 2.5, "io_stall_seconds": math.nan, "memory_stall_seconds": math.nan},
        nan_ok=True,
    )
    assert {metric.scope for metric in collector.metrics} == {"job"}


def test_a_kernel_without_it_is_no_fault(tmp_path):
    assert open_collector(JobCgroup("7", "n1", root=str(tmp_path)), Roots(str(tmp_path))) is None

    class BootedWithoutIt:
        cgroup_version = 2

        def counter(self, file_name):
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    assert all(map(math.isnan, open_collector(BootedWithoutIt(), Roots()).read()))


@pytest.mark.skipif(not NODE_CPU.exists(), reason="this kernel has no pressure stall information")
def test_processes_that_share_one_cpu_show_in_the_file_the_report_and_the_page(tmp_path):
    def kernel_seconds():
        return int(NODE_CPU.read_text().split()[4].removeprefix("total=")) / 1e6

    cpu = min(os.sched_getaffinity(0))
    worker = shlex.join(["taskset", "-c", str(cpu), sys.executable, "-c", burn(0.5)])
    before = kernel_seconds()
    kpulse("run", "--job-id", "1", "--", "sh", "-c", f"{worker} & {worker} & {worker}; wait")
    around = kernel_seconds() - before
    with open_job(1) as job:
        stats = job.report()["nodes"][0]["metrics"]["node_cpu_stall_seconds"]
        stored = job.host_arrays(job.nodes[0])["node_cpu_stall_seconds"]
    assert stats["total"] == pytest.approx(stored[-1] - stored[0])
    # The kernel averages over the CPUs that are not idle, and on one of them somebody always waits.
    assert 1 / os.cpu_count() <= stats["total"] <= around
    assert "Waiting for a CPU" in kpulse("report", 1).stdout
    assert 'aria-label="Waiting for a CPU"' in kpulse("report", 1, "--format", "html").stdout
