"""The first release, from git's history, for tests of what it leaves to a later one."""

import shutil
import subprocess
from pathlib import Path

from tests.support import ROOT, unavailable

COMMIT = "0939dca5c14d805e729a0a993ec5e3a3151226de"


def released_source(directory: Path) -> Path:
    """Unpack the release's source into `directory`, and return it: it holds `kempnerpulse/`."""
    if not shutil.which("git"):
        unavailable("the first release comes from git's history, and git is not installed")
    archive = subprocess.run(
        ["git", "archive", COMMIT, "--", ".", ":!tests", ":!docs"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        unavailable(f"git's history lacks the first release, {COMMIT}: run git fetch --unshallow")
    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["tar", "--extract", "--no-same-owner"], input=archive.stdout, cwd=directory, check=True
    )
    return directory
