"""The wheelhouse, installed where there is no network."""

import subprocess
import sys

from tests.support import ROOT


def test_it_installs_and_runs_the_demo_and_refuses_a_changed_wheel(tmp_path):
    house = tmp_path / "wheelhouse"
    subprocess.run([ROOT / "slurm/make-wheelhouse", sys.executable, house], check=True)

    def offline(*command):
        env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
        unshare = ["unshare", "--net", *command]
        return subprocess.run(unshare, env=env, cwd=tmp_path, capture_output=True, text=True)

    done = offline(house / "install", "/usr/bin/python3", tmp_path / "opt")
    assert done.returncode == 0, done.stderr
    assert "SIMULATED" in offline(tmp_path / "opt/bin/kpulse", "demo").stdout
    with next(house.glob("click-*")).open("ab") as wheel:
        wheel.write(b"x")
    assert "HASHES" in offline(house / "install", "/usr/bin/python3", tmp_path / "other").stderr
