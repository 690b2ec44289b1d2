"""`kpulse prune --delete` and `kpulse forget`."""

import json
import os
import shutil
import sys
import time

import duckdb
import pytest

from kempnerpulse.archive.jobfile import prune
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.node.pending_parts import PendingParts
from kempnerpulse.archive.store.live import live_file, write_live
from kempnerpulse.archive.store.live_commands import command_file, write_command
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.user_index import index_run
from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.ledger import forget
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.new_job_files import first_profile
from kempnerpulse.ledger.rebuild import finish_rebuild
from kempnerpulse.ledger.verify import verify
from tests.support import kpulse_in_process
from tests.support.bills import RATES, adjust, as_json, bills, close, in_every_format
from tests.support.runs import (
    MARCH,
    a_job,
    a_run,
    ledger_rows,
    load,
    steady_gpu,
    steady_host,
    store_run,
    write_part,
)
from tests.support.simulated_history import SimulatedHistory

NAME, SECRET = "zelda", "secret-project"
HERS = {"user": NAME, "uid": 61001, "name": SECRET}


def profiled(store, job_id, start=MARCH, **facts):
    job = a_job(job_id, start, 3600, gpus=1, **facts)
    path = store_run(store, job, host=steady_host(), gpus=[steady_gpu()], step=20)
    index_run(Store(store), job, path, private=False)
    return path


def links(store):
    return [path for path in store.rglob("*") if path.is_symlink()]


def holders(store, word):
    """The files outside bills/ that hold a word, also in compressed columns."""
    found = []
    for path in store.rglob("*"):
        if path.is_file() and "bills" not in path.parts:
            is_table = path.suffix == ".parquet"
            text = (
                duckdb.sql(f"SELECT t::VARCHAR FROM '{path}' t").fetchall()
                if is_table
                else path.read_bytes()
            )
            found += [path] * (word in str(text))
    return found


def test_deleted_files_leave_statements_and_reports_as_they_were(store, config):
    config.write_text(RATES)
    old = profiled(store, "5", id="4_1", uid=61001)
    recent = profiled(store, "6", time.time() - 7200, uid=61002)
    assert (
        "Run `kpulse sync` first"
        in kpulse_in_process("prune", "--older-than", "2d", "--delete", status=1).stderr
    )
    kpulse_in_process("sync")
    statement, (before,) = as_json("accounts"), as_json("report", "4_1")

    assert as_json("prune", "--older-than", "2d", "--delete", "--dry-run")["files"][0][
        "file"
    ] == str(old)
    assert old.exists()
    assert (
        "Deleted 1 job file" in kpulse_in_process("prune", "--older-than", "2d", "--delete").stdout
    )
    assert not old.exists()
    assert {link.resolve() for link in links(store)} == {recent}

    kpulse_in_process("sync", "--rebuild")
    kpulse_in_process("verify")
    assert as_json("accounts") == statement
    (after,) = as_json("report", "4_1")
    assert after["job_file_missing"]
    for part, key in (
        ("energy", "total_joules"),
        ("energy", "measured_fraction"),
        ("cost", "total"),
        ("gpu", "busy_fraction"),
        ("cpu", "efficiency"),
        ("memory", "peak_bytes"),
    ):
        assert after[part][key] == pytest.approx(before[part][key])
    for output_format in ("text", "html"):
        said = kpulse_in_process("report", "4_1", "--format", output_format).stdout
        assert "FROM THE LEDGER" in said
        assert "NOT PROFILED" not in said


def test_nothing_is_deleted_while_the_ledger_is_damaged(store):
    path = profiled(store, "5")
    kpulse_in_process("sync", "--rebuild")
    (month,) = store.glob("ledger/v1/runs/*.parquet")
    data = bytearray(month.read_bytes())
    data[100] ^= 1
    month.write_bytes(data)
    kpulse_in_process("prune", "--older-than", "2d", "--delete", status=1)
    kpulse_in_process("forget", "ada", status=1)
    assert path.exists()


def test_a_file_that_cannot_shrink_is_tried_once(store, monkeypatch):
    store_run(store, a_job("1", MARCH, 20), host=steady_host())
    tried, rewrite = [], prune._rewrite
    monkeypatch.setattr(
        prune, "_rewrite", lambda *given: (tried.append(given[-1]), rewrite(*given))
    )
    for options in (["--interval", 1], ["--interval", 1], ["--drop"]):
        kpulse_in_process("prune", "--older-than", "2d", *options)
    assert tried == [1, None]


def test_a_forgotten_name_is_nowhere_and_no_sync_import_or_repair_brings_it_back(
    store, config, monkeypatch
):
    config.write_text(RATES)
    recently = int(time.time()) - 7200
    records = [a_run("1", recently, gpus=1, group=NAME, **HERS), a_run("2", recently, user="bob")]
    slurm = SimulatedHistory(monkeypatch, *records)
    profiled(store, "1", recently, **HERS)
    bobs = profiled(store, "2", recently, user="bob", uid=61002)
    dump = [a_run("3", **HERS), a_run("4", user="bob"), records[0]]
    load(store, *dump)
    kpulse_in_process("sync")
    profiled(store, "7", MARCH + 9999, **HERS)  # No sync has read this one.
    statement = as_json("accounts")

    planned = as_json("forget", NAME, "--dry-run")
    assert (planned["runs"], planned["job_files"]) == (3, 2)
    assert holders(store, NAME)
    pseudonym = as_json("forget", NAME)["pseudonym"]

    for command in (
        ["accounts"],
        ["sync", "--since", "2026-01"],
        ["verify"],
        ["verify", "--repair"],
    ):
        kpulse_in_process(*command)
        assert holders(store, NAME) == holders(store, SECRET) == []
        assert as_json("accounts") == [pytest.approx(row) for row in statement]
    assert list(store.glob("jobs/*/*/*.h5")) == [bobs]
    assert not (store / "users/61001").exists()
    assert {row["user"] for row in as_json("accounts", "--by", "user")} == {"bob", pseudonym}

    load(store, *dump[:2])
    assert holders(store, NAME) == []
    for made in as_json("import", "list"):
        kpulse_in_process("import", "undo", made["id"])
    assert as_json("forget", NAME)["pseudonym"] == pseudonym

    slurm.records.append(a_run("9", time.time() + 61, 1, **HERS))  # Whoever has the login next.
    load(store, slurm.records[-1])
    assert [run["id"] for run in as_json("jobs", "--user", NAME)] == ["9"]


def test_closed_months_keep_the_name_and_need_no_correction(store, config):
    config.write_text(RATES)
    load(store, a_run("1", **HERS), a_run("2", **HERS), a_run("3", user="bob"))
    adjust("2026-03", "law", "--job", 2)
    close("2026-03")
    march = in_every_format("2026-03")
    done = as_json("forget", NAME)
    assert done["closed_months"] == ["2026-03"]
    assert in_every_format("2026-03") == march
    assert bills("2026-04") == {}

    load(store, a_run("4", **HERS))
    (line,) = bills("2026-04")["physics"]["lines"]
    assert (line["user"], line["jobs"], line["amount"]) == (done["pseudonym"], ["4"], 2)


def test_a_misspelt_or_still_active_user_is_refused(store):
    load(store, a_run("1", state="RUNNING", end_unix_seconds=None, **HERS))
    assert "no job of 'zleda'" in kpulse_in_process("forget", "zleda", status=1).stderr
    assert "had not ended" in kpulse_in_process("forget", NAME, status=1).stderr
    assert json.dumps(as_json("jobs", "--all")).count(NAME) == 1


def test_a_late_node_adds_no_second_run_on_a_private_site(store):
    job = a_job("1", nodes=["n1", "n2"], uid=61001)
    for node in job["nodes"]:
        pending = PendingParts.of(Store(store), job)
        pending.path.mkdir(parents=True)
        write_part(pending.part(node), job, node, host=steady_host())
        pending.finish(Settings(store=str(store), private=True), lambda _: None)
        kpulse_in_process("sync")
    assert ledger_rows(store, "core_seconds, cpu_seconds") == [(240, 240)]


def partial(store, job_id, **facts):
    """A run on two nodes, of which one has reported. Returns its job, and its file."""
    job = a_job(job_id, nodes=["n1", "n2"], **facts)
    part = write_part(store.parent / "n1.part", job, host=steady_host())
    return job, Parts([part]).publish(job, Store(store), private=False)


def test_a_partial_file_that_a_crash_left_goes_with_the_whole_one(store):
    jobs = [partial(store, "1", **HERS)[0], partial(store, "2")[0]]
    kpulse_in_process("sync")
    for job in jobs:
        store_run(store, job, host=steady_host())
    assert as_json("forget", NAME)["job_files"] == 2
    assert holders(store, NAME) == []
    kpulse_in_process("prune", "--older-than", "2d", "--delete")
    assert list(store.glob("jobs/*/*/*.h5")) == []


def test_a_whole_file_is_not_deleted_while_the_ledger_has_only_the_partial_one(store):
    job, _ = partial(store, "1")
    kpulse_in_process("sync")
    whole = store_run(store, job, host=steady_host())
    kpulse_in_process("prune", "--older-than", "2d", "--delete", status=1)
    assert list(store.glob("jobs/*/*/*.h5")) == [whole]


def test_a_job_file_that_has_only_the_uid_is_forgotten(store):
    profiled(store, "1", **HERS | {"user": None})
    load(store, a_run("1", **HERS))
    assert as_json("forget", NAME)["job_files"] == 1
    assert holders(store, SECRET) == []


def test_forgetting_a_moved_jobs_new_owner_spares_the_first(store):
    path = profiled(store, "1", **HERS)
    load(store, a_run("1", user="robin"))
    kpulse_in_process("forget", "robin")
    assert {link.resolve() for link in links(store)} == {path}


def test_a_killed_forgetting_is_finished_though_the_ledger_has_lost_the_uid(store, monkeypatch):
    profiled(store, "1", **HERS)
    (store / "stacks/61001").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(forget, "_remove_files", lambda *_: sys.exit(137))
        kpulse_in_process("forget", NAME, status=137)
    kpulse_in_process("forget", NAME)
    assert list(store.glob("*/61001")) == []


def test_what_dead_nodes_and_commands_left_of_a_forgotten_user_goes(store):
    part = {"node": read_summary(profiled(store, "1", **HERS))["nodes"][0]}
    for job in (a_job("2", **HERS), a_job("3")):
        write_live(live_file(Store(store), job, "n1"), job, part, private=False)
        command = {"format_version": 1, "job": job, "part": None, "stale_after_unix_seconds": 0}
        write_command(command_file(Store(store), job, 1), command, private=False)
    kpulse_in_process("forget", NAME)
    assert holders(store, NAME) == []
    assert len(holders(store, '"ada"')) == 2


def test_a_user_is_not_forgotten_while_a_run_waits_for_a_node(store):
    load(store, a_run("1", **HERS), a_run("2"))
    job = a_job("1", nodes=["n1", "n2"], **HERS)
    pending = PendingParts.of(Store(store), job)
    pending.path.mkdir(parents=True)
    write_part(pending.part("n1"), job, host=steady_host())
    assert "waits for a node" in kpulse_in_process("forget", NAME, status=1).stderr
    kpulse_in_process("forget", "ada")
    os.utime(pending.path, (0, 0))
    kpulse_in_process("sync")
    kpulse_in_process("forget", NAME)
    assert holders(store, NAME) == []


def test_what_a_killed_compaction_left_of_a_forgotten_user_is_named(store):
    load(store, a_run("1", **HERS), a_run("2"))
    (month,) = store.glob("ledger/v1/runs/*.parquet")
    stray = shutil.copy(month, month.with_name("2026-03-0123456789abcdef.parquet"))
    assert as_json("forget", NAME)["left"] == [str(stray)]
    assert holders(store, NAME) == [stray]


def test_a_repair_says_that_it_lost_the_measurements_of_deleted_files(store, monkeypatch):
    record = a_run("1", gpus=1, cpu_seconds=7200, memory_peak_bytes=2**31)
    SimulatedHistory(monkeypatch, record)
    profiled(store, "1")
    kpulse_in_process("sync", "--since", "2026-01")
    finish_rebuild(load_settings())
    kpulse_in_process("prune", "--older-than", "2d", "--delete")
    for month in store.glob("ledger/v1/runs/*.parquet"):
        month.unlink()
    (loss,) = verify(load_settings(), None, None, mend=True)["repaired"]["not_recovered"]
    assert "measured of 1 run" in loss


def test_a_moved_and_shifted_job_stays_one_run_when_its_user_is_forgotten(store, monkeypatch):
    SimulatedHistory(monkeypatch, a_run("1", MARCH + 3 * 3600, user="robin", name=SECRET))
    profiled(store, "1", **HERS)
    kpulse_in_process("sync", "--since", "2026-01")
    kpulse_in_process("forget", NAME)
    assert ledger_rows(store, "user, file IS NOT NULL") == [("robin", True)]


def test_a_closed_month_that_has_only_the_uid_is_listed(store, config):
    config.write_text(RATES)
    profiled(store, "1", **HERS)
    load(store, a_run("1", **HERS | {"user": "61001"}))  # Slurm's word for a login that is gone.
    close("2026-03")
    assert as_json("forget", NAME)["closed_months"] == ["2026-03"]
    assert bills("2026-04") == {}


def test_a_file_is_not_deleted_before_the_first_releases_record_is_corrected(store):
    path = profiled(store, "1")
    record = first_profile(str(path.relative_to(store / "jobs")), read_summary(path))
    with Ledger(Store(store)) as ledger:
        ledger.add_profiles([record | {"judged_gpus": None}])
        ledger.save()
    kpulse_in_process("prune", "--older-than", "2d", "--delete", status=1)
    kpulse_in_process("sync")
    assert "Deleted 1" in kpulse_in_process("prune", "--older-than", "2d", "--delete").stdout
