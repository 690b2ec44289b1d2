"""The first release, to measure beside. It loads pytest, so no measured process imports this."""

import compileall

from tests.support.release import released_source


def compiled_release(directory):
    """The first release's source, compiled as an installation would be, for `sys.path`."""
    directory.mkdir()
    source = released_source(directory)
    compileall.compile_dir(source / "kempnerpulse", quiet=1)
    return str(source)
