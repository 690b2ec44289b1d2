"""Doctor's checks of what the test cluster cannot be made to have."""

import json
import os
import subprocess
import sys

import pytest

from kempnerpulse.admin.doctor import gpus as gpu_checks
from kempnerpulse.admin.doctor import node, slurm
from kempnerpulse.admin.doctor.check import Site
from kempnerpulse.admin.doctor.isolation import run_in_children
from kempnerpulse.admin.install import hooks
from kempnerpulse.admin.install.changes import Binding
from kempnerpulse.admin.install.slurmconf import SlurmConf
from kempnerpulse.core.config import GpuSettings, Settings
from kempnerpulse.sources.slurm.node_state import NodeState
from tests.support import KPULSE, kpulse, unavailable
from tests.support.standin import DCGMI, EXPORTER

GOOD = {
    "prologflags": "Alloc,Contain",
    "proctracktype": "proctrack/cgroup",
    "taskplugin": "task/cgroup",
    "accountingstoragetype": "accounting_storage/slurmdbd",
}


def site_with(**values):
    conf = SlurmConf(None, {key: [value] for key, value in (GOOD | values).items()})
    return Site(None, Settings(), conf, [], None)


def problems(checks):
    return {check.id: check.message for check in checks if check.remedy}


def failures(output):
    return {c["id"]: c["message"] for c in json.loads(output) if c["status"] == "failed"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, []),
        ({"prologflags": "Alloc"}, ["slurm.contain"]),
        ({"prologflags": "Alloc,Contain,RunInJob"}, ["slurm.run-in-job"]),
        ({"proctracktype": "proctrack/linuxproc", "taskplugin": ""}, ["slurm.cgroups"]),
        ({"constraincores": "no"}, ["slurm.pinning"]),
        ({"accountingstoragetype": "accounting_storage/none"}, ["slurm.accounting"]),
        ({"privatedata": "jobs,usage"}, ["slurm.privacy"]),
    ],
)
def test_slurms_settings(values, expected):
    assert list(problems(slurm.slurm_settings(site_with(**values), Settings()))) == expected


def test_hooks_that_would_not_profile(tmp_path):
    def said(make, **values):
        for change in make:
            change.make()
        site = site_with(**{hook: str(tmp_path / hook) for hook in hooks.HOOKS} | values)
        checks = slurm.installed_hooks(site._replace(node="n1"), Settings())
        return " ".join(check.message for check in checks if check.id == "hooks.prolog")

    binding = Binding(None, None, "/it's elsewhere", "/nowhere")
    assert "the next job drains this node" in said([])
    drifted = said(hooks.install(tmp_path, binding))
    assert "uses the spool /it's elsewhere" in drifted
    assert "finds no squeue" in drifted
    assert "edited" not in drifted
    assert "does not run kpulse's" in said([], prolog="/bin/true")
    (tmp_path / "prolog2").symlink_to("prolog")
    assert "runs both" in said([], prolog=f"{tmp_path}/prolog*")
    assert "/gone, which is missing" in said(
        hooks.install(tmp_path, binding._replace(python="/gone"))
    )
    assert "does nothing" in said(hooks.disable(tmp_path))


def test_cgroup_versions_and_rapl(tmp_path):
    site, settings = site_with(), Settings(spool=str(tmp_path))
    for name in ("cpuacct", "cpuset", "memory"):
        (tmp_path / name).mkdir()
    assert "no CPU counter" in problems(node.cgroups(site, settings, tmp_path))["cgroups"]
    (tmp_path / "cgroup.controllers").write_text("cpuset cpu io\n")
    assert "lacks memory" in problems(node.cgroups(site, settings, tmp_path))["cgroups"]

    assert next(node.rapl(site, settings, str(tmp_path))).status != "ok"
    with_ipmi = settings._replace(energy=settings.energy._replace(ipmi="/usr/bin/ipmitool"))
    assert "meter stands in" in next(node.rapl(site, with_ipmi, str(tmp_path))).message
    (package := tmp_path / "class/powercap/intel-rapl:0").mkdir(parents=True)
    (package / "name").write_text("package-0\n")
    (package / "energy_uj").write_text("5\n")
    assert "memory's is modelled" in next(node.rapl(site, settings, str(tmp_path))).message


def test_dcgm_and_its_exporter(gpus, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{DCGMI.parent}:{os.environ['PATH']}")
    (open_to_all := tmp_path / "dcgmi").touch()
    open_to_all.chmod(0o777)
    gpus({}, {})
    site = site_with()._replace(node=NodeState("n1", "IDLE", [], 1, 0, 1, 0, 2, 0, None))
    with subprocess.Popen([sys.executable, EXPORTER, "GPU-0"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            settings = Settings(gpu=GpuSettings(True, DCGMI.name, url, 30))
            engine, exporter = gpu_checks.dcgm(site, settings)
            server.kill()
            server.wait()
            assert list(problems(gpu_checks.dcgm(site, settings))) == ["dcgm.exporter"]
        finally:
            server.kill()
    (refused,) = gpu_checks.dcgm(site, Settings(gpu=GpuSettings(True, str(open_to_all))))
    assert "another user can change" in refused.message
    assert engine.message.endswith("has 2 GPUs.")
    assert exporter.message.endswith("has 1 device.")


def test_a_task_that_breaks_keeps_what_it_found():
    def dies():
        yield "found"
        os._exit(1)

    outcomes = run_in_children({"dies": dies, "raises": lambda: [1 / 0], "fine": lambda: [1]}, 60)
    assert (outcomes["dies"].items, bool(outcomes["dies"].error)) == (["found"], True)
    assert "ZeroDivisionError" in outcomes["raises"].error
    assert (outcomes["fine"].items, outcomes["fine"].error) == ([1], None)


def test_a_hung_store_is_a_finding(store):
    store.mkdir()
    os.mkfifo(store / "switch")  # Opening it never returns.
    found = failures(
        kpulse("doctor", "--timeout", 2, "--format", "json", status=1, timeout=60).stdout
    )
    assert found["store"] == "No answer in 2 s."
    assert "does not exist" in found["slurm"]


def test_a_store_without_acls_cannot_be_private(config, store):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        unavailable("needs root and private namespaces")
    config.write_text("private = true\n")
    store.mkdir()
    script = 'mount -t ramfs -o mode=755 ramfs "$0"; mkdir -m 755 "$0/jobs"; exec "$@"'
    private = ["unshare", "--mount", "--propagation=private", "sh", "-ec", script, store]
    done = subprocess.run([*private, *KPULSE, "doctor", "--format", "json"], capture_output=True)
    assert {"store.acl", "store.privacy"} <= set(failures(done.stdout))


def test_text_stays_text_and_ids_are_checked(config):
    config.write_text('"\\u001b[2J" = 1\n')
    shown = kpulse("doctor", "1", status=1).stdout
    assert "unknown key" in shown
    assert "\x1b" not in shown
    assert "not a job id" in kpulse("doctor", "../1", status=1).stderr
