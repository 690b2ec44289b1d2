"""Slurm's numbers for a node's GPUs, from slurm.conf and gres.conf. The devices are simulated."""

import os

import pytest

from kempnerpulse.admin.doctor import gpus as gpu_checks
from kempnerpulse.admin.doctor.check import Site
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.errors import NumberingUnknown
from kempnerpulse.sources.gpu.nvidia import device_files
from kempnerpulse.sources.gpu.nvidia.vendor import VENDOR
from kempnerpulse.sources.slurm.node_state import NodeState
from tests.support.runs import report_of

# Each UUID ends in the minor number, and NVML's order is another.
MIXED = [
    Device(0, "GPU-1", "NVIDIA A100-SXM4-40GB", 1),
    Device(1, "GPU-0", "NVIDIA A100-SXM4-40GB", 0),
    Device(2, "GPU-3", "Tesla V100-SXM2-32GB", 3),
    Device(3, "GPU-2", "Tesla V100-SXM2-32GB", 2),
]
A100S = "Name=gpu Type=a100 File=/x/nvidia[0-1]\n"
V100S = "Name=gpu Type=V100 File=/x/nvidia[2-3]\n"
V100S_FIRST = "NodeName=n1 Gres=gpu:v100:2,gpu:a100:2\n"


@pytest.fixture
def order(tmp_path):
    """Call with the two files' text, for the ends of the UUIDs that Slurm's numbers mean."""

    def read(slurm, gres, devices=MIXED, **variables):
        if slurm is not None:
            (tmp_path / "slurm.conf").write_text(slurm)
        (tmp_path / "gres.conf").write_text(gres)
        env = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "SLURMD_NODENAME": "n1"} | variables
        found = (VENDOR.allocated(env | {"SLURM_JOB_GPUS": str(n)}, devices) for n in range(5))
        return " ".join("+".join(d.uuid[4:] for d in some) or "-" for some in found).rstrip(" -")

    return read


@pytest.mark.parametrize(
    ("slurm", "expected"),
    [
        (V100S_FIRST, "2 3 0 1"),
        ("NodeName=n1 Gres=gpu:a100:2,gpu:v100:2", "0 1 2 3"),
        ("NodeName=n1 Gres=gpu:4", "0 1 2 3"),
        ("NodeName=n1 Gres=shard:8,gpu:v100,gpu:a100:no_consume:2", "2 0 1"),
        ("NodeName=n1 Gres=gpu:v100:1,gpu:a100:2,gpu:v100:1", "2 3 0 1"),
        ("NodeName=n1 Gres=gpu:v100:2(S:0,1)", "2 3"),
        ('nodename=m[1,2],n[1-3] CPUs=2 \\\n gres="gpu:v100:2,gpu:a100:2" # Both', "2 3 0 1"),
        (f"NodeName=n[01-11] Gres=gpu:4\n{V100S_FIRST}", "2 3 0 1"),
        (
            "NodeName=DEFAULT Gres=gpu:v100:2,gpu:a100:2\nNodeName=DEFAULT CPUs=2\nNodeName=n1\n"
            "NodeName=DEFAULT Gres=gpu:4",
            "2 3 0 1",
        ),
    ],
)
def test_types_are_numbered_in_the_order_of_the_nodes_gres(order, slurm, expected):
    assert order(slurm, A100S + V100S) == expected


def test_lines_for_all_nodes_come_before_the_nodes_own(order):
    assert order(None, "NodeName=n1 Name=gpu File=/x/nvidia0\nName=gpu File=/x/nvidia3") == "3 0"


@pytest.mark.parametrize(
    ("slurm", "gres", "cause"),
    [
        (None, A100S + V100S, "several types, and .*slurm.conf cannot be read"),
        ("NodeName=n2 Gres=gpu:4", A100S + V100S, "has no Gres=gpu for n1"),
        (V100S_FIRST, A100S + "Include gone.conf", "gone.conf cannot be read"),
    ],
)
def test_an_order_that_cannot_be_known_is_not_guessed(order, slurm, gres, cause):
    with pytest.raises(NumberingUnknown, match=cause):
        order(slurm, gres)
    assert order(slurm, gres, CUDA_VISIBLE_DEVICES="GPU-3").startswith("3")


@pytest.mark.parametrize("variables", [{"SLURM_CLUSTER_NAME": "lab"}, {}])
def test_includes_may_name_the_cluster(order, tmp_path, variables):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/nodes.conf").write_text("Include more.conf")
    (tmp_path / "lab/more.conf").write_text(V100S_FIRST)
    (tmp_path / "lab-gres.conf").write_text(A100S + V100S)
    slurm = "ClusterName=Lab\nInclude conf.d/*.conf\nInclude %c/nodes.conf\n"
    assert order(slurm, "include %c-gres.conf", **variables) == "2 3 0 1"


@pytest.mark.parametrize(
    ("gres_of_node", "gres", "expected"),
    [
        ("gpu:v100:2,gpu:a100:2", "AutoDetect=nvml", "1 0 3 2"),
        ("gpu:v100:2", "AutoDetect=nvml", "3 2"),
        ("gpu:v100:2", "AutoDetect=nvidia", "2 3"),
        ("gpu:3", "AutoDetect=nvml", "1 0 2"),
        ("gpu:v100:1,gpu:a100:2", "AutoDetect=nvml\n" + A100S, "1 0 2"),
        (
            "gpu:big:2,gpu:v100:2",
            "AutoDetect=nvml\nName=gpu Type=big File=/x/nvidia[0-1]",
            "3 2 0 1",
        ),
    ],
)
def test_autodetect_numbers_only_what_slurm_manages(order, gres_of_node, gres, expected):
    assert order(f"NodeName=n1 Gres={gres_of_node}", gres) == expected


def instance(name, gpu_instance, compute_instance):
    return MIXED[0]._replace(
        uuid=f"MIG-{name}",
        board=MIXED[0],
        gpu_instance=gpu_instance,
        compute_instance=compute_instance,
    )


SLICED = [MIXED[0], instance("a", 1, 0), instance("b", 2, 0), instance("c", 2, 1), MIXED[1]]


def by_hand(*capabilities):
    files = ",".join(f"/x/nvidia-caps/nvidia-cap{minor}" for minor in capabilities)
    return f"Name=gpu MultipleFiles=/x/nvidia1,{files}\n"


def test_mig_listed_by_hand_is_found_by_the_drivers_table(order, tmp_path, monkeypatch):
    table = tmp_path / "mig-minors"
    table.write_text(
        "config 1\ngpu1/gi1/access 30\ngpu1/gi1/ci0/access 31\ngpu1/gi2/access 3\n"
        "gpu1/gi2/ci0/access 4\ngpu1/gi2/ci1/access 5\ngpu1/gi9/access 90\n"
    )
    monkeypatch.setattr(device_files, "MIG_MINORS", str(table))
    gres = by_hand(3, 5) + by_hand(90) + by_hand(30, 31) + by_hand(3) + "Name=gpu File=/x/nvidia0"
    assert order(None, gres, SLICED) == "c - a b+c 0"


def test_mig_listed_by_hand_is_found_without_the_table(order, monkeypatch):
    monkeypatch.setattr(device_files, "MIG_MINORS", "/x/absent")
    gres = by_hand(156, 158) + by_hand(12, 13) + by_hand(147, 148)
    assert order(None, gres, SLICED) == "c - a"


def test_files_that_are_no_gpus_are_passed_over(order):
    assert os.minor(os.stat("/dev/null").st_rdev) == 3
    gres = "Name=gpu MultipleFiles=/dev/null,/x/nvidia2\nName=gpu MultipleFiles=/x/nvidia[0-1]"
    assert order(None, gres) == "2 1+0"


def test_a_report_says_that_the_jobs_gpu_was_not_found(gpus, sample):
    gpus({"lost_after": -1}, {})
    report = report_of(sample(1.5))
    (gap,) = report["coverage"]["gaps"]
    assert report["gpus"] == []
    assert gap["cause"] == "only 0 of the GPUs 0 were found: one is lost, or gres.conf is wrong"


@pytest.mark.parametrize(("uid", "status"), [(0, "failed"), (5001, "skipped")])
def test_doctor_does_not_hold_a_private_file_against_the_site(monkeypatch, uid, status):
    def unreadable(env, devices):
        raise NumberingUnknown("secret.conf cannot be read (Permission denied)")

    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(VENDOR, "allocated", unreadable)
    node = NodeState("n1", "IDLE", [], 1, 0, 1, 0, 4, 0, None)
    check = gpu_checks._numbering(Site(None, None, None, [], node), node, VENDOR, MIXED)
    assert (check.status, "secret.conf" in check.message) == (status, True)


SXM = "NVIDIA A100-SXM4-40GB"


def numbered(tmp_path, gres_of_node, gres, devices):
    """The UUID that each of Slurm's first four numbers means under AutoDetect, or None."""
    (tmp_path / "slurm.conf").write_text(f"NodeName=n1 Gres={gres_of_node}\n")
    (tmp_path / "gres.conf").write_text(f"AutoDetect=nvml\n{gres}")
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "SLURMD_NODENAME": "n1"}
    found = (VENDOR.allocated(env | {"SLURM_JOB_GPUS": str(n)}, devices) for n in range(4))
    return [one[0].uuid if one else None for one in found]


@pytest.mark.parametrize(
    "slice_type", ["a100_3g.20gb", "nvidia_a100_3g.19gb", "40gb_3g.20gb", "3g.20gb"]
)
def test_a_slice_has_its_type_however_slurm_spells_the_board(tmp_path, slice_type):
    split = Device(0, "split", SXM, 0)
    slices = [
        Device(0, name, f"{SXM} MIG 3g.20gb", 0, board=split, gpu_instance=at, compute_instance=0)
        for at, name in enumerate("ab", 1)
    ]
    devices = [split, *slices, Device(1, "whole", SXM, 1), Device(2, "display", "NVIDIA T400", 2)]
    found = numbered(tmp_path, f"gpu:{slice_type}:2,gpu:a100:1", "", devices)
    assert found == ["a", "b", "whole", None]


@pytest.mark.parametrize("gres", ["", "Name=gpu Type=a100 File=/dev/nvidia[1-4]"])
def test_a_displays_card_never_stands_in_for_a_lost_gpu(tmp_path, gres):
    devices = [Device(0, "display", "NVIDIA T400", 0)]
    devices += [Device(at, str(at), SXM, at) for at in (1, 2, 3)]
    assert numbered(tmp_path, "gpu:a100:4", gres, devices) == ["1", "2", "3", None]


def test_gpus_of_a_sites_own_type_follow_their_links(tmp_path):
    minors = [2, 3, 0, 1]
    devices = [Device(at, str(minor), SXM, minor) for at, minor in enumerate(minors)]
    lines = (
        f"Name=gpu Type=big File=/dev/nvidia{minor} Links={'4,' * at}-1{',4' * (3 - at)}\n"
        for at, minor in enumerate(minors)
    )
    assert numbered(tmp_path, "gpu:big:4", "".join(lines), devices) == ["2", "3", "0", "1"]
