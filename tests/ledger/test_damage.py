"""A ledger that has lost a file refuses, names the remedy, and deletes nothing."""

import json
import shutil

import pytest

from kempnerpulse.admin.doctor.ledger import check_ledger
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.files import LedgerFiles
from tests.support import DATA, kpulse_in_process
from tests.support.runs import DUMP, MARCH, a_job, a_run, load, steady_host, store_run
from tests.support.sites import snapshot

REMEDY = "kpulse verify --repair"
APRIL = MARCH + 31 * 86400
OCCUPANCY = "analyze core-occupancy --resolution day"


def fill(store):
    """Two months, a segment and a snapshot."""
    load(store, a_run("1"), a_run("2", APRIL))
    store_run(store, a_job("3"), host=steady_host())
    kpulse_in_process("sync", "--store", store)
    snapshot(store, MARCH, ("MIXED", ["gpu"], 8))


def rows(command, *more):
    return json.loads(kpulse_in_process(*command.split(), *more, "--format", "json").stdout)


def refusal(command, *more):
    message = kpulse_in_process(*command.split(), *more, status=1).stderr
    assert REMEDY in message
    return message


def contents(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr("kempnerpulse.ledger.files._GRACE_SECONDS", -5)


@pytest.fixture
def dump(tmp_path):
    (path := tmp_path / "dump").write_text(DUMP)
    return path


@pytest.mark.parametrize("of_the_release", [False, True])
def test_lost_manifests_are_refused_and_nothing_is_deleted(store, dump, no_grace, of_the_release):
    if of_the_release:
        shutil.copytree(DATA / "formats/1/store", store)
    else:
        fill(store)
    shutil.rmtree(store / "ledger/v1/manifests")
    before = contents(store)
    for command in ("accounts", "jobs --all", "report 7", "sync", f"import sacct {dump}"):
        assert "manifests" in refusal(command)
    assert before.keys() <= contents(store).keys()


def test_an_earlier_manifest_does_not_stand_in_for_a_lost_one(store):
    load(store, a_run("1"))
    load(store, a_run("2"))
    (store / "ledger/v1/manifests/2.json").unlink()
    assert "2.json is missing" in refusal("accounts")


def test_a_sync_protects_the_manifest_that_the_first_release_wrote(store):
    shutil.copytree(DATA / "formats/1-more/compacted-ledger", store / "ledger")
    earlier = json.loads((store / "ledger/v1/manifests/2.json").read_text())
    (store / "ledger/v1/manifests/1.json").write_text(json.dumps(earlier | {"number": 1}))
    kpulse_in_process("sync")
    (store / "ledger/v1/manifests/2.json").unlink()
    assert "2.json is missing" in refusal("accounts")


@pytest.mark.parametrize("text", ["", "[]", '{"number": 1}', '{"number": 1, "months": 3}'])
def test_a_garbled_manifest_is_named(store, text):
    load(store, a_run())
    (store / "ledger/v1/manifests/1.json").write_text(text)
    assert "1.json is" in refusal("accounts")


@pytest.mark.parametrize("pattern", ["runs/2026-03-*", "new/*", "nodes/*/*"])
@pytest.mark.parametrize("cause", ["is cut short", "is missing"])
def test_every_command_names_a_cut_or_missing_file(store, dump, tmp_path, pattern, cause):
    fill(store)
    (path,) = store.glob(f"ledger/v1/{pattern}")
    if cause == "is missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-1])
    commands = ["sync", OCCUPANCY, f"dashboard -o {tmp_path}/page.html"]
    if pattern.startswith("nodes"):
        assert rows("accounts")[0]["runs"] == 3
    else:
        commands += "accounts", "jobs --all", "report 1", f"import sacct {dump}"
    for command in commands:
        assert f"{path} {cause}" in refusal(command), command
    (check,) = check_ledger(Store(store))
    assert check.status == "failed"
    assert f"{path} {cause}" in check.message
    assert REMEDY in check.remedy


def test_a_changed_byte_is_not_compacted_into_a_file_with_a_good_checksum(store, dump):
    load(store, a_run())
    (month,) = store.glob("ledger/v1/runs/*")
    month.write_bytes(month.read_bytes().replace(b"DuckDB", b"DuckDC"))
    assert f"{month} fails its checksum" in refusal(f"import sacct {dump}")


def test_nor_is_a_changed_byte_of_a_segment_a_snapshot_or_an_import(store, dump, monkeypatch):
    fill(store)
    (segment,) = store.glob("ledger/v1/new/*")
    (first_snapshot,) = store.glob("ledger/v1/nodes/*/*")
    (copy,) = store.glob("ledger/v1/imports/*.parquet")
    for path in (segment, first_snapshot, copy):
        path.write_bytes(path.read_bytes().replace(b"DuckDB", b"DuckDC"))
    assert f"{copy} fails its checksum" in refusal(f"import undo {copy.stem}")
    assert f"{segment} fails its checksum" in refusal(f"import sacct {dump}")
    monkeypatch.setattr("kempnerpulse.ledger.sync._MOST_SNAPSHOT_FILES", 1)
    snapshot(store, MARCH + 300, ("MIXED", ["gpu"], 8))
    assert first_snapshot.exists()


def test_a_month_that_no_manifest_names_is_never_swept(store, no_grace):
    load(store, a_run("1"))
    (month,) = store.glob("ledger/v1/runs/*")
    unknown = shutil.copy(month, month.with_name("2026-02-0123456789abcdef.parquet"))
    load(store, a_run("2"))
    assert (unknown.exists(), month.exists()) == (True, False)


def test_a_first_compaction_that_is_killed_is_no_damage(store, monkeypatch):
    def killed(files, manifest):
        raise KeyboardInterrupt

    monkeypatch.setattr(LedgerFiles, "publish", killed)
    with pytest.raises(KeyboardInterrupt):
        load(store, a_run())
    assert list(store.glob("ledger/v1/runs/*"))
    assert rows("accounts")[0]["runs"] == 1


def test_a_receipt_that_comes_after_its_segment_was_compacted_is_no_damage(store, no_grace):
    fill(store)
    (receipt,) = store.glob("ledger/v1/receipts/new/*")
    with Ledger(Store(store)) as ledger:
        ledger.compact(force=True)
    receipt.touch()
    assert rows("accounts")[0]["runs"] == 3
    load(store, a_run("4"))  # It sweeps the manifest that took the segment.
    assert rows("accounts")[0]["runs"] == 4


def test_stray_files_are_passed_over_and_kept(store, no_grace, monkeypatch):
    fill(store)
    before = rows("accounts"), rows(OCCUPANCY)
    directories = [store, *(path for path in store.rglob("*") if path.is_dir())]
    strays = [d / name for d in directories for name in ("Thumbs.db", ".DS_Store", "x2")]
    for path in strays:
        path.write_text("stray")
    assert (rows("accounts"), rows(OCCUPANCY)) == before
    kpulse_in_process("sync")
    load(store, a_run("4"))
    monkeypatch.setattr("kempnerpulse.ledger.sync._MOST_SNAPSHOT_FILES", 1)
    snapshot(store, MARCH + 300, ("MIXED", ["gpu"], 8))
    assert len(list(store.glob("ledger/v1/nodes/*/*.parquet"))) == 1
    assert [check.status for check in check_ledger(Store(store))] == ["ok"]
    assert all(path.exists() for path in strays)


@pytest.mark.parametrize("name", ["site=a", "month=a/b*", "[b]", "b?", "it's {a,b} \\"])
def test_any_path_holds_a_store(tmp_path, monkeypatch, name):
    store = tmp_path / name
    (scratch := tmp_path / f"{name}.tmp").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    fill(store)
    for neighbour in ("b", "bb"):  # Taken as a pattern, the path would match these too.
        shutil.copytree(store, store.with_name(neighbour))
        for path in store.with_name(neighbour).rglob("*.parquet"):
            path.write_text("another store's")
    assert rows("accounts", "--store", store)[0]["runs"] == 3
    assert rows(OCCUPANCY, "--store", store)[0]["allocated"] == 8
    load(store, a_run("4"))
    assert rows("accounts", "--store", store)[0]["runs"] == 4
