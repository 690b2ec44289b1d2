"""`python -m benchmarks [NAME...]`. Figures compare only within one run."""

import os
import platform
import sys
from importlib import import_module

NAMES = (
    "sampler",
    "processes",
    "driver",
    "hooks",
    "archive",
    "report",
    "arrays",
    "top",
    "page",
    "gpulog",
    "sacct",
    "ledger",
    "bills",
    "web",
    "analytics",
)

if __name__ == "__main__":
    print(f"{platform.machine()}, {os.cpu_count()} CPUs, Python {platform.python_version()}")
    for name in sys.argv[1:] or NAMES:
        if name not in NAMES:
            sys.exit(f"No benchmark {name!r}; there are {', '.join(NAMES)}.")
        module = import_module(f"benchmarks.{name}")
        print(f"\n== {name}: {module.__doc__.splitlines()[0]}", flush=True)
        module.main()
