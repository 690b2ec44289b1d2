"""Where kpulse's processes go, from the cgroups that Slurm starts them in."""

import pytest

from kempnerpulse.sampler.own_cgroups import SEALER, places

SERVICE, JOB = "/system.slice/slurmd.service", "/slurm_n1/uid_5/job_7/step_extern"


@pytest.mark.parametrize(
    ("path", "parent"),
    [
        (SERVICE, "/system.slice"),
        ("/hpc.slice/a.slice/slurmd@n1.service/slurmd", "/hpc.slice/a.slice"),
        ("/system.slice/n1_slurmstepd.scope/s83NMAP6J3FJ00/step_extern/slurm", "/system.slice"),
        ("/system.slice/kpulse-samplers", "/system.slice"),
        ("/", ""),
        ("/system.slice/kpulse-sealer", None),
        ("/user.slice/user-0.slice/session-1.scope", None),
    ],
)
def test_v2(tmp_path, path, parent):
    (tmp_path / "cgroup.controllers").touch()
    expected = [] if parent is None else [f"{tmp_path}{parent}/kpulse-sealer"]
    assert list(places(SEALER, f"0::{path}\n", str(tmp_path))) == expected


@pytest.mark.parametrize(
    ("paths", "moved"),
    [
        ({"name=systemd": SERVICE}, {"memory", "cpu,cpuacct", "systemd"}),
        (
            {"freezer": JOB, "cpuset": "/slurm/system"},
            {"memory", "cpu,cpuacct", "freezer", "cpuset"},
        ),
        ({}, {"memory", "cpu,cpuacct"}),
        ({"memory": "/a/test"}, set()),
    ],
)
def test_v1(tmp_path, paths, moved):
    paths = (
        dict.fromkeys(("memory", "cpu,cpuacct", "freezer", "cpuset", "name=systemd"), "/") | paths
    )
    for name in paths:
        (tmp_path / name.removeprefix("name=")).mkdir()
    membership = "".join(f"1:{name}:{path}\n" for name, path in paths.items()) + "0::/\n"
    assert set(places(SEALER, membership, str(tmp_path))) == {
        f"{tmp_path}/{name}/kpulse-sealer" for name in moved
    }
