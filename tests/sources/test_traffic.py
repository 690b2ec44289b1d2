"""The node's networks and network file systems, on real counters where there are any."""

import math
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from kempnerpulse.sources.host import fabrics
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.traffic import Traffic

REAL = Path(os.environ.get("PUBLIC_DATA", "/nonexistent"), "host")
needs_real_counters = pytest.mark.skipif(not REAL.is_dir(), reason="needs PUBLIC_DATA")


def measured(root):
    traffic = Traffic(Roots(f"{root}/proc", f"{root}/sys"))
    assert all(metric.scope == "node" for metric in traffic.stream.metrics)
    pairs = zip(traffic.stream.metrics, traffic.read(), strict=True)
    return {m.name.removeprefix("node_"): value for m, value in pairs if not math.isnan(value)}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@needs_real_counters
def test_real_infiniband_counters(tmp_path):
    with tarfile.open(REAL / "infiniband.tar.gz") as archive:
        files = {m.name: archive.extractfile(m).read().decode() for m in archive if m.isfile()}
    write(top := tmp_path / "sys/class", files)
    assert fabrics.infiniband_port(f"{top}/infiniband/mlx4_0/ports/1") == [18_527_668, 14_933_760]
    assert not fabrics.infiniband_port(f"{top}/infiniband/i40iw0/ports/1")
    shutil.rmtree(top / "infiniband/mlx4_0")
    assert measured(tmp_path) == {}


@needs_real_counters
@pytest.mark.parametrize("place", ["proc/fs/lustre", "sys/kernel/debug/lustre"])
def test_real_lustre_counters(tmp_path, place):
    write(tmp_path, {f"{place}/llite/fs-1/stats": (REAL / "lustre_llite_stats.txt").read_text()})
    assert measured(tmp_path) == {
        "lustre_read_bytes": 4_194_304,
        "lustre_write_bytes": 93_813_797_294_080,
        "lustre_metadata_operations": 136 + 96 + 12 + 134 + 41 + 85 + 134,
    }


@needs_real_counters
def test_real_nfs_mounts_of_one_export_count_once(tmp_path):
    write(tmp_path, {"proc/self/mountstats": (REAL / "nfs_mountstats.txt").read_text()})
    assert measured(tmp_path) == {
        "nfs_read_bytes": 1_210_214_218,
        "nfs_write_bytes": 0,
        "nfs_metadata_operations": 2_927_395_007,
    }


def test_simulated_cards_are_summed_and_a_bond_is_not(tmp_path):
    for name, kind in {"eth0": 1, "eth1": 1, "bond0": 1, "ib0": 32}.items():
        files = {"type": kind, "statistics/rx_bytes": 10, "statistics/tx_bytes": 3}
        write(
            tmp_path / "sys/class/net" / name, files | ({} if name == "bond0" else {"device": ""})
        )
    packets = {"rx_ok_64": 2, "rx_ok_65_to_127": 1, "tx_ok_8192_to_max": 3, "tx_ok_opt": 9}
    files = {f"hni_{name}": f"{count}@17.5" for name, count in packets.items()}
    write(tmp_path / "sys/class/cxi/cxi0/device/telemetry", files)
    ports = {"1/counters/port_rcv_data": 5, "1/counters/port_xmit_data": 7}
    write(tmp_path / "sys/class/infiniband/mlx5_0/ports", ports)
    assert measured(tmp_path) == {
        "ethernet_received_bytes": 20,
        "ethernet_sent_bytes": 6,
        "slingshot_received_bytes": 2 * 64 + 65,
        "slingshot_sent_bytes": 3 * 8192,
        "infiniband_received_bytes": 20,
        "infiniband_sent_bytes": 28,
    }
