"""The `kpulse` command, which is also `python -m kempnerpulse`."""

import os
import sys

from .core.own_limits import QuickExit, keep_libraries_small


def main() -> None:
    """Run the command. Ctrl-C while it is still loading gives no traceback either."""
    keep_libraries_small()
    try:
        from .cli import main as command
    except KeyboardInterrupt:
        sys.exit(1)
    try:
        command()
    except QuickExit as end:
        os._exit(end.code)


if __name__ == "__main__":
    main()
