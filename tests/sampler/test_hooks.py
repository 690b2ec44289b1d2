"""The hooks outside Slurm. As root they run in namespaces of their own."""

import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, eventually, kpulse, kpulse_json, unavailable


def test_an_epilog_without_a_prolog_still_leaves_a_file(hook, store):
    hook("epilog")
    eventually(lambda: list(store.glob("jobs/*/*/*.h5")))
    (report,) = kpulse_json("report", "67000001")
    assert (report["job"]["user"], report["job"]["gpus"]) == ("ada", 2)
    assert (report["cpu"]["seconds"], report["energy"]["total_joules"]) == (None, None)


@pytest.mark.parametrize("name", ["prolog", "epilog"])
def test_hooks_exit_0_whatever_is_wrong(hook, tmp_path, name):
    assert "SLURM_JOB_ID" in hook(name, SLURM_JOB_ID="").stderr
    (tmp_path / "it's a spool").touch()
    assert "cannot write to" in hook(name).stderr
    (tmp_path / "it's a spool").unlink()
    script = tmp_path / "hooks" / name
    script.write_text(script.read_text().replace(sys.executable, "/deleted/python"))
    assert "/deleted/python is missing" in hook(name).stderr


def test_a_jobs_comment_never_reaches_the_spool(hook, tmp_path):
    script = tmp_path / "hooks/epilog"  # Without a sealer, the spool's file stays.
    script.write_text(script.read_text().replace(sys.executable, "/deleted/python"))
    hook("epilog", SLURM_JOB_COMMENT="token=SECRET")
    (ended,) = (tmp_path / "it's a spool").glob("*.end")
    assert b"SECRET" not in ended.read_bytes()


def test_setup_never_overwrites_a_sites_own_hook(hook, tmp_path):
    kpulse("setup", "--prefix", tmp_path / "hooks")
    (tmp_path / "hooks/epilog").write_text("#!/bin/sh\nnhc\n")
    assert "is not kpulse's" in kpulse("setup", "--prefix", tmp_path / "hooks", status=1).stderr


def test_setup_refuses_a_prefix_that_slurm_conf_cannot_hold(tmp_path):
    assert "without spaces" in kpulse("setup", "--prefix", tmp_path / "a#b", status=1).stderr


def test_setup_names_a_missing_service_account(config, tmp_path):
    config.write_text('user = "no-such-account"')
    assert "does not exist" in kpulse("setup", "--prefix", tmp_path, status=1).stderr


def test_shell_scripts_are_posix():
    if not shutil.which("shellcheck"):
        unavailable("needs shellcheck")
    scripts = "prolog/kpulse.sh", "epilog/kpulse.sh", "slurm/make-venv", "tests/install-packages"
    scripts += ("kempnerpulse/archive/watcher.sh",)
    done = subprocess.run(
        ["shellcheck", "--severity=warning", *scripts], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_the_sampler_and_the_report_stay_light():
    def loaded(module):
        code = (
            f"import sys; old = set(sys.modules); import {module}; print(*set(sys.modules) - old)"
        )
        names = subprocess.check_output([sys.executable, "-I", "-c", code], text=True).split()
        return {name.partition(".")[0] for name in names}

    sampler = loaded("kempnerpulse.sampler.main")
    assert sampler - sys.stdlib_module_names == {"kempnerpulse"}
    assert not sampler & {"dataclasses", "logging", "socket", "subprocess"}
    assert loaded("kempnerpulse.cli.report") - sys.stdlib_module_names == {"kempnerpulse", "click"}
