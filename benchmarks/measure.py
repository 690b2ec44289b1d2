"""Reading what another process costs, and saying whether a target holds."""

from pathlib import Path


def cpu_seconds(pid):
    """Of all threads, to the nanosecond."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def peak_mebibytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def verdict(value, most, unit=""):
    return f"target at most {most:g}{unit}: {'met' if value <= most else 'MISSED'}"
