import math
import subprocess
import sys
from contextlib import closing

import pytest

from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.kernel_file import KernelFile
from kempnerpulse.sources.host.rapl import Rapl
from kempnerpulse.sources.host.registry import open_collector
from tests.support.fakes import GIB, FakeCgroup, fake_rapl


def usage(cgroup):
    """CPU seconds, then memory, cache, the kernel's peak and kills."""
    cgroup.refresh()
    collectors = (open_collector(name, cgroup, Roots()) for name in ("cpu", "memory"))
    return tuple(value for collector in collectors for value in collector.read())


@pytest.mark.parametrize(
    "path",
    [
        "system.slice/slurmstepd.scope/job_7",
        "system.slice/slurmstepd.scope/s5ABCDEFGH1200",
        "system.slice/n1_slurmstepd.scope/job_7",
        "hpc.slice/hpc-batch.slice/slurmstepd.scope/job_7",
    ],
)
def test_cgroup_v2_in_each_naming(tmp_path, path):
    (FakeCgroup(tmp_path, path).write(usage_usec=2_500_000).path / "step_batch").mkdir()
    FakeCgroup(tmp_path, "system.slice/n2_slurmstepd.scope/job_7").write(usage_usec=9)
    cgroup = JobCgroup("7", "n1", "s5ABCDEFGH1200", str(tmp_path))
    assert usage(cgroup) == (2.5, 71520256, 134471680, 212844544, 0)
    assert (cgroup.steps, cgroup.memory_limit_bytes) == ({"batch"}, 314572800)


def test_page_cache_is_not_memory(tmp_path):
    stat = f"anon {GIB}\nfile {9 * GIB}\nshmem {GIB // 2}\n"
    fake = FakeCgroup(tmp_path, "system.slice/slurmstepd.scope/job_7")
    fake.write(memory_stat=stat, memory_max="max\n", cpuset_cpus="0-2,8\n")
    cgroup = JobCgroup("7", "n1", root=str(tmp_path))
    assert usage(cgroup)[1:3] == (1.5 * GIB, 8.5 * GIB)
    assert (cgroup.memory_limit_bytes, cgroup.cpus) == (None, {0, 1, 2, 8})


def test_cgroup_v1_without_cpu_accounting(tmp_path):
    cgroup = JobCgroup("7", "n1", root=str(tmp_path))
    cgroup.refresh()
    assert not cgroup.present
    (path := tmp_path / "memory/slurm/uid_1000/job_7").mkdir(parents=True)
    (path / "memory.stat").write_text("rss 1\ntotal_cache 90\ntotal_rss 100\ntotal_shmem 50\n")
    cpu_seconds, memory_bytes, cache_bytes, *_ = usage(cgroup)
    assert math.isnan(cpu_seconds)
    assert (memory_bytes, cache_bytes) == (150, 40)


def test_a_file_that_appears_late_or_is_long_is_read_whole(tmp_path):
    fake = FakeCgroup(tmp_path, "system.slice/slurmstepd.scope/job_7").write()
    cgroup = JobCgroup("7", "n1", root=str(tmp_path))
    cgroup.refresh()
    assert cgroup.counter("io.stat") is None
    (fake.path / "io.stat").write_bytes(text := b"8:0 rbytes=1 wbytes=2\n" * 10_000)
    cgroup.refresh()
    assert cgroup.counter("io.stat") == text


def test_a_kernel_file_of_many_records_is_read_to_its_end():
    """The kernel hands such a file over a page at a time, so a short read is not its end."""
    with closing(KernelFile("/proc/self/smaps")) as file:
        text = file.text()
    assert len(text) > 2**16
    assert b"[stack]" in text


def test_a_job_has_the_processes_of_all_its_steps(tmp_path):
    path = FakeCgroup(tmp_path, "system.slice/slurmstepd.scope/job_7").write().path
    for step, pids in (("step_batch/user/task_0", "11\n12\n"), ("step_0/user/task_1", "20\n")):
        (path / step).mkdir(parents=True)
        (path / step / "cgroup.procs").write_text(pids)
    cgroup = JobCgroup("7", "n1", root=str(tmp_path))
    assert cgroup.pids() == set()
    cgroup.refresh()
    assert cgroup.pids() == {11, 12, 20}


def test_rapl_counts_each_joule_once(tmp_path):
    domains = {"intel-rapl:1": "psys", "intel-rapl:0": "package-0", "intel-rapl:0:0": "core"}
    domains |= {"intel-rapl:0:1": "dram", "intel-rapl-mmio:0": "package-0"}
    set_counters = fake_rapl(tmp_path, domains)
    rapl = Rapl(str(tmp_path))
    set_counters(
        {domain: j * 10**6 for domain, j in zip(domains, (100, 60, 40, 10, 60), strict=True)}
    )
    assert rapl.read()[:2] == (60, 10)


@pytest.mark.parametrize(
    ("range_uj", "wrapped", "after"), [(1000, 200e-6, 250e-6), (None, math.nan, 50e-6)]
)
def test_rapl_wraps_or_leaves_a_gap(tmp_path, range_uj, wrapped, after):
    set_counters = fake_rapl(tmp_path, {"intel-rapl:0": "package-0"}, range_uj)
    set_counters({"intel-rapl:0": 900})
    rapl, readings = Rapl(str(tmp_path)), []
    for microjoules in (100, 150):
        set_counters({"intel-rapl:0": microjoules})
        readings.append(rapl.read().node_package_joules)
    assert readings == pytest.approx([wrapped, after], nan_ok=True)


def test_a_process_that_was_stopped_hears_only_real_signals():
    code = """
import os, signal, time
from kempnerpulse.sources.host.signals import Listener
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
listener, own = Listener(frozenset({signal.SIGTERM})), os.getpid()
if not os.fork():
    while "timedwait" not in open(f"/proc/{own}/wchan").read() and time.process_time() < 0.3:
        pass
    os.kill(own, signal.SIGSTOP), time.sleep(0.7), os.kill(own, signal.SIGCONT), os._exit(0)
assert listener.wait(0.5) is None
os.wait()
os.kill(own, signal.SIGTERM)
assert listener.wait(5) == (signal.SIGTERM, 0, own)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("vendor", "joules"),
    [("AuthenticAMD", (300, 30)), ("HygonGenuine", (300, 30)), ("GenuineIntel", (600, 60))],
)
def test_an_amd_socket_counts_once_however_many_dies_show_it(tmp_path, vendor, joules):
    domains, counters = {}, {}
    for number, (socket, die) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        zone = f"intel-rapl:{number}"
        domains |= {zone: f"package-{socket}-die-{die}", f"{zone}:0": "dram"}
        counters |= {zone: (socket + 1) * 100_000_000, f"{zone}:0": (socket + 1) * 10_000_000}
    set_counters = fake_rapl(tmp_path, domains)
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nvendor_id\t: {vendor}\n")
    (tmp_path / "stat").write_text("cpu 1 0 0 1 0 0 0 0\n")
    rapl = Rapl(str(tmp_path), str(tmp_path))
    set_counters(counters)
    assert rapl.read()[:2] == joules
