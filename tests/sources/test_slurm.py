import pytest

from kempnerpulse.core.job import job_from_environment
from kempnerpulse.core.slurm_syntax import count_gpus, expand_hostlist, parse_duration, parse_tres
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.nvidia.numbering import resolve_allocation, resolve_visible
from kempnerpulse.sources.slurm.gres import read_gres_conf
from kempnerpulse.sources.slurm.queue_entry import QUEUE_FIELDS, QueueEntry
from tests.support import hook_environment
from tests.support.runs import a_job


def test_hostlists():
    assert expand_hostlist("n[08-10,3],gpu1") == ["n08", "n09", "n10", "n3", "gpu1"]
    assert expand_hostlist("r[1-2]c[1,2]x") == ["r1c1x", "r1c2x", "r2c1x", "r2c2x"]


def test_durations():
    texts = "05:30.250", "01:02:03", "2-01:00:00", "1-00:00:01", "INVALID", "UNLIMITED"
    assert [parse_duration(text) for text in texts] == [330.25, 3723, 176400, 86401, None, None]


def test_gpus_are_counted_once():
    texts = (
        "gres/gpu:a100=2",
        "gres/gpu:a100=2,gres/gpu=2",
        "gres/gpu=1,gres/gpumem=40G,gres/gpuutil=90",
    )
    assert [count_gpus(parse_tres(text)) for text in texts] == [2, 2, 1]


def test_real_hook_environments():
    old = job_from_environment(hook_environment("22.05-epilog"), 10, 15)
    facts = {"id": "2", "nodes": ["n1", "n2"], "cpus": 2, "exit_code": 3, "account": "physics"}
    assert old.items() >= facts.items()
    new = job_from_environment(
        hook_environment("26.05-prolog") | {"SLURM_JOB_ACCOUNT": "(null)"}, 0, 0
    )
    assert (new["nodes"], new["account"], new["exit_code"], new["uid"]) == (
        ["n1"],
        None,
        None,
        5001,
    )


# NVML's order and the minor numbers disagree.
WHOLE = [
    Device(index, f"GPU-{name}", "H100", minor)
    for index, (name, minor) in enumerate(zip("abcd", (1, 0, 3, 2), strict=True))
]
SLICES = [Device(1, f"MIG-{gi}", "H100", 0, "", WHOLE[1], gi, 0) for gi in (5, 6)]
SLICED = [*WHOLE[:2], *SLICES, *WHOLE[2:]]


@pytest.mark.parametrize(
    ("gres", "indexes", "visible", "devices", "expected"),
    [
        ("Name=gpu File=/x/nvidia[0-3]", "0", "0", WHOLE, "GPU-b"),
        ("Name=gpu File=/x/nvidia[2-3]", "0", "0", WHOLE, "GPU-d"),
        (
            "Name=gpu File=/x/nvidia3\nName=gpu \\\n File=/x/nvidia1 # last",
            "1",
            None,
            WHOLE,
            "GPU-a",
        ),
        (
            "NodeName=m Name=gpu File=/x/nvidia0\nNodeName=n[1-2] Name=gpu File=/x/nvidia3",
            "0",
            "0",
            WHOLE,
            "GPU-c",
        ),
        ("AutoDetect=nvml", "0,3", "0,3", WHOLE, "GPU-a GPU-d"),
        ("AutoDetect=nvml\nName=gpu File=/x/nvidia[2-3]", "0", "0", WHOLE, "GPU-c"),
        (
            "AutoDetect=nvml\nNodeName=n1 AutoDetect=off Name=gpu File=/x/nvidia[0-3]",
            "0",
            "0",
            WHOLE,
            "GPU-b",
        ),
        ("AutoDetect=nvidia", "0,3", "0,3", WHOLE, "GPU-b GPU-c"),
        ("AutoDetect=nvml", "1,2", "GPU-d,GPU-a", WHOLE, "GPU-d GPU-a"),
        ("AutoDetect=nvml", None, "0,2", WHOLE, "GPU-b GPU-d"),
        ("AutoDetect=nvml", "2,3", "MIG-6,3", SLICED, "MIG-6 GPU-c"),
        ("AutoDetect=nvml", "1", "MIG-GPU-b/5/0", SLICED, "MIG-5"),
        ("AutoDetect=nvml", "0,2", "0,2", [WHOLE[0], *WHOLE[2:]], "GPU-a"),
        ("Name=gpu File=/x/nvidia[0-3]", "0,2", "0,2", [WHOLE[0], *WHOLE[2:]], "GPU-d"),
        ("", "0", "0", WHOLE, "GPU-b"),
        ("", "9", "9", WHOLE, ""),
        ("", None, None, WHOLE, ""),
    ],
)
def test_slurm_numbers_resolve_to_uuids(tmp_path, gres, indexes, visible, devices, expected):
    (tmp_path / "gres.conf").write_text("Include more.conf\n")
    (tmp_path / "more.conf").write_text(gres)
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "SLURMD_NODENAME": "n1"}
    env |= {k: v for k, v in (("SLURM_JOB_GPUS", indexes), ("CUDA_VISIBLE_DEVICES", visible)) if v}
    found = resolve_allocation(env, devices, read_gres_conf(env))
    assert [device.uuid for device in found] == expected.split()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "GPU-a MIG-5 MIG-6 GPU-c GPU-d"),
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_JOB_GPUS": "3", "SLURM_JOB_ID": "1"}, "GPU-a"),
        ({"CUDA_VISIBLE_DEVICES": "MIG-6"}, "MIG-6"),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, ""),
        ({"SLURM_JOB_ID": "1"}, ""),
    ],
)
def test_a_command_sees_what_cuda_would(env, expected):
    assert [device.uuid for device in resolve_visible(env, SLICED)] == expected.split()


@pytest.mark.parametrize(
    "item", ["n[01-02-03]", "n[-]", "n[1-]", "n[5-3]", "n[,]", "n[1-999999999]"]
)
def test_a_range_that_cannot_be_expanded_stays_as_it_is(item):
    assert expand_hostlist(f"a[1-2],{item}") == ["a1", "a2", item]


@pytest.mark.parametrize(
    ("node", "state", "expected"),
    [("n1", "COMPLETED", "COMPLETED"), ("n2", "COMPLETED", "RESIZING"), ("n2", "COMPLETING", None)],
)
def test_a_node_that_was_given_back_is_known_as_that_after_the_job(node, state, expected):
    fields = dict.fromkeys(QUEUE_FIELDS, "N/A") | {"State": state, "NodeList": "n1"}
    fields |= {"tres-alloc": "cpu=1,node=1", "StartTime": "1", "EndTime": "99", "TimeUsed": "1:38"}
    job = QueueEntry(fields).complete_ended(a_job(start=1, seconds=7, nodes=[node]))
    assert (job["state"], job["elapsed_seconds"]) == (expected, 7 if expected == "RESIZING" else 98)
