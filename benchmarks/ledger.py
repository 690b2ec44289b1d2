"""Roll-ups and syncs over a simulated ledger of 10 million jobs, and one of 100,000."""

import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kempnerpulse.summary.model import QUANTITIES

from .measure import run_measured, verdict

MONTH_JOBS, MONTH_SECONDS = 100_000, 30 * 86400
KPULSE = sys.executable, "-m", "kempnerpulse"
# The columns of a statement, with nothing priced, split or brought up to date.
BARE = """
import duckdb, sys
duckdb.sql(f'''SELECT account, count(*), sum(core_seconds), sum(gpu_seconds), sum(cpu_seconds),
    sum(memory_efficiency * memory_bytes * elapsed_seconds), sum(gpu_efficiency * gpu_seconds),
    sum(gpu_joules), sum(cpu_joules), sum(memory_joules)
    FROM '{sys.argv[1]}/ledger/v1/runs/*.parquet' GROUP BY account''').fetchall()
"""


def a_month(scratch, users=500):
    """A store of one simulated month, through the real ledger. Every job has a profile."""
    from kempnerpulse.archive.jobfile.header import read_summary
    from kempnerpulse.archive.store.paths import Store
    from kempnerpulse.ledger.database import Ledger, stage
    from kempnerpulse.ledger.profile import profile_of
    from kempnerpulse.summary.job import hours_of
    from tests.support.runs import MARCH, a_job, a_run, steady_gpu, steady_host, store_run

    noise, runs, profiles = random.Random(1), [], []
    sample = read_summary(
        store_run(scratch / "sample", a_job(), host=steady_host(), gpus=[steady_gpu()])
    )
    for number in range(1, MONTH_JOBS + 1):
        user, gpus, start = noise.randrange(users), noise.randrange(3), MARCH + 25 * number
        seconds, wait = (int(min(noise.lognormvariate(mu, 2), 2 * 86400)) for mu in (6.5, 5))
        facts = {"user": f"u{user}", "account": f"lab{user // 5}", "partition": f"p{gpus}"}
        facts |= {
            "name": f"job{noise.randrange(20_000)}",
            "state": noise.choice(["COMPLETED"] * 7 + ["FAILED", "CANCELLED", "TIMEOUT"]),
            "submit_unix_seconds": start - wait,
            "time_limit_seconds": 2 * 86400,
            "node_list": f"n{noise.randrange(300)}",
            "node_count": 1,
            "cpus": 2 ** noise.randrange(6),
            "gpus": gpus,
            "gpu_model": "a100" if gpus else None,
        }
        runs.append(a_run(str(number), start, seconds, **facts))
        measured = {
            name: noise.random()
            for name in ("cpu_efficiency", "memory_efficiency", "gpu_efficiency")
        }
        hours = [
            {"begins": a, "stops": b}
            | {name: noise.random() * 300 * (b - a) for name in ("gpu_joules", "cpu_joules")}
            for a, b in hours_of(runs[-1]._asdict())
        ]
        measured |= {
            name: sum(hour[name] for hour in hours) for name in ("gpu_joules", "cpu_joules")
        }
        measured |= {"hours": hours, "cpu_seconds": noise.random() * seconds}
        measured |= {"memory_peak_bytes": noise.randrange(2**33), "unmetered_cpu_seconds": None}
        health = {"uuid": f"GPU-{gpus}", "node": facts["node_list"], "model": "A100"}
        measured["gpu_health"] = [health | {"status": noise.choice(["OK"] * 99 + ["HOT"])}] * gpus
        profiles.append(profile_of(f"lab/0/{number}.h5", sample) | runs[-1]._asdict() | measured)
    with Ledger(Store(scratch / "small")) as ledger, open(scratch / "staged", "w") as staged:
        stage(runs, staged)
        ledger.add_accounting(staged.name)
        ledger.add_profiles(profiles)
        ledger.save()
        ledger.compact(force=True)
    return scratch / "small"


def repeat(month, store, months, apart_seconds=MONTH_SECONDS):
    """A store with that month and earlier copies of it, with other ids.

    Writing takes most of the time, so the copies' facts are blank where no query reads them.
    """
    from kempnerpulse.archive.store.paths import Store
    from kempnerpulse.ledger.database import Ledger
    from kempnerpulse.ledger.schema import PROFILE

    def write(copy):
        ids, ago = MONTH_JOBS * copy, apart_seconds * copy
        times = "begins", "stops", *(f"{t}_unix_seconds" for t in ("submit", "start", "end"))
        hour = f"'begins': h.begins - {ago}, 'stops': h.stops - {ago}, "
        hour += ", ".join(f"'{name}': h.{name}" for name in QUANTITIES)
        profile = {name: f"NULL::{kind}" for name, kind in PROFILE.items()}
        profile |= {n: f"profile.{n}" for n in ("complete", "workload_classes", "gpu_health")}
        profile["hours"] = f"[{{{hour}}} FOR h IN profile.hours]"
        shifted = [
            f"number + {ids} AS number, raw_number + {ids} AS raw_number, 'm{copy}' AS month",
            *(f"{name} - {ago} AS {name}" for name in times),
            "{" + ", ".join(f"'{name}': {sql}" for name, sql in profile.items()) + "} AS profile",
            "if(false, accounting, NULL) AS accounting",
        ]
        ledger.db.cursor().execute(f"""COPY (SELECT * REPLACE ({", ".join(shifted)}) FROM original)
            TO '{ledger.files.runs}/m{copy}.parquet' (COMPRESSION zstd)""")
        span = {"least_number": ids + 1, "most_number": ids + MONTH_JOBS}
        return f"m{copy}", {"name": f"m{copy}.parquet", **span}

    shutil.copytree(month, store)
    with Ledger(Store(store)) as ledger, ThreadPoolExecutor(2) as pool:
        (source,), manifest = ledger.files.runs.iterdir(), ledger.files.manifest()
        ledger.db.execute(f"SET memory_limit = '2GiB'; CREATE TABLE original AS FROM '{source}'")
        manifest["months"].update(pool.map(write, range(1, months)))
        ledger.files.publish(manifest | {"number": 2})


def in_a_child(function, *args):
    """A process starts with its parent's peak memory, so the parent must stay small."""
    child = multiprocessing.get_context("spawn").Process(target=function, args=args)
    child.start()
    child.join()
    assert child.exitcode == 0


def build(scratch):
    from tests.support.runs import MARCH, a_job, steady_gpu, steady_host, store_run

    repeat(a_month(scratch), scratch / "large", 100)
    for name, buckets in (("small", 100), ("large", 10_000)):
        for bucket in range(buckets):  # As sync leaves them once it has seen their files.
            (path := scratch / name / f"jobs/lab/{bucket}").mkdir(parents=True)
            os.utime(path, (MARCH, MARCH))
    for number in range(100):
        store_run(
            scratch / "new",
            a_job(str(20_000_000 + number)),
            host=steady_host(),
            gpus=[steady_gpu()],
        )


def best(*command, runs=3):
    return min(run_measured(*command) for _ in range(runs))


def main():
    os.environ["SLURM_CONF"] = "/nonexistent"  # Never the host's cluster.
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        in_a_child(build, scratch)
        syncs = {}
        for name in ("small", "large"):
            run_measured(*KPULSE, "sync", "--store", scratch / name)
            timings = []
            for attempt in range(3):
                shutil.copytree(
                    scratch / "new/jobs/lab/20000", scratch / name / f"jobs/lab/2000{attempt}"
                )
                timings.append(run_measured(*KPULSE, "sync", "--store", scratch / name)[0])
            syncs[name] = min(timings)
        ours = best(*KPULSE, "accounts", "--store", scratch / "large")
        bare = best(sys.executable, "-c", BARE, scratch / "large")
        counted = subprocess.run(
            [*KPULSE, "accounts", "--format=json", "--store", scratch / "large"],
            capture_output=True,
        )
        assert sum(row["runs"] for row in json.loads(counted.stdout)) == 100 * MONTH_JOBS + 300
    slower, growth = ours[0] / bare[0], syncs["large"] / syncs["small"]
    print(f"accounts       {ours[0]:.2f} s  {ours[1]:.0f} MiB; {verdict(ours[1], 1024, ' MiB')}")
    print(f"bare group-by  {bare[0]:.2f} s  {bare[1]:.0f} MiB")
    print(f"Time           {slower:.1f} ×; {verdict(slower, 3, ' ×')}")
    print(f"sync of 100    {syncs['large']:.2f} s against {syncs['small']:.2f} s")
    print(f"Time           {growth:.2f} ×; {verdict(growth, 2, ' ×')}")
