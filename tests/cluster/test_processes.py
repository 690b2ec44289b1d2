"""The processes, I/O and cores of a real job."""

import pytest

from tests.support import burn
from tests.support.cluster.jobs import python

MIB = 2**20


@pytest.mark.vm
def test_ranks_their_writes_and_their_cores_are_in_the_report(lab):
    write = "dd if=/dev/zero of=/dev/null bs=1M count=32 status=none"
    script = f"{write}; srun --ntasks=2 {python(burn(2))}; sleep 1.2"
    report = lab.report(lab.submit(script, "--nodes=2 --ntasks=2"))
    ranks = [one for one in report["processes"] if one["rank"] is not None]
    assert {(one["node"], one["rank"]) for one in ranks} == set(
        zip(report["job"]["nodes"], (0, 1), strict=True)
    )
    assert 1 < sum(one["cpu_seconds"] for one in ranks) <= report["cpu"]["seconds"]
    assert "slurmstepd" not in [one["executable"] for one in report["processes"]]
    assert 32 * MIB <= report["io"]["write_bytes"] < 34 * MIB
    assert report["cpu"]["wait_basis"] == "scheduler"
    for node in report["nodes"]:
        assert node["cores"]["cpus"] == node["cpuset"]
        assert max(node["cores"]["busy_fractions"]) > 0
