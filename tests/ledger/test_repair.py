"""Whichever file a ledger loses, no total is wrong, and a repair restores what is still known."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner

from kempnerpulse.admin.doctor.ledger import check_ledger
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.cli import main
from kempnerpulse.core.config import load_settings
from kempnerpulse.ledger import rebuild
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.files import LedgerFiles
from tests.support import DATA, ROOT, kpulse_in_process
from tests.support.runs import (
    DUMP,
    MARCH,
    a_job,
    a_run,
    ledger_rows,
    load,
    steady_gpu,
    steady_host,
    store_run,
)
from tests.support.simulated_history import SimulatedHistory
from tests.support.sites import snapshot

APRIL = MARCH + 31 * 86400
ACCOUNTS = "accounts --by account,month"
OCCUPANCY = "analyze core-occupancy --resolution day --until 2026-03-02"
READERS = {"nodes": OCCUPANCY, "parents.json": "accounts --tree"}
OTHER_TOTALS = ("jobs --all", "report 2 4 5", "compare 2 5", "analyze gpus")


def answer(command):
    """A command's JSON, or None if it refuses, which it must do with a remedy."""
    done = CliRunner().invoke(main, [*command.split(), "--format", "json"], catch_exceptions=False)
    if done.exit_code:
        assert re.search("kpulse (verify --repair|sync)", done.stderr), done.stderr
        return None
    return json.loads(done.stdout)


def repair():
    result = answer("verify --repair")
    assert result["ok"], result
    return result["repaired"]


def compact(store):
    with Ledger(Store(store)) as ledger:
        ledger.compact(force=True)


def data_in(store):
    """The contents of every file, wherever it lies, apart from sync's state."""
    files = (path for path in store.rglob("*") if path.is_file() and "state" not in path.parts)
    return {path.read_bytes() for path in files}


def follow(heading, store):
    """Run the last block of commands under a heading of the manual's page."""
    section = (ROOT / "docs/verify.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    block = re.findall(r"(?s)```sh\n(.*?)```", section)[-1]
    variables = {"STORE": str(store), "BACKUP": str(store.with_name("back up"))}
    script = f'kpulse() {{ "{sys.executable}" -m kempnerpulse "$@"; }}\n{block}'
    subprocess.run(["sh", "-ec", script], env=os.environ | variables, check=True)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    """Where the first test keeps a copy of the store that it built, for the others."""
    return tmp_path_factory.mktemp("intact") / "store"


@pytest.fixture
def slurm(store, intact, monkeypatch):
    """The database behind a ledger with every kind of file, and runs from every source."""
    records = a_run("1"), a_run("2", APRIL, gpus=2), a_run("5", APRIL, account="biology")
    history = SimulatedHistory(monkeypatch, *records)
    monkeypatch.setattr("kempnerpulse.ledger.sync._save_snapshot", lambda *_: None)
    if intact.exists():
        shutil.copytree(intact, store, symlinks=True)
    else:
        fill(store, history)
        shutil.copytree(store, intact, symlinks=True)
    return history


def fill(store, history):
    later = history.records.pop()
    store_run(store, a_job("1", MARCH, 3600), host=steady_host(), gpus=[steady_gpu()], step=25)
    store_run(store, a_job("3", source="run", account="solo"), host=steady_host())
    kpulse_in_process("sync")
    compact(store)
    load(store, a_run("4", cluster="old", account="history"))
    history.records.append(later)
    store_run(store, a_job("6", APRIL, source="run", account="solo"), host=steady_host())
    kpulse_in_process("sync", "--since", "2026-04")
    snapshot(store, MARCH, ("MIXED", ["gpu"], 8))
    snapshot(store, MARCH + 1800, ("MIXED", ["gpu"], 2))


def contents(store):
    """All that a command's answer can depend on.

    It leaves out what a repair has moved aside, and the time at which it compared with Slurm.
    """
    found = {}
    for path in store.rglob("*"):
        if path.is_file() and "damaged" not in path.relative_to(store).parts:
            found[path] = path.read_bytes()
            if path.name == "comparisons.json":
                found[path] = re.sub(rb'"unix_seconds": [\d.]+', b"", found[path])
    return frozenset(found.items())


@pytest.mark.slow
def test_each_file_in_turn(slurm, store, intact):
    known = {}

    def ask(command):
        """Many repairs end in a store that has been asked already."""
        key = command, contents(store)
        if key not in known:
            known[key] = answer(command)
        return known[key]

    expected = {command: ask(command) for command in (ACCOUNTS, *OTHER_TOTALS, *READERS.values())}
    assert [row["runs"] for row in expected[ACCOUNTS]] == [1] * 6
    files = sorted(path for path in store.glob("ledger/**/*") if path.is_file())
    kinds = {path.relative_to(store / "ledger/v1").parts[0] for path in files}
    assert kinds >= {"imports", "manifests", "new", "nodes", "receipts", "runs", "state"}

    for path, harm in product([*files, Store(store).ledger_note], [Path.unlink, cut]):
        shutil.rmtree(store)
        shutil.copytree(intact, store, symlinks=True)
        if harm is cut and not path.stat().st_size:
            continue
        harm(path)
        before = data_in(store)
        # All commands load the runs alike, so the others are asked only if the first lacks some.
        commands = [ACCOUNTS, *(READERS[part] for part in path.parts if part in READERS)]
        answers = [ask(command) for command in commands]
        assert all(a in (None, expected[c]) for a, c in zip(answers, commands, strict=True)), path
        if answers[0] is None:  # Nor may a sync make the damage pass for the truth.
            assert "--repair" in kpulse_in_process("sync", status=1).stderr
            kpulse_in_process("verify", status=1)
            kpulse_in_process("dashboard", "-o", "-", status=1)
            assert all(ask(other) in (None, expected[other]) for other in OTHER_TOTALS), path

        lost = repair()["not_recovered"]
        assert data_in(store) >= before, path
        only_copy = path.match("v1/imports/*.parquet") or path.match("v1/nodes/*/*.parquet")
        assert len(lost) == only_copy, path
        for command in [ACCOUNTS] if only_copy else commands:
            assert ask(command) == expected[command], path


@pytest.mark.parametrize(
    "lost", ["manifests", "runs", "new", "manifests receipts state", "new receipts"]
)
def test_a_whole_directory(slurm, store, lost):
    expected = answer(ACCOUNTS)
    for name in lost.split():
        shutil.rmtree(store / "ledger/v1" / name)
    before = data_in(store)
    assert answer(ACCOUNTS) is None
    assert repair()["not_recovered"] == []
    assert answer(ACCOUNTS) == expected
    assert data_in(store) >= before


@pytest.mark.parametrize("lost", ["ledger", "ledger/v1"])
def test_the_whole_ledger(slurm, store, tmp_path, lost):
    expected = [row for row in answer(ACCOUNTS) if row["account"] != "history"]  # An import's.
    shutil.rmtree(store / lost)
    (dump := tmp_path / "dump").write_text(DUMP)
    for command in ("accounts", "jobs --all", "report 2", "sync", f"import sacct {dump}", "verify"):
        done = kpulse_in_process(*command.split(), status=1)
        assert "shows that there was a ledger" in done.output, command
    assert not (store / lost).exists()
    assert [check.status for check in check_ledger(Store(store))] == ["failed"]
    (loss,) = repair()["not_recovered"]
    assert "snapshots of the nodes, imports" in loss
    assert answer(ACCOUNTS) == expected


def test_the_documented_fresh_start(store):
    load(store, a_run("1"))
    store_run(store, a_job("2"), host=steady_host())
    follow("Start afresh", store)
    assert [row["id"] for row in answer("jobs --all")] == ["2"]


@pytest.mark.parametrize("lost", ["ledger/v1/state", "ledger/v1/runs/*", "ledger"])
def test_a_rebuild_outlasts_a_loss(store, monkeypatch, lost):
    def doubled(path):
        """As if today's formulas gave twice the energy of those that sealed the file."""
        summary = read_summary(path)
        summary["hourly"]["amounts"]["gpu_joules"][0] *= 2
        return summary

    store_run(store, a_job("1"), gpus=[steady_gpu()])
    kpulse_in_process("sync")
    compact(store)
    first = answer(ACCOUNTS)
    monkeypatch.setattr(rebuild, "resummarise", doubled)
    rebuild.begin_rebuild(load_settings())
    rebuild.rebuild_shard(load_settings(), 1, 0)
    compact(store)
    expected = answer(ACCOUNTS)
    assert expected != first
    newest = max(store.glob(lost), key=lambda path: path.stat().st_mtime_ns)
    newest.rename(store.with_name("lost"))
    if answer(ACCOUNTS) is None:
        repair()
    assert answer(ACCOUNTS) == expected
    kpulse_in_process("sync")
    assert answer(ACCOUNTS) == expected


def test_the_first_releases_ledger_without_its_manifest(store):
    shutil.copytree(DATA / "formats/1/store", store)
    expected = answer("jobs --all")
    (store / "ledger/v1/manifests/1.json").unlink()
    assert repair()["not_recovered"] == []
    assert answer("jobs --all") == expected


def test_the_first_releases_newest_manifest_is_missed_by_its_months(store):
    shutil.copytree(DATA / "formats/1-more/compacted-ledger", store / "ledger")
    expected = answer("jobs --all")
    (store / "ledger/v1/manifests/1.json").write_text('{"number": 1, "months": {}, "imported": []}')
    kpulse_in_process("verify")
    (store / "ledger/v1/manifests/2.json").unlink()
    assert "no manifest leads to" in kpulse_in_process("verify", status=1).stdout
    repair()
    assert answer("jobs --all") == expected


def test_an_undone_import_stays_undone(store):
    load(store, a_run("1"))
    load(store, a_run("2"))
    kpulse_in_process("import", "undo", answer("import list")[0]["id"])
    for path in [*store.glob("ledger/v1/imports/*.undone"), *store.glob("ledger/v1/manifests/*")]:
        path.unlink()
    assert repair()["not_recovered"] == []
    assert ([row["id"] for row in answer("jobs --all")], len(answer("import list"))) == (["2"], 1)


def test_a_repair_says_what_it_could_not_recover_and_doctor_repeats_it(store, monkeypatch):
    slurm = SimulatedHistory(monkeypatch, a_run("1", APRIL), a_run("2", APRIL + 86400))
    kpulse_in_process("sync")
    compact(store)
    del slurm.records[0]  # Purged.
    (april,) = store.glob("ledger/v1/runs/2026-04-*")
    cut(april)
    text = kpulse_in_process("verify", "--repair").stdout
    assert "Could not recover:\n  1 of the 2 runs that began in 2026-04." in text
    (moved,) = store.glob("ledger/v1/damaged/*/runs/*")
    assert (moved.name, str(moved.parents[1]) in text) == (april.name, True)
    (check,) = (check for check in check_ledger(Store(store)) if check.remedy)
    assert "2 runs that began in 2026-04" in check.message


def test_a_repair_says_what_went_with_the_steps_that_slurm_has_purged(store, monkeypatch):
    measured = {"cpu_seconds": 5400.0, "memory_peak_bytes": 1 << 30}
    slurm = SimulatedHistory(monkeypatch, a_run("1", **measured), a_run("2", **measured))
    kpulse_in_process("sync")
    compact(store)
    slurm.change("1", cpu_seconds=None, memory_peak_bytes=None)
    shutil.rmtree(store / "ledger/v1/runs")
    cpu_time, memory = repair()["not_recovered"]
    assert cpu_time.startswith("1.50 of the 3.00 hours of CPU time of the runs that began in 2026")
    assert memory == "The peak memory of 1 run that began in 2026-03."


@pytest.mark.parametrize("lost", ["manifests runs", "manifests runs receipts"])
def test_months_that_are_lost_with_their_manifests_are_not_passed_over(slurm, store, lost):
    expected = answer(ACCOUNTS)
    for name in lost.split():
        shutil.rmtree(store / "ledger/v1" / name)
    assert answer(ACCOUNTS) is None
    (loss,) = repair()["not_recovered"]
    assert "No manifest is left" in loss
    assert answer(ACCOUNTS) == expected


@pytest.mark.parametrize(("until", "ids"), [([], "234"), (["--until", "50d"], "24")])
def test_runs_that_a_repair_added_from_before_the_first_sync_come_back(
    store, monkeypatch, until, ids
):
    ages_days = {"1": 300, "2": 100, "3": 20, "4": 2}
    now = round(time.time())
    SimulatedHistory(monkeypatch, *(a_run(n, now - days * 86400) for n, days in ages_days.items()))
    kpulse_in_process("sync", "--since", "5d")
    kpulse_in_process("verify", "--repair", "--since", "200d", *until)
    compact(store)
    shutil.rmtree(store / "ledger/v1/runs")
    assert repair()["not_recovered"] == []
    assert ledger_rows(store, "id") == [(job_id,) for job_id in ids]


def test_a_repair_keeps_to_the_months_that_the_first_release_synced(store, monkeypatch):
    ages_days = {"1": 300, "2": 100, "3": 2}
    now = round(time.time())
    SimulatedHistory(monkeypatch, *(a_run(n, now - days * 86400) for n, days in ages_days.items()))
    kpulse_in_process("sync", "--since", "110d")
    compact(store)
    (store / "ledger/v1/state/since.json").unlink()  # That release did not write it.
    min(store.glob("ledger/v1/runs/*")).unlink()
    assert repair()["not_recovered"] == []
    assert ledger_rows(store, "id") == [("2",), ("3",)]


def test_one_repair_mends_an_old_manifest_that_named_undone_jobs(store):
    kpulse_in_process("import", "undo", load(store, a_run()).made.id)
    cut(store / "ledger/v1/manifests/1.json")
    assert repair()["not_recovered"] == []
    assert ledger_rows(store) == []


def test_a_repair_without_slurm_leaves_its_history_to_the_next_sync(slurm, store):
    expected = answer(ACCOUNTS)
    shutil.rmtree(store / "ledger/v1/new")
    command = [sys.executable, "-m", "kempnerpulse", "verify", "--repair"]
    assert "Accounting of the cluster lab" in subprocess.check_output(command, text=True)
    kpulse_in_process("sync")
    assert answer(ACCOUNTS) == expected


def test_an_unfinished_repair_is_refused_and_can_be_repeated(slurm, store):
    expected = answer(ACCOUNTS)
    shutil.rmtree(store / "ledger/v1/runs")
    slurm.down = True
    assert "when Slurm answers" in kpulse_in_process("verify", "--repair", status=1).stderr
    assert "repair has not finished" in kpulse_in_process("accounts", status=1).stderr
    slurm.down = False
    assert repair()["not_recovered"] == []
    assert answer(ACCOUNTS) == expected


@pytest.mark.parametrize("pattern", ["runs/2026-04-*", "new/*", "nodes/*/*", "imports/*.parquet"])
@pytest.mark.parametrize("readable", [False, True])
def test_verify_reads_every_byte(slurm, store, pattern, readable):
    path = next(store.glob(f"ledger/v1/{pattern}"))
    data = path.read_bytes()
    if readable:
        path.write_bytes(data.replace(b"DuckDB", b"DuckDC"))
    else:  # As with the first release's files, only reading it can show this.
        path.write_bytes(data[:4] + bytes(200) + data[204:])
        LedgerFiles(Store(store)).receipts.drop([path])
    done = kpulse_in_process("verify", "--format", "json", status=1)
    assert [damaged["file"] for damaged in json.loads(done.stdout)["damaged"]] == [str(path)]
    repair()


def test_job_files_that_the_ledger_lacks_are_named(store):
    kept, cut_short = (store_run(store, a_job(n), host=steady_host()) for n in "12")
    cut(cut_short)
    kpulse_in_process("sync")
    for name in ("new", "receipts/new"):  # As if the first release had written the segment.
        shutil.rmtree(store / "ledger/v1" / name)
    text = kpulse_in_process("verify", status=1).stdout
    assert f"missing from the ledger (1 of 2):\n  {kept.relative_to(store)}\n" in text
    assert f"are not in the ledger (1 of 2):\n  {cut_short} is" in text
    text = kpulse_in_process("verify", "--repair", status=1).stdout
    assert ("missing from" in text, f"{cut_short} is" in text) == (False, True)
    assert "--repair" not in kpulse_in_process("verify", status=1).stdout  # It would not help.
    assert [row["id"] for row in answer("jobs --all")] == ["1"]


def test_the_documented_backup_can_be_made_again(store):
    for job_id in "12":
        load(store, a_run(job_id))
        follow("Back up", store)
    assert ledger_rows(store.with_name("back up"), "id") == [("1",), ("2",)]


@pytest.mark.parametrize("lost", ["ledger/v1/manifests", "ledger", "."])
def test_the_documented_backup_and_restore(store, lost):
    load(store, a_run("1"))
    store_run(store, a_job("20_1", raw_id="21"), host=steady_host())
    snapshot(store, MARCH, ("MIXED", ["gpu"], 8))
    kpulse_in_process("sync")
    follow("Back up", store)
    if lost != ".":  # A job that ends after the backup is kept.
        store_run(store, a_job("3"), host=steady_host())
        kpulse_in_process("sync")
    expected = [answer(command) for command in ("jobs --all", "report 20_1", OCCUPANCY)]
    shutil.rmtree(store / lost)
    follow("Restore", store)
    assert [answer(command) for command in ("jobs --all", "report 20_1", OCCUPANCY)] == expected
