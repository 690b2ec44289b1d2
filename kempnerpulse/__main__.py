"""`python -m kempnerpulse` is the `kpulse` command."""

from .cli import main

main()
