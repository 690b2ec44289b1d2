import subprocess
import sys

import pytest

from tests.support.release import released_source


@pytest.fixture(scope="package")
def release(tmp_path_factory):
    """Call with a command's arguments to run the first release. It returns the output."""
    source = released_source(tmp_path_factory.mktemp("release"))

    def run(*arguments, dump=None):
        command = [sys.executable, "-m", "kempnerpulse", *arguments]
        done = subprocess.run(command, cwd=source, input=dump, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
