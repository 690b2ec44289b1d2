"""The first release, to measure beside. It loads pytest, so no measured process imports this."""

import compileall
import sys

from tests.support.release import released_source


def compiled_release(directory):
    """The first release's source, compiled as an installation would be, for `sys.path`."""
    directory.mkdir()
    source = released_source(directory)
    compileall.compile_dir(source / "kempnerpulse", quiet=1)
    return str(source)


def released_kpulse(directory):
    """The first release's `kpulse` command, run by this Python."""
    source = compiled_release(directory)
    code = f"import sys; sys.path.insert(0, {source!r}); from kempnerpulse.cli import main; main()"
    return sys.executable, "-P", "-c", code
