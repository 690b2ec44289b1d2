from pathlib import Path

import pytest

from tests.support import unavailable
from tests.support.cluster.guest import IN_GUEST, GuestLab
from tests.support.cluster.lab import NODES, Lab, obstacle

collect_ignore = [] if IN_GUEST else ["test_systemd.py"]

# Every GPU differs, so that a figure shows which one it came from.
GPUS = {
    node: [
        {
            "uuid": f"GPU-{node}-{i}",
            "busy": 10 + 20 * i + n,
            "watts": 200 + 100 * i + n,
            "swing": 80,
        }
        for i in range(4)
    ]
    for n, node in enumerate(NODES)
}


def pytest_configure(config):
    config.addinivalue_line("markers", "vm: also run by `make test-vm`, on cgroup v2 and systemd")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker takes the cluster's tests, in order, while the other takes the rest."""
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(scope="package")
def cluster(request):
    if not IN_GUEST and (reason := obstacle()):
        unavailable(f"{reason}; `make test-vm` runs Slurm in a virtual machine instead")
    with GuestLab() if IN_GUEST else Lab() as lab:
        lab.start(request.getfixturevalue("wheel"), request.getfixturevalue("nvml_directory"))
        yield lab


@pytest.fixture
def lab(cluster):
    cluster.configure()
    for node, devices in GPUS.items():
        cluster.set_gpus(node, *devices)
    yield cluster
    cluster.sh("scancel --partition=gpu")
    cluster.configure()
    cluster.settle()
    assert cluster.sh("sinfo -h -t drain,down -o %N").strip() == ""
