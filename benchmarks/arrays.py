"""Reports in a store of 30,000 simulated jobs, of which 10,000 are one array."""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.support.many_jobs import a_wasteful_run, store_array, store_copy, sync_files
from tests.support.runs import GIB, MARCH

from .measure import run_measured, verdict

PLAIN, ADVISED, ARRAY = "1", "20999", "100000"


def fill(store, scratch):
    """A job that needs no advice, 20,000 that do under 20 names, and the array."""
    summary = a_wasteful_run(scratch)
    fitting = {"time_limit_seconds": 4000, "memory_bytes": 3 * GIB, "cpus": 2}
    store_copy(store, summary, id=PLAIN, raw_id=PLAIN, name="plain", **fitting)
    for number in range(1000, 21000):
        start = MARCH + 3600 * (number // 20)
        times = {"start_unix_seconds": start, "end_unix_seconds": start + 3600}
        name = f"script-{chr(97 + number % 20)}"
        store_copy(store, summary, id=str(number), raw_id=str(number), name=name, **times)
    store_array(store, summary, int(ARRAY), 10_000)
    sync_files(store)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        fill(store := Path(scratch, "store"), Path(scratch, "first"))

        def cost(job, rounds):
            command = sys.executable, "-m", "kempnerpulse", "report", job, "--store", store
            runs = [run_measured(*command) for _ in range(rounds)]
            return tuple(map(statistics.median, zip(*runs, strict=True)))

        plain_seconds, mib = cost(PLAIN, 9)
        print(f"A plain report      {plain_seconds:5.2f} s {mib:4.0f} MiB")
        for label, job, rounds, most, most_mib in (
            ("One with a block", ADVISED, 5, None, None),
            ("One task of 10,000", f"{ARRAY}_7", 9, 2, 100),
            ("The whole array", ARRAY, 3, 10, 300),
        ):
            seconds, mib = cost(job, rounds)
            ratio = seconds / plain_seconds
            targets = f"; {verdict(ratio, most)}; {verdict(mib, most_mib, ' MiB')}" if most else ""
            print(f"{label:19} {seconds:5.2f} s {mib:4.0f} MiB: {ratio:.1f} ×{targets}")
