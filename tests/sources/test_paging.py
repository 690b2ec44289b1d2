"""Mapped files, refaults and major faults, from the kernel's files to the report."""

import os
import sys
from types import SimpleNamespace

import pytest

from kempnerpulse import open_job
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.paging import open_collector
from tests.support import kpulse

MIB = 2**20
V1 = (
    "cache 1\nmapped_file 1\ntotal_cache {cache}\ntotal_shmem {shmem}\ntotal_mapped_file {mapped}\n"
    "total_workingset_refault_file 3\ntotal_pgmajfault 5\ntotal_active_file 7\n"
)
V2 = (
    "file {cache}\nshmem {shmem}\nfile_mapped {mapped}\ninactive_file 1\nactive_file 7\n"
    "workingset_refault 3\npgmajfault 5\n"
)
MAPS_A_COLD_FILE = """
import mmap, os, sys, time
with open(sys.argv[1], "w+b") as file:
    file.write(bytes(64 << 20)), file.flush(), os.fsync(file.fileno())
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    pages[::4096]
    time.sleep(2.2)
"""


@pytest.mark.parametrize(("version", "stat"), [(1, V1), (2, V2)])
@pytest.mark.parametrize(
    ("cache", "shmem", "mapped", "expected"),
    [(900, 0, 400, 400), (300, 300, 300, 0), (800, 400, 400, 400)],
    ids=["a mapped file", "mapped shared memory", "a mapped file beside one in /dev/shm"],
)
def test_a_cgroups_figures(version, stat, cache, shmem, mapped, expected):
    text = stat.format(cache=cache, shmem=shmem, mapped=mapped).encode()
    job = SimpleNamespace(cgroup_version=version, counter=lambda _: text)
    assert open_collector(job, Roots()).read() == (expected, 7, 3 * os.sysconf("SC_PAGE_SIZE"), 5)


def test_a_commands_mapped_file_reaches_the_report(tmp_path):
    kpulse("run", "--job-id", "1", "--", sys.executable, "-c", MAPS_A_COLD_FILE, tmp_path / "data")
    with open_job(1) as job:
        metrics = job.report()["nodes"][0]["metrics"]
    assert 64 * MIB <= metrics["memory_mapped_bytes"]["peak"] < 96 * MIB
    assert "major_faults" in metrics
    assert "memory_refault_bytes" not in metrics
