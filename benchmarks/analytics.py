"""Each kind of analysis over 1 and 10 million simulated jobs, and one against pandas."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .ledger import KPULSE, MONTH_JOBS, MONTH_SECONDS, a_month, best, in_a_child, repeat
from .measure import run_measured, verdict

SETTINGS = "[cost]\nper_core_hour = 0.02\nper_kwh = 0.2\n"
# One topic for each kind of query that the dashboard lacks. In one process, it has loads, priced
# timelines, KPIs, consumers, states, GPU use, workload mix, wasters and GPU health.
TOPICS = (
    *("core-occupancy --by partition", "users", "slowdown --by account"),
    *("interarrival --by account", "cores-memory --by account", "submit-hour --by account"),
    *("states-by-month --by account", "jobs-per-node", "records", "stats"),
)
# Both print each group's mean running and waiting cores in each hour, if asked to.
OURS = """
import json, sys
from kempnerpulse.analytics import ClusterLoadDataProvider, Workload
workload = Workload(sys.argv[1], timezone="UTC")
load, _ = ClusterLoadDataProvider(workload).get_core_load_by_group("Account")
if sys.argv[2:]:
    print(json.dumps({one.group: one.running + one.waiting for one in load.groups}))
"""
# The same algorithm, vectorised. DuckDB reads only the needed columns for it.
PANDAS = """
import duckdb, json, sys, numpy as np, pandas as pd
runs = f"'{sys.argv[1]}/ledger/v1/runs/*.parquet'"
duckdb.sql("SET enable_progress_bar = false")
duckdb.sql(f"CREATE TYPE accounts AS ENUM (SELECT DISTINCT account FROM {runs})")
jobs = duckdb.sql(f'''SELECT account::accounts AS account, cpus, submit_unix_seconds AS submit,
    begins, stops FROM {runs}''').df()
used = (jobs.cpus * (jobs.stops - jobs.begins)).groupby(jobs.account, observed=True).sum()
top = list(used.nlargest(10).index)
group = jobs.account.cat.set_categories([*top, "Others"]).fillna("Others")
first, last = jobs.submit.min(), jobs.stops.max()
hours = np.arange(first // 3600, np.ceil(last / 3600))
seconds = np.minimum(hours * 3600 + 3600, last) - np.maximum(hours * 3600, first)

def held_since(moment):
    hour = moment // 3600
    steps = pd.DataFrame({"cpus": jobs.cpus, "early": jobs.cpus * (moment - hour * 3600)})
    sums = steps.groupby([hour, group], observed=True).sum().unstack(fill_value=0)
    sums = sums.reindex(hours, fill_value=0)
    return sums.cpus.cumsum() * 3600 - sums.early

submitted, begun, stopped = map(held_since, (jobs.submit, jobs.begins, jobs.stops))
running, waiting = (x.div(seconds, axis=0) for x in (begun - stopped, submitted - begun))
if sys.argv[2:]:
    print(json.dumps({name: [*running[name], *waiting[name]] for name in running}))
"""


def build(scratch, sizes):
    from kempnerpulse.archive.store.paths import Store
    from kempnerpulse.ledger.database import Ledger
    from tests.support.runs import MARCH

    month = a_month(scratch)
    for months in sizes:
        repeat(month, scratch / str(months), months)
        with Ledger(Store(scratch / str(months))) as ledger:
            for ago in range(months):  # 100 nodes, every 15 minutes.
                nodes = f"""SELECT 'lab' AS cluster,
                    ({MARCH - ago * MONTH_SECONDS} + 900 * t)::DOUBLE AS unix_seconds,
                    'MIXED' AS state, ['p' || n % 3] AS partitions, 64 AS cpus, 4 AS gpus,
                    (t + n) % 65 AS cpus_allocated, 'a100' AS gpu_model
                    FROM range({MONTH_SECONDS // 900}) a(t), range(100) b(n)"""
                ledger.write(nodes, ledger.files.nodes / f"m{ago}/all.parquet")


def commands(scratch):
    for topic in TOPICS:
        yield topic.split()[0], ["analyze", *topic.split()]
    yield "dashboard", ["dashboard", "-o", scratch / "page.html"]


def agree(store):
    ours, theirs = (
        json.loads(subprocess.check_output([sys.executable, "-c", code, store, "print"]))
        for code in (OURS, PANDAS)
    )
    assert ours.keys() == theirs.keys()
    assert all(abs(a - b) < 1e-3 for g in ours for a, b in zip(ours[g], theirs[g], strict=True))


def measure(scratch, sizes):
    (config := scratch / "config.toml").write_text(SETTINGS)
    stores, growths, peaks = [scratch / str(months) for months in sizes], [], []
    print(f"{'Jobs':24}{sizes[0] * MONTH_JOBS:>10,}{sizes[1] * MONTH_JOBS:>12,}")
    for name, arguments in commands(scratch):
        small, large = (
            run_measured(*KPULSE, *arguments, "--store", store, "--config", config)
            for store in stores
        )
        print(f"{name:24}{small[0]:8.1f} s{large[0]:10.1f} s{large[1]:6.0f} MiB", flush=True)
        growths.append(large[0] / small[0])
        peaks += [small[1], large[1]]
    ratio = large[0] / best(*KPULSE, "accounts", "--store", stores[1], "--config", config)[0]
    print(f"The dashboard against accounts: {ratio:.1f} ×; {verdict(ratio, 6, ' ×')}")
    print(
        f"Worst growth   {max(growths):.1f} ×; {verdict(max(growths), sizes[1] / sizes[0], ' ×')}"
    )
    print(f"Most memory    {max(peaks):.0f} MiB; {verdict(max(peaks), 1024, ' MiB')}")
    for store in stores:
        for name in ("nodes", "receipts/nodes"):  # The pandas version works out no capacity.
            shutil.rmtree(store / "ledger/v1" / name)
        ours, theirs = (best(sys.executable, "-c", code, store, runs=2) for code in (OURS, PANDAS))
        print(
            f"Hourly load by account, {int(store.name) * MONTH_JOBS:,} jobs: {ours[0]:.1f} s and "
            f"{ours[1]:.0f} MiB; pandas {theirs[0]:.1f} s and {theirs[1]:.0f} MiB"
        )
        print(
            f"Time           {ours[0] / theirs[0]:.2f} ×; {verdict(ours[0] / theirs[0], 1, ' ×')}"
        )
    agree(stores[0])


def main(sizes=(10, 100)):
    """`sizes` are in months of 100,000 jobs."""
    with tempfile.TemporaryDirectory() as directory:
        in_a_child(build, Path(directory), sizes)
        measure(Path(directory), sizes)
