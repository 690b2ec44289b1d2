"""Accounting and profiles in one ledger: nothing lost, nothing counted twice."""

import gzip
import os
import pty
import random
import re
import subprocess
import tempfile
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.files import LedgerFiles
from kempnerpulse.ledger.queries import current_ledger
from kempnerpulse.ledger.rollup import Totals, roll_up
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.ledger.sync import _save_snapshot
from kempnerpulse.sources.sacct.query import History
from kempnerpulse.sources.slurm.controller import NodeState
from tests.support import KPULSE, assert_holds, kpulse, kpulse_json, public
from tests.support.runs import (
    DUMP,
    GIB,
    MARCH,
    a_job,
    a_run,
    load,
    steady_gpu,
    steady_host,
    store_run,
)

ADDITIVE = "core_hours", "gpu_hours", "energy_kwh", "co2_kg"


def rolled(store, keys=(), **selection):
    with current_ledger(Store(store), pytest.fail) as ledger:
        return roll_up(ledger, Settings(), keys, Selection(**selection))


def total(store, **selection):
    return Totals.of(rolled(store, **selection).values()).row()


def additive(rows):
    return [sum(row[key] or 0 for row in rows) for key in ADDITIVE]


RUNS = st.lists(
    st.builds(
        a_run,
        st.sampled_from(["1", "2", "3_1", "3_2", "4000"]),
        st.integers(-40, 40).map(lambda days: MARCH + days * 86400),
        st.sampled_from([0, 600, 86400, 40 * 86400]),
        raw_id=st.none(),
        account=st.sampled_from(["a", "b", None]),
        partition=st.sampled_from(["p", "q"]),
        gpus=st.integers(0, 2),
        gpu_model=st.just("a100"),
        cpu_seconds=st.none() | st.just(100.0),
    ),
    min_size=1,
    max_size=8,
    unique_by=lambda run: (run.id, run.start_unix_seconds),
)


@settings(max_examples=8)
@given(RUNS, st.integers(-45, 45))
@pytest.mark.slow
def test_periods_and_groups_add_up(runs, day):
    with tempfile.TemporaryDirectory() as store:
        load(store, *runs)
        store_run(store, a_job("9", MARCH + day * 86400 - 5000, 9000), gpus=[steady_gpu()], step=25)
        edge, whole = MARCH + day * 86400, total(store)
        expected = approx(additive([whole]))
        assert whole["runs"] == len(runs) + 1
        assert additive([total(store, until=edge), total(store, since=edge)]) == expected
        assert additive([t.row() for t in rolled(store, ["month"]).values()]) == expected
        groups = [t.row() for t in rolled(store, ["account", "gpu_model"]).values()]
        assert additive(groups) == expected
        assert sum(group["jobs"] for group in groups) == whole["jobs"]


@settings(max_examples=6)
@given(RUNS, st.randoms())
@pytest.mark.slow
def test_the_order_of_imports_does_not_matter(runs, shuffler):
    def snapshots(run):
        waiting = {"start_unix_seconds": None, "end_unix_seconds": None, "elapsed_seconds": 0}
        yield run._replace(state="PENDING", cpu_seconds=None, **waiting)
        yield run._replace(
            state="RUNNING", end_unix_seconds=None, elapsed_seconds=0, cpu_seconds=None
        )
        yield run._replace(cluster=None, cpu_seconds=None)
        yield run._replace(account=None)

    records = [record for run in runs for record in snapshots(run)]
    shuffler.shuffle(records)
    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as mixed:
        load(plain, *runs)
        for part in range(3):
            load(mixed, *records[part::3])
        expected, found = (rolled(store, ["account", "cluster"]) for store in (plain, mixed))
    assert {k: t.row() for k, t in found.items()} == {
        k: approx(t.row()) for k, t in expected.items()
    }


def test_batches_keep_a_jobs_facts_together(store, monkeypatch):
    monkeypatch.setattr("kempnerpulse.ledger.resolve._BATCH_FACTS", 3)
    tasks = [a_run(f"10_{n}", raw_id=str(50 + n)) for n in range(4)]
    by_raw_id = [a_run(task.raw_id) for task in tasks]
    load(store, *tasks, *(a_run(str(n)) for n in range(20, 27)), *by_raw_id)
    assert total(store)["runs"] == 11


@pytest.mark.parametrize("lacking", [("start",), ("start", "submit")])
def test_a_dump_without_times_adds_no_run(store, lacking):
    load(store, a_run())
    load(store, a_run(name="x", **{f"{time}_unix_seconds": None for time in (*lacking, "end")}))
    assert [(row["name"], row["core_hours"]) for row in kpulse_json("jobs", "--all")] == [("x", 4)]


def test_records_of_one_run_complete_each_other(store):
    load(store, a_run(seconds=60, state="RUNNING", gpus=2, allocated=True, cpu_seconds=1.0))
    load(store, a_run(account=None, gpus=None, cpus=None))
    (row,) = kpulse_json("accounts")
    assert (row["account"], row["core_hours"], row["gpu_hours"], row["cpu_efficiency"]) == (
        "physics",
        4,
        2,
        None,
    )
    load(store, a_run("2", cpus=4, allocated=True), a_run("2", cpus=8, allocated=False))
    assert total(store)["core_hours"] == 8


def test_undated_jobs_of_two_accounts_stay_apart(store):
    for account in "ab":
        load(store, a_run("42", start=None, account=account))
    assert total(store)["core_hours"] == 8
    assert "2 runs without a date" in kpulse("accounts", "--since", "2020").stderr


def test_the_rows_of_a_resized_job_share_their_start(store):
    load(
        store,
        a_run(seconds=1800, state="RESIZING", cpus=8),
        a_run(submit_unix_seconds=MARCH + 1800),
    )
    # Eight cores for half an hour, and four for the other half.
    assert [total(store)[key] for key in ("jobs", "runs", "core_hours")] == [1, 2, 6]


def test_the_same_dump_in_another_zone_is_refused(store):
    kpulse("import", "sacct", "-", input=DUMP)
    done = kpulse("import", "sacct", "-", "--timezone", "Europe/Oslo", input=DUMP, status=1)
    assert "starts +1 h apart" in done.stderr
    assert "leave out 1 run of unknown length" in kpulse("accounts").stdout


@pytest.mark.parametrize("rows", ["", "7.batch|physics|01:00:00\n7.0|physics|00:59:00\n"])
def test_a_dump_without_a_job_is_not_called_imported(store, rows):
    done = kpulse("import", "sacct", "-", input="JobID|Account|Elapsed\n" + rows, status=1)
    assert (done.stdout, "holds no job" in done.stderr) == ("", True)
    assert ("2 steps" in done.stderr, store.joinpath("ledger").exists()) == (bool(rows), False)


@pytest.mark.parametrize("start", [MARCH, None])
@pytest.mark.parametrize("order", [1, -1])
def test_an_array_is_not_counted_under_both_kinds_of_id(store, start, order):
    both = [a_run(f"10_{n}", start, raw_id=raw) for n, raw in enumerate(["11", "12", "10"])]
    by_id = [run._replace(raw_id=None) for run in both]
    by_raw_id = [run._replace(id=run.raw_id) for run in both]
    first, second = [by_id, by_raw_id][::order]
    load(store, *first)
    with pytest.raises(KpulseError, match="job 10 would count twice"):
        load(store, *second)
    assert total(store)["runs"] == 3
    if start:  # The remedy, after which either kind is matched.
        load(store, *both)
        load(store, *second)
        assert total(store)["runs"] == 3


def test_an_arrays_id_may_be_used_again(store):
    load(store, a_run("10_1", raw_id=None))
    load(store, a_run("10", MARCH + 400 * 86400))
    assert total(store)["runs"] == 2


@pytest.mark.parametrize("busy_days", [0, 3, 2000])
def test_the_first_sync_leaves_no_gap_and_hurries_over_empty_years(monkeypatch, busy_days):
    history, windows, began = History(str), [], MARCH - busy_days * 86400

    def window(start, end):
        windows.append((start, end))
        return [a_run()] * (end > began)

    monkeypatch.setattr(history, "_window", window)
    history.has_accounting = True
    list(history.runs(None, MARCH))
    starts, ends = zip(*sorted(windows), strict=True)
    assert (time.gmtime(starts[0]).tm_year, starts[1:], ends[-1]) == (2009, ends[:-1], MARCH)
    assert len(windows) <= 15 + busy_days / 64
    assert all(end - start <= 64 * 86400 for start, end in windows if end > began)


@pytest.mark.parametrize("command", ["import sacct -", "import gpu - --job-id 1", "sync"])
def test_a_named_store_that_is_closed_is_not_passed_over(config, tmp_path, command):
    config.write_text('user = "nobody"')
    (closed := tmp_path / "closed").mkdir(0o555)
    done = kpulse(*command.split(), "--store", closed, input=DUMP, status=1)
    assert re.search(f"write to (the store )?{closed}", done.stderr)
    assert not (tmp_path / "personal").exists()


def test_the_next_command_names_the_store(tmp_path):
    done = kpulse("import", "sacct", "-", "--store", other := tmp_path / "a b", input=DUMP)
    assert f"Next: kpulse accounts --store '{other}'" in done.stderr


def test_requeues_are_one_job_and_a_reused_id_is_two(store):
    load(
        store, a_run("8", seconds=7200, state="REQUEUED", cpus=1), a_run("8", MARCH + 9000, cpus=1)
    )
    load(
        store, a_run("42", MARCH - 9 * 365 * 86400, user="a", cpus=0), a_run("42", user="b", cpus=0)
    )
    assert [total(store)[key] for key in ("jobs", "runs", "core_hours")] == [3, 4, 3]
    assert total(store, since=MARCH + 8000)["jobs"] == 1


def test_a_profile_and_its_record_are_one_run(store):
    job = a_job("130", MARCH + 3, 3600, state=None, name=None, memory_bytes=None)
    store_run(store, job, host=steady_host(2), gpus=[steady_gpu(300, 0.25)])
    record = a_run(
        "123_7", raw_id="130", seconds=3000, gpus=1, name="x", state="TIMEOUT", cpu_seconds=1.0
    )
    load(store, record)
    for synced in (False, True):
        kpulse("sync") if synced else None
        (row,), (report,) = kpulse_json("accounts"), kpulse_json("report", "130")
        assert (row["runs"], row["core_hours"], row["idle_gpu_hours"]) == approx((1, 10 / 3, 0.625))
        assert (
            row["energy_kwh"]
            == row["failed_energy_kwh"]
            == approx(report["energy"]["total_joules"] / 3.6e6)
        )
        assert row["measured_energy_fraction"] == approx(0.3 / row["energy_kwh"])
        assert [report["job"][key] for key in ("id", "name", "state")] == ["123_7", "x", "TIMEOUT"]
        assert (report["profiled"], report["cpu"]["seconds"]) == (True, approx(7200))
    assert kpulse_json("report", "123_7") == [report]


def test_accounting_corrects_a_missed_last_reading(store):
    store_run(store, a_job(seconds=100), host=steady_host(2), times=[0, 30, 50], complete=False)
    load(store, a_run(seconds=100, cpu_seconds=300.0))
    (report,) = kpulse_json("report", "1")
    assert_holds(
        report["cpu"],
        {
            "seconds": 300,
            "efficiency": 0.75,
            "complete": True,
            "implausible": False,
        },
    )
    assert report["energy"]["cpu"]["joules"] == approx(3000)


def test_a_command_profiled_inside_a_job_is_not_billed_again(store):
    store_run(store, a_job(start=MARCH + 600, source="run"), host=steady_host())
    assert total(store)["runs"] == 1
    load(store, a_run())
    assert (total(store)["runs"], total(store)["core_hours"]) == (1, 4)


def test_a_report_from_accounting_alone(store):
    assert "line 5" in kpulse("import", "sacct", "-", input=DUMP).stderr
    (report,) = kpulse_json("report", "7")
    assert [report[key]["efficiency"] for key in ("cpu", "memory", "time")] == [0.5, 0.5, 0.5]
    assert report["energy"]["gpu"] == {"joules": 2 * 400 * 3600, "basis": "modelled"}
    assert (report["profiled"], report["memory"]["estimated"]) == (False, True)
    assert "NOT PROFILED" in kpulse("report", "7").stdout
    assert "not started" in kpulse("report", "8").stdout
    assert kpulse_json("report", "8")[0]["time"]["efficiency"] is None
    assert "not measured" in kpulse("report", "9").stdout


def test_a_pending_job_has_no_report_and_counts_once_it_has_run(store):
    load(store, a_run(start=None, seconds=0, state="PENDING", submit_unix_seconds=MARCH))
    assert "pending" in kpulse("report", "1", status=1).stderr
    store_run(store, a_job(start=MARCH + 500), host=steady_host(), complete=False)
    assert (total(store)["runs"], len(kpulse_json("report", "1"))) == (1, 1)


def test_a_long_import_shows_progress_on_a_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    (dump := tmp_path / "dump").write_text(
        "JobID|JobName\n" + "".join(f"{n}|{'x' * 900}\n" for n in range(1, 5000))
    )
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*KPULSE, "import", "sacct", dump], stderr=terminal, stdout=subprocess.DEVNULL
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # The terminal closes with the command.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert (process.returncode, b"Reading" in shown) == (0, True)


def test_snapshots_are_merged_and_none_is_lost(store, monkeypatch):
    monkeypatch.setattr("kempnerpulse.ledger.sync._MOST_SNAPSHOT_FILES", 2)
    node = NodeState("n1", "IDLE", ["gpu"], 2, 0, GIB, 0, 4, None, None)
    with Ledger(Store(store)) as ledger:
        for minute in range(5):
            _save_snapshot(ledger, "lab", [node], MARCH + 60 * minute)
        rows = ledger.db.sql(
            f"SELECT unix_seconds, partitions FROM '{ledger.files.nodes}/*/*.parquet'"
        ).fetchall()
    assert sorted(rows) == [(MARCH + 60 * minute, ["gpu"]) for minute in range(5)]
    assert len(list(store.glob("ledger/v1/nodes/*/*"))) == 1


def files_of(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def test_importing_again_or_importing_junk_changes_nothing(store, tmp_path):
    kpulse("import", "sacct", "-", input=DUMP)
    before = files_of(store)
    (tmp_path / "dump.gz").write_bytes(gzip.compress(DUMP.encode()))
    assert "all were in" in kpulse("import", "sacct", tmp_path / "dump.gz").stdout
    kpulse("import", "sacct", "-", input="name,price\nfig,2\n", status=1)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(DUMP.replace("7", "77").encode() * 2000)[:-9])
    kpulse("import", "sacct", tmp_path / "cut.gz", status=1)
    assert files_of(store) == before


@pytest.mark.slow
def test_kills_and_rivals_lose_nothing_and_double_nothing(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A killed command cannot clean up.
    for number in range(5):
        store_run(store, a_job(str(number + 1), seconds=3600, cpus=1), host=steady_host())
    commands = [["sync"], ["sync"]]
    for part in range(3):  # Neighbouring dumps share half of their jobs.
        rows = (
            f"{100 + n}|2026-0{1 + n % 4}-02T00:00:00|01:00:00|1\n"
            for n in range(200 * part, 200 * part + 400)
        )
        (dump := tmp_path / f"{part}.txt").write_text("JobID|Start|Elapsed|NCPUS\n" + "".join(rows))
        commands.append(["import", "sacct", dump])

    def start(command):
        return subprocess.Popen(
            [*KPULSE, *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )

    chance = random.Random(4)
    for command in commands * 3:
        # Killed just as it touches the ledger, which is when a kill can do harm.
        seen = set(store.glob("ledger/**/*"))
        with start(command) as process:
            while process.poll() is None and set(store.glob("ledger/**/*")) == seen:
                time.sleep(0.001)
            time.sleep(chance.choice([0, 0.005, 0.05, 0.15, 0.25]))
            process.kill()
        assert total(store)["core_hours"] in (5, 405, 605, 805)
    for process in [start(command) for command in commands]:
        assert process.wait() == 0, process.stderr.read()
        process.stderr.close()
    assert (total(store)["runs"], total(store)["core_hours"]) == (805, 805)


def test_the_loser_of_two_compactions_keeps_its_facts(store, monkeypatch):
    publish = LedgerFiles.publish

    def overtaken(folder, manifest):
        monkeypatch.undo()
        assert publish(folder, manifest | {"months": {}, "imported": []})
        return publish(folder, manifest)

    monkeypatch.setattr(LedgerFiles, "publish", overtaken)
    load(store, a_run())
    assert (total(store)["runs"], list(store.glob("ledger/v1/runs/*"))) == (1, [])


def test_replaced_files_go_after_their_grace(store, monkeypatch):
    for job_id in "123":
        load(store, a_run(job_id))
    assert len(list(store.glob("ledger/v1/runs/*"))) == 3
    monkeypatch.setattr("kempnerpulse.ledger.files._GRACE_SECONDS", -5)
    with Ledger(Store(store)) as ledger:
        ledger.files.sweep()
    assert (len(list(store.glob("ledger/v1/runs/*"))), total(store)["runs"]) == (1, 3)


def test_a_rebuild_recomputes_profiles_and_keeps_imports(store, monkeypatch):
    with monkeypatch.context() as wrong:  # As a release with a wrong formula would have stored it.
        wrong.setattr("kempnerpulse.summary.series.Gauge.mean", 0.123)
        store_run(store, a_job("1"), host=steady_host(), gpus=[steady_gpu(busy=0.5)])
    load(store, a_run("2"))
    kpulse("sync")
    before = total(store)
    assert "1 job file" in kpulse("sync", "--rebuild").stdout
    assert (before["gpu_efficiency"], total(store)["gpu_efficiency"]) == approx((0.123, 0.5))
    assert additive([total(store)]) == approx(additive([before]))


def test_a_damaged_or_newer_ledger_is_named(store):
    load(store, a_run())
    (month,) = store.glob("ledger/v1/runs/*")
    month.write_bytes(month.read_bytes()[:-20])
    assert month.name in kpulse("accounts", status=1).stderr
    (store / "ledger/v2").mkdir()
    assert "upgrade kpulse" in kpulse("accounts", status=1).stderr


def test_real_dumps_give_the_right_totals(store):
    sonar = "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,"
    sonar += "AveVMSize,ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,"
    sonar += "Reservation,Submit,Suspended,SystemCPU,TimelimitRaw,UserCPU,NodeList,Partition,"
    kpulse(
        "import",
        "sacct",
        public("sacct/sonar_2025_gpu.txt"),
        "--columns",
        sonar + "AllocTRES,Priority,JobName",
    )
    assert (len(kpulse_json("accounts")), total(store)["jobs"]) == (12, 122)
    assert total(store)["gpu_hours"] == approx(933.34, abs=0.01)

    xdmod = "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,"
    xdmod += "End,Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,"
    other = store / "other"
    kpulse(
        "import",
        "sacct",
        public("sacct/xdmod_phillips.log"),
        "--columns",
        xdmod + "NodeList,JobName",
        "--store",
        other,
    )
    assert (total(other)["jobs"], total(other)["core_hours"] * 3600) == (4285, approx(42_364_758))
    assert total(other, filters={"state": ["FAILED"]})["jobs"] == 1717
