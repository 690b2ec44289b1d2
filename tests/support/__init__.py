"""Helpers that tests share."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from kempnerpulse.cli import main

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
KPULSE = [sys.executable, "-m", "kempnerpulse"]


def unavailable(reason):
    """Skip, except in CI, where a skipped test would pass for a passed one."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def kpulse(*args, status=0, **options):
    done = subprocess.run([*KPULSE, *map(str, args)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stderr
    return done


def kpulse_json(*args):
    return json.loads(kpulse(*args, "--format", "json").stdout)


def eventually(check, seconds=60, explain=str):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {check}\n{explain()}"
        time.sleep(0.05)
    return result


def burn(seconds):
    """Python code that uses this much CPU time."""
    return f"import time\nwhile time.process_time() < {seconds}: pass\n"


def hook_environment(name):
    """What a real Slurm gave a hook."""
    return dict(line.split("=", 1) for line in (DATA / f"{name}.env").read_text().splitlines())


def public(path):
    """A file of the public test data, which lies beside the checkout and is not part of it."""
    found = Path(os.environ.get("PUBLIC_DATA", ROOT.parent / "shared" / "data"), path)
    if not found.exists():
        pytest.skip("the public test data is absent")
    return found


def build_wheel(directory, source=ROOT):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    return next(directory.glob("*.whl"))


def kpulse_in_process(*arguments, status=0):
    """Quicker than `kpulse`, since this process has the libraries loaded already."""
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


def assert_holds(found, expected, where=""):
    """JSON that has all of `expected`. It may have more keys, as a later release may add some."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        for at, (one, value) in enumerate(zip(found, expected, strict=True)):
            assert_holds(one, value, f"{where}[{at}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-5), where
    else:
        assert found == expected, where


_HIDE = 'mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /sys/fs/cgroup; exec "$0" "$@"'
# Put before a command, so that as root it sees nothing of the host's /run, cgroups and network.
PRIVATE = [shutil.which("unshare"), "--mount", "--net", "sh", "-ec", _HIDE] * (os.geteuid() == 0)
