"""The `kpulse` command, which is also `python -m kempnerpulse`."""

import sys

from .core.own_limits import keep_libraries_small


def main() -> None:
    """Run the command. Ctrl-C while it is still loading gives no traceback either."""
    keep_libraries_small()
    try:
        from .cli import main as command
    except KeyboardInterrupt:
        sys.exit(1)
    command()


if __name__ == "__main__":
    main()
