"""What a user gets from pip, away from the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_demo_and_setup(source, request, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    package = request.getfixturevalue("wheel") if source == "wheel" else f"git+file://{ROOT}"

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(ROOT / "slurm/make-venv", sys.executable, "venv")
    run("venv/bin/pip", "install", "--no-compile", package)
    demo = run("venv/bin/kpulse", "demo")
    for expected in ("SIMULATED", "Job 1001", "physics", "biology", "chemistry"):
        assert expected in demo
    assert "Prolog=" in run("venv/bin/kpulse", "setup", "--prefix", "hooks")
    for hook in ("prolog", "epilog"):
        assert f"python={tmp_path}/venv/bin/python" in (tmp_path / "hooks" / hook).read_text()
        assert os.access(tmp_path / "hooks" / hook, os.X_OK)
