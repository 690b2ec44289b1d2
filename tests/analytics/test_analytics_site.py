"""Analytics on profiles, prices, snapshots and a real dump, and on what is missing or wrong."""

import inspect
import shutil
from collections import Counter
from datetime import UTC, date, datetime

import pytest
from pytest import approx

from kempnerpulse import analytics as an
from kempnerpulse.analytics import ResultStatus as Status
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import load_settings
from kempnerpulse.ledger import rollup
from kempnerpulse.ledger.queries import current_ledger
from kempnerpulse.ledger.selection import Selection
from tests.support import kpulse_in_process as kpulse
from tests.support import public
from tests.support.dumps import XDMOD
from tests.support.runs import MARCH, a_run, load
from tests.support.sites import PRICES, ok, profiled_jobs, snapshot
from tests.support.workloads import HOSTILE, random_runs

HOUR = 3600
PROVIDERS = [
    kind for kind in vars(an).values() if an.BaseDataProvider in getattr(kind, "__bases__", ())
]


def test_measured_gpu_use(store):
    profiled_jobs(store)
    workload = an.Workload(timezone="UTC")
    provider = an.GpuUseDataProvider(workload)
    use = ok(provider.get_gpu_use("1hour"))
    assert use.allocated_hours == approx([2, 2.5, 0.5, 4])
    assert use.measured_hours == approx([2, 2.5, 0.5, 0])
    assert (use.used_hours, use.efficiency) == (approx([1, 1.125, 0.125, None]), approx(0.45))
    groups = ok(provider.get_gpu_use_by_group("Account")).groups
    assert {g.group: g.used_hours for g in groups} == {
        "physics": approx([2]),
        "law": approx([0.25]),
    }

    bins = ok(provider.get_efficiency_distribution()).bins
    assert {one.low: one.gpu_hours for one in bins if one.count} == {0.2: 1, 0.5: 4}
    groups = ok(provider.get_efficiency_distribution_grouped("User")).groups
    assert {one.group: one.stats.median for one in groups} == {"ada": 0.5, "bob": 0.25}

    assert ok(provider.get_workload_mix()).gpu_hours == approx(
        {"tensor-heavy compute": 3, "idle": 2}
    )
    assert ok(provider.get_workload_mix_grouped()).groups[1].gpu_hours == approx(
        {"tensor-heavy compute": 1}
    )
    for key, names in (
        ("Account", ["physics", "law"]),
        ("User", ["ada", "bob"]),
        ("JobName", ["sim", "sweep"]),
    ):
        wasted = [(one.group, one.idle_gpu_hours) for one in ok(provider.get_top_wasters(key))]
        assert wasted == list(zip(names, [approx(2), approx(0.75)], strict=True))

    (gpu,) = ok(provider.get_unhealthy_gpus())
    assert (gpu.node, gpu.uuid, gpu.runs, gpu.hot_runs, gpu.critical_runs) == (
        "n1",
        "GPU-0",
        2,
        2,
        0,
    )
    assert (ok(provider.get_unhealthy_gpus(3)), workload.simulated) == ([], True)


@pytest.mark.parametrize("grid", [False, True], ids=["constant", "carbon file"])
def test_energy_co2_and_cost_agree_with_accounts(store, config, grid):
    profiled_jobs(store, *random_runs(4, MARCH - 86400, 60))
    times = (datetime.fromtimestamp(MARCH + 600 + 1800 * n, UTC) for n in range(100))
    lines = (f"{time.isoformat()},{50 + n * 37 % 400}\n" for n, time in enumerate(times))
    (file := config.with_name("grid.csv")).write_text(
        "datetime,carbon_intensity\n" + "".join(lines)
    )
    config.write_text(PRICES + f'[carbon]\nfile = "{file}"\n' * grid)

    since, until = MARCH + 1000, MARCH + 3 * 86400 - 500
    days = [(max(since, MARCH + n * 86400), min(until, MARCH + (n + 1) * 86400)) for n in range(3)]
    with current_ledger(Store(store), print) as ledger:
        bills = [
            rollup.roll_up(ledger, load_settings(), ["partition"], Selection(*day)) for day in days
        ]
    workload = an.Workload(since=since, until=until, timezone="UTC")
    provider, totals = an.ClusterLoadDataProvider(workload), {}
    for name, column in (("power", "energy_kwh"), ("co2", "co2_kg"), ("cost", "cost")):
        scales = [3.6e6 / (b - a) if name == "power" else 1 for a, b in days]
        groups = ok(getattr(provider, f"get_{name}_load_by_group")("Partition", 5, "1day")).groups
        assert {one.group for one in groups} == {"cpu", "gpu", "unknown"}
        for one in groups:
            billed = [day[one.group,].row()[column] if (one.group,) in day else 0 for day in bills]
            assert one.values == approx(
                [x * scale for x, scale in zip(billed, scales, strict=True)]
            )
        totals[name] = ok(getattr(provider, f"get_{name}_load")()).total
        assert totals[name] == approx(sum(one.total for one in groups))
    kpis = an.KpiDataProvider(workload)
    energy = ok(kpis.get_energy_metrics())
    assert [
        energy.energy_kwh,
        ok(kpis.get_carbon_footprint()),
        ok(kpis.get_cost_metrics()),
    ] == approx(list(totals.values()))
    assert energy.avg_power_watts == approx(totals["power"] * 3.6e6 / (until - since))


def test_occupancy_is_weighted_by_time_and_unknown_in_gaps(store):
    snapshot(store, MARCH, ("MIXED", ["a", "b"], 4), ("IDLE", ["b", "c"], 0))
    snapshot(store, MARCH + 900, ("MIXED+DRAIN", ["a", "b"], 8), ("DOWN+DRAIN", ["b", "c"], 0))
    snapshot(store, MARCH + 3 * HOUR, ("IDLE", ["a", "b"], 0), ("IDLE+DRAIN", ["b", "c"], 0))
    for file in list(store.glob("ledger/v1/nodes/*/*")):  # As while they are merged.
        shutil.copy(file, file.with_stem(f"{file.stem}-again"))
    provider = an.OccupancyDataProvider(an.Workload())
    cores, nodes = (
        ok(provider.get_cores_occupancy("1hour")),
        ok(provider.get_nodes_occupancy("1hour")),
    )
    assert (cores.allocated, cores.idle) == (approx([7, 8, None, 0]), approx([4, 0, None, 10]))
    assert (cores.drained, cores.down) == (approx([1.5, 2, None, 10]), approx([7.5, 10, None, 0]))
    assert (nodes.available, nodes.total) == (approx([1.25, 1, None, 1]), approx([2, 2, None, 2]))
    groups = ok(provider.get_cores_occupancy_by_group("Queue")).groups
    assert {one.group: one.total[0] for one in groups} == approx({"a": 10, "b": 20, "c": 10})
    groups = ok(provider.get_nodes_occupancy_by_group("partition", 2)).groups
    assert {one.group: one.allocated[0] for one in groups} == approx({"b": 1, "a": 1, "Others": 0})

    only = an.OccupancyDataProvider(an.Workload(filters={"Partition": "c"}))
    assert ok(only.get_cores_occupancy("1day")).total == approx([10])
    later = an.OccupancyDataProvider(an.Workload(since="2026-04"))
    assert later.get_cores_occupancy("1day") == (None, Status.NO_RESULTS)
    with pytest.raises(an.DataProviderError, match="Partition, Cluster"):
        provider.get_cores_occupancy_by_group("Account")


def test_capacity_comes_from_snapshots_then_the_configuration_or_is_unknown(store, config):
    def capacity(**filters):
        found = ok(an.ClusterLoadDataProvider(an.Workload(filters=filters)).get_core_load())
        return approx([*found.capacity, found.utilization_rate])

    load(store, a_run("1", MARCH, 3 * HOUR, partition="a", submit_unix_seconds=MARCH))
    snapshot(store, MARCH, ("IDLE", ["a"], 0), cluster="elsewhere")
    assert capacity() == [None] * 4
    assert an.KpiDataProvider(an.Workload()).get_core_stats() == (None, Status.NO_DATA)
    snapshot(store, MARCH + HOUR, ("IDLE", ["a"], 0), ("DOWN", ["b"], 0))
    assert capacity() == [None, 20, 20, 0.2]
    config.write_text("[capacity]\ncores = 8\n")
    assert capacity() == [8, 20, 20, 0.25]
    assert capacity(partition="a") == [None, 10, 10, 0.4]


def test_a_real_dump(store):
    kpulse("import", "sacct", public("sacct/xdmod_phillips.log"), "--columns", XDMOD)
    workload = an.Workload(timezone="America/New_York")
    for resolution in ("minute", "hour", "month"):
        found = ok(an.ClusterLoadDataProvider(workload).get_corehour_load(resolution))
        assert sum(found.running) * HOUR == approx(42_364_758, abs=0.01)
    entries = ok(an.StateDataProvider(workload).get_jobs_status()).entries
    assert [(entry.state, entry.count) for entry in entries] == [
        ("COMPLETED", 2324),
        ("FAILED", 1717),
        ("CANCELLED", 243),
        ("TIMEOUT", 1),
    ]
    lines = public("sacct/xdmod_phillips.log").read_text().splitlines()
    for key in ("Group", "GID"):
        rows = ok(an.ConsumersDataProvider(workload).get_group_aggregation(key)).rows
        column = XDMOD.split(",").index(key)
        assert {r["group"]: r["jobs"] for r in rows} == Counter(x.split("|")[column] for x in lines)


def statuses(workload):
    """What every method says, called with its defaults."""
    needed = {"resolution": "1day", "group_obj_name": "lab"}
    found = {}
    for provider in PROVIDERS:
        for name, method in inspect.getmembers(provider(workload), inspect.ismethod):
            wanted = inspect.signature(method).parameters.values()
            if name.startswith("get_"):
                answer = method(
                    **{
                        p.name: needed.get(p.name, "Cluster")
                        for p in wanted
                        if p.default is p.empty
                    }
                )
                if isinstance(answer, tuple):
                    assert (answer[0] is None) == (answer[1] is not Status.OK)
                    found[f"{provider.__name__.removesuffix('DataProvider')}.{name}"] = answer[1]
    return found


def test_no_data_is_told_from_no_results(store):
    store.mkdir()
    nothing = statuses(an.Workload())
    assert (len(PROVIDERS), len(nothing)) == (
        22 + 1,
        67 - 2 + 8,
    )  # With GpuUse; two give no status.
    assert set(nothing.values()) == {Status.NO_DATA}

    load(store, a_run())
    resources = "Cores.", "Gpu.", "Nodes.", "MemoryRatio.get_flat", "CoresMemory.get_flat"
    for choice in (
        {"filters": {"user": HOSTILE}},
        {"since": date(2020, 1, 1), "until": "2020-02"},
    ):
        for name, status in statuses(an.Workload(**choice)).items():
            lacks = name.startswith((*resources, "Occupancy."))
            assert status is (Status.NO_DATA if lacks else Status.NO_RESULTS), name

    future = an.JobLoadDataProvider(an.Workload(since="2999-01", until="2999-02"))
    assert future.get_job_load() == (None, Status.NO_RESULTS)

    bare = statuses(everything := an.Workload())
    lacking = "gpu", "occupancy", "cost", "memory", "timelimit", "node", "core_stats"
    for name, status in bare.items():
        if "interarrival" not in name:  # One job has no gaps.
            assert (status is Status.NO_DATA) == any(w in name.lower() for w in lacking), name
    grouped = an.CoresDataProvider(everything).get_grouped_distribution
    assert (grouped("QOS"), grouped("GID")) == ((None, Status.NO_RESULTS),) * 2
    short = an.JobFrequencyDataProvider(an.Workload(since=MARCH - HOUR, until=MARCH))
    found, status = short.get_job_frequency()
    assert (found.resolution, found.counts, status) == ("1day", [], Status.NO_RESULTS)


def test_a_dump_without_dates_has_totals_and_no_timeline(store):
    load(store, a_run(start=None))
    found = statuses(workload := an.Workload())
    assert (
        found["ClusterLoad.get_core_load"]
        is found["WaitTime.get_wait_time_stats"]
        is Status.NO_DATA
    )
    assert ok(an.KpiDataProvider(workload).get_logs_metrics()).core_hours == 4
    assert ok(an.CoresDataProvider(workload).get_flat_distribution()).stats.max == 4


def test_a_requeued_job_waits_from_the_end_of_its_last_run(store):
    again = a_run("1", MARCH + 2 * HOUR, submit_unix_seconds=MARCH - 60)
    load(store, a_run("1", state="REQUEUED"), again)
    stats = ok(an.WaitTimeDataProvider(workload := an.Workload()).get_wait_time_stats())
    assert (stats.min, stats.max, ok(an.KpiDataProvider(workload).get_job_count())) == (60, HOUR, 1)


def test_bad_input_is_refused_with_its_cause(store):
    def refused(cause):
        return pytest.raises(an.DataProviderError, match=cause)

    with refused("1,051,200 buckets"):  # Before the store, which is absent, is read.
        an.JobLoadDataProvider(an.Workload(since="2025-01", until="2027-01")).get_job_load("minute")
    with refused("store"):
        an.JobsDataProvider(an.Workload()).get_job_count()
    for cause, choice in {
        "Account, User": {"filters": {HOSTILE: 1}},
        "no values": {"filters": {"Account": []}},
        "time zone": {"timezone": "Mars"},
        "not a date": {"since": "soon"},
        "range is empty": {"since": "2026-03", "until": "2026-03"},
    }.items():
        with refused(cause):
            an.Workload(**choice)

    load(store, a_run(account=HOSTILE), a_run("2", MARCH - 400 * 86400))
    jobs = an.JobsDataProvider(an.Workload(filters={"ACCOUNT": [HOSTILE], "State": "completed"}))
    loads = an.JobLoadDataProvider(an.Workload())
    assert jobs.get_job_count() == 1
    for cause, method, *arguments in (
        ("JobID, JobName", jobs.get_jobs_page, HOSTILE),
        ("asc, desc", jobs.get_jobs_page, "Submit", HOSTILE),
        ("offset", jobs.get_jobs_page, None, "asc", -1),
        ("Account, User", loads.get_job_load_by_group, HOSTILE),
        ("grouping_size", loads.get_job_load_by_group, "User", 0),
        ("1hour, 1day", loads.get_job_load, "fortnight"),
        ("coarser", loads.get_job_load, an.Resolution.MINUTE),
        ("must rise", an.ExecTimeVsTimelimitConfig, (0.5, 0.2)),
    ):
        with refused(cause):
            method(*arguments)
    for month in store.glob("ledger/v1/runs/*"):
        month.write_bytes(b"damaged")
    with refused("Cannot use the ledger"):
        an.JobLoadDataProvider(an.Workload()).get_job_load()
