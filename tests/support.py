"""Helpers that tests share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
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


def build_wheel(directory):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    return next(directory.glob("*.whl"))
