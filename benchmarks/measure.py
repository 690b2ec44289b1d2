"""Reading what another process costs, and saying whether a target holds."""

import subprocess
import sys
from pathlib import Path

# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import os, sys, time
began, quiet = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - began, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


def run_measured(*command):
    """Seconds and peak MiB of a command."""
    done = subprocess.run([sys.executable, "-S", "-c", _LAUNCHER, *command], capture_output=True)
    assert done.returncode == 0, done.stderr
    return tuple(map(float, done.stdout.split()))


def cpu_seconds(pid):
    """Of all threads, to the nanosecond."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def peak_mebibytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def proportional_mebibytes(pid):
    """PSS: each shared page counts in part."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(rollup.partition("Pss:")[2].split()[0]) / 1024


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def verdict(value, most, unit=""):
    return f"target at most {most:.4g}{unit}: {'met' if value <= most else 'MISSED'}"


def speed_verdict(our_seconds, their_seconds, least):
    speed = their_seconds / our_seconds
    return (
        f"{speed:.2f} × its speed; target at least {least}: {'met' if speed >= least else 'MISSED'}"
    )
