"""What a user gets from pip, away from the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT


def uncommitted():
    """The files of the checkout that a git URL gives differently, or not at all."""
    status = ["git", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]
    entries = subprocess.check_output(status, cwd=ROOT, text=True).split("\0")
    return {(ROOT / entry[3:]).resolve() for entry in entries if entry}


def assert_same_files(packages, wheel, except_for):
    """The cluster's tests run `wheel`, so they hold for any installation with the same files."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.startswith("kempnerpulse/")]
        packed = {name: archive.read(name) for name in names}
    files = [path for path in packages.glob("kempnerpulse/**/*") if path.is_file()]
    installed = {str(path.relative_to(packages)): path.read_bytes() for path in files}
    differing = {name for name in packed | installed if packed.get(name) != installed.get(name)}
    assert {(ROOT / name).resolve() for name in differing} <= except_for


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_demo_and_setup(source, wheel, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    package = wheel if source == "wheel" else f"git+file://{ROOT}"

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(ROOT / "slurm/make-venv", sys.executable, "venv")
    run("venv/bin/pip", "install", "--no-compile", package)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert_same_files(packages, wheel, uncommitted() if source == "git" else set())
    demo = run("venv/bin/kpulse", "demo")
    for expected in ("SIMULATED", "Job 1001", "physics", "biology", "chemistry"):
        assert expected in demo
    assert "Prolog=" in run("venv/bin/kpulse", "setup", "--prefix", "hooks")
    for hook in ("prolog", "epilog"):
        assert f"python={tmp_path}/venv/bin/python" in (tmp_path / "hooks" / hook).read_text()
        assert os.access(tmp_path / "hooks" / hook, os.X_OK)
