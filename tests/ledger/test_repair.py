"""Whichever file a ledger loses, no total is wrong, and a repair restores what is still known."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from kempnerpulse.admin.doctor.ledger import check_ledger
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.cli import main
from kempnerpulse.ledger.database import Ledger
from tests.support import DATA, ROOT, kpulse_in_process
from tests.support.runs import MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run
from tests.support.simulated_history import SimulatedHistory
from tests.support.sites import snapshot

APRIL = MARCH + 31 * 86400
ACCOUNTS = "accounts --by account,month"
OCCUPANCY = "analyze core-occupancy --resolution day --until 2026-03-02"
READERS = {"nodes": OCCUPANCY, "parents.json": "accounts --tree"}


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


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture
def slurm(store, monkeypatch):
    """The database behind a ledger with every kind of file, and runs from every source."""
    history = SimulatedHistory(monkeypatch, a_run("1"), a_run("2", APRIL, gpus=2))
    monkeypatch.setattr("kempnerpulse.ledger.sync._save_snapshot", lambda *_: None)
    store_run(store, a_job("1", MARCH, 3600), host=steady_host(), gpus=[steady_gpu()], step=25)
    store_run(store, a_job("3", source="run", account="solo"), host=steady_host())
    kpulse_in_process("sync")
    compact(store)
    load(store, a_run("4", cluster="old", account="history"))
    history.records.append(a_run("5", APRIL, account="biology"))
    store_run(store, a_job("6", APRIL, source="run", account="solo"), host=steady_host())
    kpulse_in_process("sync", "--since", "2026-04")
    snapshot(store, MARCH, ("MIXED", ["gpu"], 8))
    snapshot(store, MARCH + 1800, ("MIXED", ["gpu"], 2))
    return history


@pytest.mark.parametrize("harm", [Path.unlink, cut])
def test_each_file_in_turn(slurm, store, tmp_path, harm):
    expected = {command: answer(command) for command in (ACCOUNTS, *READERS.values())}
    assert [row["runs"] for row in expected[ACCOUNTS]] == [1] * 6
    intact = shutil.copytree(store, tmp_path / "intact", symlinks=True)
    files = sorted(path for path in store.glob("ledger/**/*") if path.is_file())
    kinds = {path.relative_to(store / "ledger/v1").parts[0] for path in files}
    assert kinds >= {"imports", "manifests", "new", "nodes", "receipts", "runs", "state"}

    for path in files:
        shutil.rmtree(store)
        shutil.copytree(intact, store, symlinks=True)
        if harm is cut and not path.stat().st_size:
            continue
        harm(path)
        before = data_in(store)
        # All commands load the runs alike, so beside one of them, only the file's own reader runs.
        commands = [ACCOUNTS, *(READERS[part] for part in path.parts if part in READERS)]
        answers = [answer(command) for command in commands]
        assert all(a in (None, expected[c]) for a, c in zip(answers, commands, strict=True)), path
        if answers[0] is None:  # Nor may a sync make the damage pass for the truth.
            assert "--repair" in kpulse_in_process("sync", status=1).stderr
            kpulse_in_process("verify", status=1)

        lost = repair()["not_recovered"]
        assert data_in(store) >= before, path
        kind = path.relative_to(store / "ledger/v1").parts[0]
        only_copy = kind in ("nodes", "imports") and path.suffix == ".parquet"
        assert len(lost) == only_copy, path
        for command in [ACCOUNTS] if only_copy else commands:
            assert answer(command) == expected[command], path


@pytest.mark.parametrize("lost", ["manifests", "runs", "new", "manifests receipts state"])
def test_a_whole_directory(slurm, store, lost):
    expected = answer(ACCOUNTS)
    for name in lost.split():
        shutil.rmtree(store / "ledger/v1" / name)
    before = data_in(store)
    assert answer(ACCOUNTS) is None
    assert repair()["not_recovered"] == []
    assert answer(ACCOUNTS) == expected
    assert data_in(store) >= before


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


@pytest.mark.parametrize("pattern", ["runs/2026-04-*", "new/*", "nodes/*/*"])
def test_verify_reads_every_byte(slurm, store, pattern):
    path = next(store.glob(f"ledger/v1/{pattern}"))
    data = path.read_bytes()
    path.write_bytes(data[:4] + bytes(200) + data[204:])
    done = kpulse_in_process("verify", "--format", "json", status=1)
    assert [damaged["file"] for damaged in json.loads(done.stdout)["damaged"]] == [str(path)]
    repair()


def test_job_files_that_the_ledger_lacks_are_named(store):
    kept, cut_short = (store_run(store, a_job(n), host=steady_host()) for n in "12")
    cut(cut_short)
    kpulse_in_process("sync")
    for name in ("new", "receipts"):  # As if the first release had written the segment.
        shutil.rmtree(store / "ledger/v1" / name)
    text = kpulse_in_process("verify", status=1).stdout
    assert ("lacks 2 of" in text, kept.name in text, f"{cut_short} is" in text) == (True,) * 3
    assert "lacks 1 of" in kpulse_in_process("verify", "--repair", status=1).stdout
    assert [row["id"] for row in answer("jobs --all")] == ["1"]


@pytest.mark.parametrize("lost", ["ledger/v1/manifests", "."])
def test_the_documented_backup_and_restore(store, tmp_path, lost):
    def follow(block):
        variables = {"STORE": str(store), "BACKUP": str(tmp_path / "back up")}
        script = f'kpulse() {{ "{sys.executable}" -m kempnerpulse "$@"; }}\n{block}'
        subprocess.run(["sh", "-ec", script], env=os.environ | variables, check=True)

    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/verify.md").read_text())
    back_up, restore = (block for block in blocks if '"$BACKUP' in block)
    load(store, a_run("1"))
    store_run(store, a_job("20_1", raw_id="21"), host=steady_host())
    snapshot(store, MARCH, ("MIXED", ["gpu"], 8))
    kpulse_in_process("sync")
    follow(back_up)
    if lost != ".":  # A job that ends after the backup is kept.
        store_run(store, a_job("3"), host=steady_host())
        kpulse_in_process("sync")
    expected = [answer(command) for command in ("jobs --all", "report 20_1", OCCUPANCY)]
    shutil.rmtree(store / lost)
    follow(restore)
    assert [answer(command) for command in ("jobs --all", "report 20_1", OCCUPANCY)] == expected
