"""Each provider against plain Python, on seeded random workloads."""

import statistics
from collections import Counter
from datetime import datetime
from itertools import accumulate, pairwise
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

from kempnerpulse import analytics as an
from tests.support import workloads as plain
from tests.support.runs import load
from tests.support.sites import ok
from tests.support.workloads import AUTUMN, BERLIN, SPRING, hours, overlap, queue_span, share, span

CORES, GPUS = 400, 20


@pytest.fixture(scope="module", params=[(SPRING, False), (AUTUMN, True)], ids=["whole", "cut"])
def case(request, tmp_path_factory):
    (origin, cut), directory = request.param, tmp_path_factory.mktemp("analytics")
    load(directory, *(runs := plain.random_runs(origin, origin)))
    (directory / "c.toml").write_text(f"[capacity]\ncores = {CORES}\ngpus = {GPUS}\n")
    seen = plain.last_seen(runs)
    since, until = min(run.submit_unix_seconds for run in runs), seen
    if cut:
        since, until = origin + 86400 + 1234, origin + 6 * 86400
    dates = (since, until) if cut else (None, None)
    with an.Workload(directory, None, *dates, BERLIN, config=directory / "c.toml") as workload:
        yield SimpleNamespace(
            workload=workload,
            all=runs,
            runs=[run for run in runs if share(span(run), since, until)],
            period=(since, until),
            seen=seen,
            cut=cut,
            buckets=lambda step: plain.buckets(since, until, step),
        )


def started(run):
    return run.start_unix_seconds is not None


def ended(run):
    return started(run) and run.state != "RUNNING"


def levels(case, runs, size, step, origin="submit"):
    """The mean running and waiting in each bucket."""

    def ran(run, a, b):
        return hours(run, size, a, b) * 3600 if size else overlap(span(run), a, b)

    def waited(run, a, b):
        return getattr(run, size or "", 1) * overlap(queue_span(run, case.seen, origin), a, b)

    return [
        [sum(part(run, a, b) for run in runs) / (b - a) for a, b in case.buckets(step)]
        for part in (ran, waited)
    ]


LOADS = {
    "core": (an.ClusterLoadDataProvider, "cpus", CORES),
    "gpu": (an.GpuLoadDataProvider, "gpus", GPUS),
    "job": (an.JobLoadDataProvider, None, None),
}


@pytest.mark.parametrize("name", LOADS)
def test_load(case, name):
    provider, size, capacity = LOADS[name]
    get = getattr(provider(case.workload), f"get_{name}_load")
    for step, origin in (
        ("1hour", "submit"),
        ("1day", "eligible"),
        ("1week", "submit"),
        ("1month", "submit"),
        ("1year", "submit"),
    ):
        found, (running, waiting) = (
            ok(get(step, origin)),
            levels(case, case.all, size, step, origin),
        )
        assert (found.allocated, found.requested) == (approx(running), approx(waiting))
        assert [level == 0 for level in found.running] == [level == 0 for level in running]
        assert found.seconds == [b - a for a, b in case.buckets(step)]
        assert [t.timestamp() for t in found.timestamps[1:]] == [
            a for a, _ in case.buckets(step)[1:]
        ]
        means = [statistics.fmean(series, found.seconds) for series in (running, waiting)]
        assert [found.avg_running, found.avg_waiting] == approx(means)
        assert found.capacity == approx([capacity] * len(running))
        assert found.utilization_rate == approx(capacity and means[0] / capacity)


@pytest.mark.parametrize("name", LOADS)
def test_load_by_group(case, name):
    provider, size, _ = LOADS[name]
    provider = provider(case.workload)
    found = ok(getattr(provider, f"get_{name}_load_by_group")("aCCount", 3))
    holders = [run for run in case.all if getattr(run, size or "cpus")]
    expected = plain.grouped(
        holders,
        "account",
        3,
        lambda r: hours(r, size, *case.period) if size else overlap(span(r), *case.period),
    )
    assert [one.group for one in found.groups] == list(expected)
    for one in found.groups:
        running, waiting = levels(case, expected[one.group], size, "1hour")
        assert (one.running, one.waiting) == (approx(running), approx(waiting))
    flat = ok(getattr(provider, f"get_{name}_load")())
    assert found.timestamps == flat.timestamps
    assert list(map(sum, zip(*(g.running for g in found.groups), strict=True))) == approx(
        flat.running
    )


def test_a_zone_whose_hours_are_not_those_of_utc(case):
    zone, (since, until) = ZoneInfo("Asia/Kathmandu"), case.period
    workload = an.Workload(case.workload.settings.store, None, since, until, zone)
    found = ok(an.ClusterLoadDataProvider(workload).get_corehour_load())
    buckets = plain.buckets(since, until, "1hour", zone)
    assert found.running == approx([sum(hours(r, "cpus", *b) for r in case.all) for b in buckets])
    local = Counter(datetime.fromtimestamp(time, zone).hour for time, _ in events(case))
    counts = ok(an.SubmitDateDataProvider(workload).get_submit_hour()).counts
    assert counts == [local[hour] for hour in range(24)]


def test_resource_hours(case):
    cores = ok(an.ClusterLoadDataProvider(case.workload).get_corehour_load(an.Resolution.DAY))
    gpus = ok(an.GpuLoadDataProvider(case.workload).get_gpuhour_load(an.Resolution.DAY))
    for found, size, capacity in ((cores, "cpus", CORES), (gpus, "gpus", GPUS)):
        days = case.buckets("1day")
        assert found.running == approx(
            [sum(hours(r, size, *day) for r in case.all) for day in days]
        )
        assert found.capacity == approx([capacity * (b - a) / 3600 for a, b in days])
        assert found.total_hours == approx(sum(found.running))
    assert {23 * 3600, 25 * 3600} & set(cores.seconds)


@pytest.mark.parametrize(
    ("kind", "size", "capacity"), [("core", "cpus", CORES), ("gpu", "gpus", GPUS)]
)
def test_congestion(case, kind, size, capacity):
    found = ok(an.CongestionDataProvider(case.workload).get_congestion_metrics(kind, "1hour"))
    running, waiting = levels(case, case.all, size, "1hour")
    over = [r + w > capacity + 1e-6 for r, w in zip(running, waiting, strict=True)]
    ran, waited, congested = (statistics.fmean(s, found.seconds) for s in (running, waiting, over))
    assert found.running_pct == approx([100 * level / capacity for level in running])
    assert found.waiting_pct == approx([100 * level / capacity for level in waiting])
    assert (found.avg_running_pct, found.avg_waiting_pct) == approx(
        (100 * ran / capacity, 100 * waited / capacity)
    )
    assert (found.congested_fraction, found.waiting_fraction) == approx(
        (congested, waited / (ran + waited))
    )


@pytest.mark.parametrize("step", ["1hour", "1day"])
def test_concurrent_users(case, step):
    found = ok(an.ConcurrentUsersDataProvider(case.workload).get_running_and_waiting_users(step))
    assert found.running == [
        len({r.user for r in case.all if started(r) and share(span(r), *bucket)})
        for bucket in case.buckets(step)
    ]
    assert found.waiting == [
        len({r.user for r in case.all if overlap(queue_span(r, case.seen), *bucket)})
        for bucket in case.buckets(step)
    ]


def events(case, column="submit", runs=None):
    since, until = case.period if case.cut else (1, 1e12)
    times = [(getattr(run, f"{column}_unix_seconds") or 0, run) for run in runs or case.all]
    return sorted((time, run) for time, run in times if since <= time < until)


def event_days(case, times):
    period = case.period if case.cut else (times[0][0], times[-1][0] + 1)
    return plain.buckets(*period, "1day")


def test_submitting_users(case):
    found, times = (
        ok(an.ConcurrentUsersDataProvider(case.workload).get_submit_users()),
        events(case),
    )
    days = event_days(case, times)
    assert found.counts == [len({run.user for t, run in times if a <= t < b}) for a, b in days]


@pytest.mark.parametrize("column", ["submit", "end"])
def test_frequency_and_interarrival(case, column):
    provider, times = an.JobFrequencyDataProvider(case.workload), events(case, column)
    groups = plain.grouped([run for _, run in times], "account", 2, lambda _: 1)

    def counts(runs):
        own = events(case, column, runs)
        return [sum(a <= t < b for t, _ in own) for a, b in event_days(case, times)]

    def gaps(runs):
        return [b[0] - a[0] for a, b in pairwise(events(case, column, runs))]

    assert ok(provider.get_job_frequency(datetime_col=column)).counts == counts(case.all)
    found = ok(provider.get_job_frequency_grouped(datetime_col=column, grouping_size=2))
    assert {g["group"]: g["counts"] for g in found} == {n: counts(r) for n, r in groups.items()}

    flat = ok(provider.get_interarrival(column))
    assert flat["median"] == statistics.median(gaps(case.all))
    assert dict(zip(flat["columns"], *flat["data"], strict=True)) == stats_of(gaps(case.all))
    found = ok(provider.get_interarrival_grouped(column, grouping_size=2))
    assert found["grouping_type"] == "Account"
    assert {g["group"]: g["median"] for g in found["grouped_data"]} == {
        name: statistics.median(gaps(runs)) for name, runs in groups.items()
    }


@pytest.mark.parametrize(("name", "form"), [("hour", "%H"), ("weekday", "%A")])
def test_submission_times(case, name, form):
    def counts(runs, labels):
        times = (datetime.fromtimestamp(t, BERLIN) for t, _ in events(case, runs=runs))
        found = Counter(format(time, form) for time in times)
        return [found[f"{label:0>2}"] for label in labels]

    provider = an.SubmitDateDataProvider(case.workload)
    flat = ok(getattr(provider, f"get_submit_{name}")())
    labels = getattr(flat, f"{name}s")
    assert (flat.counts, sum(flat.counts)) == (counts(case.all, labels), len(events(case)))
    groups = plain.grouped([run for _, run in events(case)], "user", 3, lambda _: 1)
    found = ok(getattr(provider, f"get_submit_{name}_grouped")("User", 3))
    assert {g["group"]: g["counts"] for g in found} == {
        n: counts(r, labels) for n, r in groups.items()
    }


def stats_of(values):
    percentiles = {"p25": 0.25, "median": 0.5, "p75": 0.75, "p90": 0.9, "p99": 0.99}
    stats = {name: plain.quantile(values, at) for name, at in percentiles.items()}
    stats |= {"count": len(values), "min": min(values), "max": max(values)}
    return approx(stats | {"mean": statistics.fmean(values), "std": statistics.pstdev(values)})


def check_distribution(case, found, runs, value):
    assert vars(found.stats) == stats_of([value(run) for run in runs])
    members = [[r for r in runs if b.low <= value(r) < (b.high or 1e99)] for b in found.bins]
    counts = list(map(len, members))
    assert ([one.count for one in found.bins], sum(counts)) == (counts, len(runs))
    assert [row[1] for row in found.data] == approx([count / len(runs) for count in counts])
    assert [row[2] for row in found.data] == approx([n / len(runs) for n in accumulate(counts)])
    for name, size in (("core_hours", "cpus"), ("gpu_hours", "gpus")):
        expected = [sum(hours(run, size, *case.period) for run in own) for own in members]
        assert [getattr(one, name) for one in found.bins] == approx(expected)


def when(condition, name):
    return lambda run: (getattr(run, name) or None) if condition(run) else None


def memory_ratio(run):
    return run.memory_peak_bytes and run.memory_peak_bytes / run.memory_bytes


def run_time(run):
    return run.elapsed_seconds if ended(run) else None


def limit_ratio(run):
    return (
        run.time_limit_seconds and run.elapsed_seconds / run.time_limit_seconds
        if ended(run)
        else None
    )


PLAIN = "get_flat_distribution", "get_grouped_distribution"
MEMORY = "get_memory_flat_distribution", "get_memory_grouped_distribution"
TIME = "get_exec_time", "get_exec_time_grouped"
LIMIT = "get_exec_time_vs_timelimit", "get_exec_time_vs_timelimit_grouped"
DISTRIBUTIONS = {
    "cores": (an.CoresDataProvider, PLAIN, {}, when(started, "cpus")),
    "nodes": (an.NodesDataProvider, PLAIN, {}, when(started, "node_count")),
    "gpus": (an.GpuDataProvider, PLAIN, {}, when(started, "gpus")),
    "asked gpus": (
        an.GpuDataProvider,
        PLAIN,
        {"gpu_field": an.GpuAccountingField.REQ_GPUS},
        when(bool, "gpus"),
    ),
    "memory": (an.MemoryDataProvider, MEMORY, {}, when(bool, "memory_peak_bytes")),
    "asked memory": (
        an.MemoryDataProvider,
        MEMORY,
        {"req_or_consumed": an.constants.REQMEM},
        when(bool, "memory_bytes"),
    ),
    "memory ratio": (an.MemoryRatioDataProvider, PLAIN, {}, memory_ratio),
    "time": (an.ExecTimeDataProvider, TIME, {}, run_time),
    "gpu time": (
        an.ExecTimeDataProvider,
        TIME,
        {"data_type": an.DataType.GPU},
        lambda run: run_time(run) if run.gpus else None,
    ),
    "limit": (an.ExecTimeDataProvider, LIMIT, {}, limit_ratio),
    "own limits": (
        an.ExecTimeDataProvider,
        LIMIT,
        {"config": an.ExecTimeVsTimelimitConfig((0.5,))},
        limit_ratio,
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions(case, name):
    provider, methods, options, value = DISTRIBUTIONS[name]
    flat, by_group = (getattr(provider(case.workload), method) for method in methods)
    runs = [run for run in case.runs if value(run) is not None]
    check_distribution(case, whole := ok(flat(**options)), runs, value)
    found = ok(by_group(grouping_type="uid", grouping_size=3, **options))
    groups, expected = getattr(found, "groups", found), plain.grouped(runs, "uid", 3, lambda _: 1)
    assert [one.group for one in groups] == list(expected)
    for one in groups:
        check_distribution(case, one, expected[one.group], value)
    for at, one in enumerate(whole.bins):
        assert sum(group.bins[at].count for group in groups) == one.count
    if name == "own limits":
        assert [(one.low, one.high) for one in whole.bins] == [(0, 0.5), (0.5, None)]


@pytest.mark.parametrize("origin", an.SubmissionDatetimeCol)
def test_wait_and_slowdown(case, origin):
    def wait(run):
        return run.start_unix_seconds - getattr(run, f"{origin.lower()}_unix_seconds")

    def slowdown(run):
        return max(1, (wait(run) + run.elapsed_seconds) / max(run.elapsed_seconds, 10))

    for provider, name, value, counts in (
        (an.WaitTimeDataProvider(case.workload), "wait_time", wait, started),
        (an.SlowdownDataProvider(case.workload), "slowdown", slowdown, ended),
    ):
        runs = list(filter(counts, case.runs))
        found = ok(getattr(provider, f"get_{name}_distribution")(origin))
        check_distribution(case, found, runs, value)
        assert vars(ok(getattr(provider, f"get_{name}_stats")(origin))) == stats_of(
            list(map(value, runs))
        )


def test_cores_by_memory(case):
    def check(found, runs, memory):
        cells = Counter(
            (
                max(c for c in found.cores if c <= run.cpus),
                max(m for m in found.memory_bytes if m <= getattr(run, memory)),
            )
            for run in runs
        )
        assert found.counts == [[cells[c, m] for m in found.memory_bytes] for c in found.cores]

    provider, runs = an.CoresMemoryDataProvider(case.workload), list(filter(started, case.runs))
    check(
        ok(provider.get_flat_matrix()),
        [r for r in runs if r.memory_peak_bytes],
        "memory_peak_bytes",
    )
    expected = plain.grouped(runs, "uid", 10, lambda _: 1)
    groups = ok(provider.get_grouped_matrix(an.constants.REQMEM)).groups
    assert [one.group for one in groups] == list(expected)
    for one in groups:
        check(one, expected[one.group], "memory_bytes")


def test_jobs_per_node(case):
    runs = filter(started, case.runs)
    expected = Counter(f"n{node + 1}" for run in runs for node in range(run.node_count))
    assert ok(an.NodesLoadDataProvider(case.workload).get_nb_jobs_per_node()) == expected


@pytest.mark.parametrize(
    ("category", "kind", "size"),
    [
        ("jobs", "core", None),
        ("jobs", "gpu", None),
        ("core_hours", "core", "cpus"),
        ("gpu_hours", "core", "gpus"),
    ],
)
def test_states(case, category, kind, size):
    def amount(run, low, high):
        return (
            hours(run, size, low, high) if size else low <= max(span(run)[0], case.period[0]) < high
        )

    def sums(runs, *period):
        states = {run.state for run in runs}
        return {s: sum(amount(r, *period) for r in runs if r.state == s) for s in states}

    provider = an.StateDataProvider(case.workload)
    runs = [run for run in case.runs if run.gpus or "gpu" not in category + kind]
    expected = plain.grouped(runs, "account", 2, lambda run: amount(run, *case.period))
    found = ok(provider.get_jobs_status_grouped(category, kind, grouping_size=2)).groups
    assert [one.group for one in found] == list(expected)
    expected[None] = runs
    for one in [*found, ok(provider.get_jobs_status(category, kind))]:
        assert {e.state: e.count for e in one.entries} == approx(
            sums(expected[one.group], *case.period)
        )
        assert sum(entry.fraction for entry in one.entries) == approx(1)
    found = ok(provider.get_jobs_status_yms_grouped(category, kind, grouping_size=2)).groups
    for one in [*found, ok(provider.get_jobs_status_yms(category, kind))]:
        for at, month in enumerate(case.buckets("1month")):
            assert one.year_months[at] == f"{datetime.fromtimestamp(month[0], BERLIN):%Y-%m}"
            held = {state: values[at] for state, values in one.states.items()}
            assert held == approx(dict.fromkeys(held, 0) | sums(expected[one.group], *month))


def test_consumers(case):
    provider = an.ConsumersDataProvider(case.workload)
    expected = Counter()
    for run in case.runs:
        expected[run.account or "unknown", str(run.uid)] += hours(run, "cpus", *case.period)
    rows = ok(provider.get_group_aggregation("Account", "UID")).rows
    assert {(r["group"], r["subgroup"]): r["core_hours"] for r in rows} == approx(dict(expected))
    rows = ok(provider.get_group_aggregation("state")).rows
    assert {row["group"]: row["runs"] for row in rows} == Counter(run.state for run in case.runs)

    runs = [run for run in case.runs if (run.account, run.partition) == (plain.HOSTILE, "gpu")]
    found = ok(provider.get_detail_stats("Account", plain.HOSTILE, "Partition", "gpu"))
    assert found.job_count == len(runs)
    assert vars(found.stats["Elapsed"]) == stats_of([run.elapsed_seconds for run in runs])
    assert provider.get_detail_stats("User", "nobody") == (None, an.ResultStatus.NO_RESULTS)


def test_kpis(case):
    provider, users = an.KpiDataProvider(case.workload), len({run.user for run in case.runs})
    logs, offered = ok(provider.get_logs_metrics()), (case.period[1] - case.period[0]) / 3600
    cores, gpus = (
        sum(hours(r, size, *case.period) for r in case.runs) for size in ("cpus", "gpus")
    )
    assert (logs.core_hours, logs.gpu_hours) == approx((cores, gpus))
    assert (logs.core_utilization, logs.gpu_utilization) == approx(
        (cores / offered / CORES, gpus / offered / GPUS)
    )
    assert (ok(provider.get_job_count()), ok(provider.get_user_count())) == (len(case.runs), users)
    assert vars(ok(provider.get_core_stats())) == approx(
        dict.fromkeys(("min", "max", "avg"), CORES)
    )
    assert ok(provider.get_gpu_stats()).max == GPUS
    assert ok(provider.get_logs_metrics()) is logs


def test_pages(case):
    provider = an.JobsDataProvider(case.workload)
    assert provider.get_job_count() == len(case.runs)
    pages = [ok(provider.get_jobs_page("alloccpus", "DESC", at, 60)) for at in range(0, 200, 60)]
    ordered = sorted(case.runs, key=lambda run: (-run.cpus * started(run), int(run.id)))
    assert [job["JobID"] for page in pages for job in page.jobs] == [run.id for run in ordered]
    assert {page.total_count for page in pages} == {len(case.runs)}
    jobs = ok(provider.get_jobs_page()).jobs
    assert [(job["JobID"], job["User"], job["Submit"].timestamp()) for job in jobs] == [
        (run.id, run.user, run.submit_unix_seconds) for run in case.runs[:25]
    ]
    known = provider.get_available_fields(3)
    assert (known.fields, known.total_count) == (["JobID", "JobName", "User"], len(jobs[0]))
    assert provider.get_available_fields().fields == list(jobs[0])
