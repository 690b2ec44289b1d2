"""The ledger gains columns and fields without a migration, and the first release still uses it."""

import json
import shutil

import duckdb
import pytest

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.ledger import schema
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.queries import current_ledger
from kempnerpulse.summary.metrics import job_metrics
from tests.support import DATA, assert_holds, kpulse, kpulse_in_process
from tests.support.runs import MARCH, a_job, a_run, ledger_rows, load, steady_gpu, store_run
from tests.support.sites import READ_BYTES, reading_job, snapshot

APRIL = MARCH + 31 * 86400


@pytest.fixture
def old_store(store):
    """A fully compacted ledger of the first release: 20_1 with its profile, 7, 8 and 9."""
    shutil.copytree(DATA / "formats/1/store/jobs", store / "jobs")
    shutil.copytree(DATA / "formats/1-more/compacted-ledger", store / "ledger")
    return store


def by_id(store, sql):
    with current_ledger(Store(store), pytest.fail) as ledger:
        return dict(ledger.db.execute(f"SELECT id, {sql} FROM runs").fetchall())


def bytes_read(store):
    """By id, of the runs that have the metric."""
    totals = by_id(store, f"profile.metrics['{READ_BYTES.name}'].total")
    return {job_id: total for job_id, total in totals.items() if total is not None}


def sync(store, compact=False):
    kpulse_in_process("sync")
    if compact:
        with Ledger(Store(store)) as ledger:
            ledger.compact(force=True)
        assert not list(store.glob("ledger/v1/new/*"))


def compact_as_released(store, release):
    """Have the first release's sync find so many segments that it compacts them."""
    segment = next(store.glob("ledger/v1/new/*"))
    for copy in range(25):
        shutil.copyfile(segment, segment.with_name(f"{copy:016x}.parquet"))
    release("sync")
    assert not list(store.glob("ledger/v1/new/*"))


def test_the_ledger_keeps_the_jobs_statistics_of_the_metrics_that_ask_for_it(store):
    metrics = [
        Metric("never_heard_of", "it's", "gauge", 'A "label" with {braces}', scope="node"),
        Metric("only_in_reports", "count", "gauge", "Not kept", show=("table",)),
    ]
    job = a_job(nodes=["n1", "n2"])
    levels = {"never_heard_of": 3, "only_in_reports": 1}
    path = store_run(store, job, host=lambda t: levels, metrics=metrics)
    stats = job_metrics(job, read_summary(path)["nodes"])
    assert (stats.keys(), stats["never_heard_of"]["covered_seconds"]) == (levels.keys(), 120)
    sync(store, compact=True)
    assert by_id(store, "profile.metrics") == {"1": {"never_heard_of": stats["never_heard_of"]}}


def test_old_and_new_months_and_segments_mix(old_store):
    old_runs = by_id(old_store, "core_seconds")
    assert by_id(old_store, "profile.metrics") == dict.fromkeys(["20_1", "7", "8", "9"])

    def check(expected):
        assert bytes_read(old_store) == expected
        assert by_id(old_store, "core_seconds") == old_runs | dict.fromkeys(expected, 240)

    reading_job(old_store, a_job("31", APRIL))
    check({"31": 60_000})  # Read from its job file.
    sync(old_store)
    check({"31": 60_000})  # In a new segment.
    sync(old_store, compact=True)
    check({"31": 60_000})  # In a new month, after the old ones.

    reading_job(old_store, a_job("32", MARCH), 2000)
    sync(old_store)
    (old_segment,) = DATA.glob("formats/1/store/ledger/v1/new/*")
    shutil.copyfile(old_segment, old_store / "ledger/v1/new/0.parquet")  # It is read first.
    check({"31": 60_000, "32": 120_000})
    sync(old_store, compact=True)
    check({"31": 60_000, "32": 120_000})  # In one month with old rows.

    # Accounting comes later, and has rows of an old and of a new month resolved again together.
    load(old_store, a_run("31", APRIL, 60), a_run("9", None, cpus=None, account="biology"))
    assert bytes_read(old_store) == {"31": 60_000, "32": 120_000}


def test_any_later_column_or_field_reads_as_null(old_store, monkeypatch):
    def add_field(record, after):
        kind = schema.FACT[record].replace(after, f'{after}, "later" DOUBLE', 1)
        monkeypatch.setitem(schema.FACT, record, kind)
        monkeypatch.setitem(schema.STORED_ROW, record, kind)

    reading_job(old_store, a_job("31", APRIL))
    sync(old_store, compact=True)
    monkeypatch.setitem(schema.STORED_ROW, "later", "DOUBLE")
    add_field("accounting", '"id" VARCHAR')
    for after in ('"id" VARCHAR', '"begins" DOUBLE', '"label" VARCHAR'):
        add_field("profile", after)
    later = """coalesce(later, accounting.later, profile.later, hours[1].later,
        profile.metrics['read_bytes'].later)"""

    ids = ["20_1", "7", "8", "9", "31"]
    assert by_id(old_store, later) == dict.fromkeys(ids)
    reading_job(old_store, a_job("32", MARCH))
    for compact in (False, True):
        sync(old_store, compact)
        assert by_id(old_store, later) == dict.fromkeys([*ids, "32"])
        assert bytes_read(old_store) == {"31": 60_000, "32": 60_000}


def test_snapshots_that_lack_a_column_are_read_and_merged(store, monkeypatch):
    def allocated_cores():
        command = "analyze core-occupancy --by gpu-model --resolution day --format json"
        rows = json.loads(kpulse_in_process(*command.split(), "--gpu-model", "a100").stdout)
        return [row["allocated"] for row in rows]

    snapshot(store, MARCH, ("MIXED", ["gpu"], 8))
    (old,) = store.glob("ledger/v1/nodes/*/*")
    older = old.with_name("0.parquet")  # It is read first.
    duckdb.connect().execute(f"COPY (SELECT * EXCLUDE (gpu_model) FROM '{old}') TO '{older}'")
    old.unlink()
    assert allocated_cores() == []

    monkeypatch.setattr("kempnerpulse.ledger.sync._MOST_SNAPSHOT_FILES", 1)
    snapshot(store, MARCH + 300, ("MIXED", ["gpu"], 4))
    assert len(list(store.glob("ledger/v1/nodes/*/*"))) == 1
    assert allocated_cores() == [4]


def test_the_first_release_uses_a_newer_ledger_and_a_rebuild_restores_what_it_drops(store, release):
    def the_release_agrees():
        for command in ("accounts --since 2026", "jobs --all", "report 1"):
            arguments = *command.split(), "--format", "json"
            ours = json.loads(kpulse_in_process(*arguments).stdout)
            assert_holds(ours, json.loads(release(*arguments)), command)

    for job_id, start in (("1", MARCH), ("2", MARCH), ("3", APRIL)):
        reading_job(store, a_job(job_id, start))
    sync(store, compact=True)
    reading_job(store, a_job("4", APRIL))
    sync(store)
    everything = dict.fromkeys("1234", 60_000)
    the_release_agrees()
    assert bytes_read(store) == everything

    # The release adds a job file without its metrics, and removes none.
    reading_job(store, a_job("5", APRIL))
    assert "1 job file" in release("sync")
    assert bytes_read(store) == everything

    # Its sync compacts once there are many segments, and then resolves the segments' 4.
    compact_as_released(store, release)
    assert bytes_read(store) == dict.fromkeys("123", 60_000)
    assert by_id(store, "core_seconds") == dict.fromkeys("12345", 240)
    the_release_agrees()

    kpulse("sync", "--rebuild")
    assert bytes_read(store) == dict.fromkeys("12345", 60_000)


def test_syncs_correct_the_partial_profiles_that_the_first_release_stored(
    store, release, monkeypatch
):
    def sync_and_bill():
        said = kpulse_in_process("sync").stderr.partition("\n")[2]  # After "There is no Slurm".
        return said, by_id(
            store, "round((gpu_joules + coalesce(unsampled_gpu_joules, 0)) / 3.6e6, 1)"
        )

    def sampled_for_an_hour_of_ten(job_id):
        job = a_job(job_id, MARCH + int(job_id), 36_000)
        return store_run(store, job, gpus=[steady_gpu()], times=range(0, 3601, 20), complete=False)

    files = [sampled_for_an_hour_of_ten(job_id) for job_id in "123"]
    release("sync")
    release("import", "sacct", "-", dump="JobID|Start|Elapsed\n9|2026-03-01T00:00:00|01:00:00\n")
    sampled_for_an_hour_of_ten("4")
    release("sync")  # This one stays in a segment.
    away = files[2].rename(store / "away")
    monkeypatch.setattr("kempnerpulse.ledger.old_profiles._MOST_FILES", 2)

    said, kwh = sync_and_bill()
    assert kwh == {"1": 0.3, "2": 0.3, "3": 0.3, "4": 3, "9": None}
    assert ("2 runs may still" in said, files[2].name in said) == (True, True)
    assert sync_and_bill() == ("", {"1": 3, "2": 3, "3": 0.3, "4": 3, "9": None})
    away.rename(files[2])
    monkeypatch.setattr("kempnerpulse.ledger.old_profiles._RETRY_SECONDS", 0)
    assert sync_and_bill() == ("", {"1": 3, "2": 3, "3": 3, "4": 3, "9": None})
    segments = set(store.glob("ledger/v1/new/*"))
    sync(store)
    assert set(store.glob("ledger/v1/new/*")) == segments


def test_the_first_release_passes_over_origins_and_keeps_those_of_other_jobs(store, release):
    touched, untouched = (load(store, a_run(job_id)).made for job_id in "12")
    assert json.loads(release("accounts", "--format", "json"))[0]["runs"] == 2
    assert len(json.loads(release("jobs", "--all", "--format", "json"))) == 2
    reading_job(store, a_job("1", seconds=3600), step=600)
    release("sync")
    compact_as_released(store, release)
    refusal = kpulse("import", "undo", touched.id, status=1).stderr
    assert "the first release has since merged 1 of its jobs" in refusal
    kpulse_in_process("import", "undo", untouched.id)
    assert by_id(store, "core_seconds") == {"1": 14400}


def test_a_sync_corrects_a_shrunk_job_that_the_first_release_stored(store, release):
    dump = (
        "JobID|State|Start|ElapsedRaw|NCPUS|TotalCPU\n4|RESIZING|1772323200|7|2|00:05\n"
        "4.0|COMPLETED|1772323201|1|2|00:05\n4|COMPLETED|1772323200|22|1|00:00\n"
    )
    release("import", "sacct", "-", dump=dump)
    totals = "sum(core_seconds), sum(cpu_seconds)"
    assert ledger_rows(store, totals) == [(36, 10)]
    for compact in (False, True):
        sync(store, compact)
        assert ledger_rows(store, totals) == [(29, 5)]
