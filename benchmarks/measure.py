"""Reading what another process costs, and saying whether a target holds."""

import os
import subprocess
import time
from pathlib import Path


def run_measured(*command):
    """Seconds and peak MiB of a command."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, said
    return time.perf_counter() - began, usage.ru_maxrss / 1024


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
