"""`kpulse import sacct --dry-run`, `import list` and `import undo`."""

import json
import shutil

import pytest

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.imports import Imports
from tests.support import DATA, kpulse, kpulse_in_process
from tests.support.runs import (
    MARCH,
    a_job,
    a_run,
    add_records,
    from_slurm,
    ledger_rows,
    load,
    steady_host,
    store_run,
)

HEADER = "JobID|User|Account|State|Start|Elapsed|NCPUS\n"
PENDING = {"start": None, "seconds": 0, "state": "PENDING", "submit_unix_seconds": MARCH - 60}


@pytest.fixture
def dump(tmp_path):
    """Call with lines such as "1|ada|physics" for a dump of jobs of four core-hours."""

    def write(*jobs):
        path = tmp_path / f"dump{len(list(tmp_path.glob('dump*')))}.txt"
        path.write_text(HEADER + "".join(f"{j}|COMPLETED|{MARCH:.0f}|01:00:00|4\n" for j in jobs))
        return str(path)

    return write


def listed():
    return json.loads(kpulse_in_process("import", "list", "--format", "json").stdout)


def test_a_dry_run_says_what_would_change_and_writes_nothing(store, dump):
    first = dump("1|ada|physics", "2|ada|physics")
    assert "+8.00" in kpulse_in_process("import", "sacct", first, "--dry-run").stdout
    assert not list(store.glob("*"))
    kpulse_in_process("import", "sacct", first)
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    second = dump("1|bob|biology", "2|ada|physics", "3|bob|biology")
    done = kpulse_in_process("import", "sacct", second, "--dry-run")
    lines = [line.split()[:3] for line in done.stdout.splitlines()]
    assert lines[-2:] == [["biology", "+2", "+8.00"], ["physics", "-1", "-4.00"]]
    assert "Job 1 would move from ada/physics to bob/biology." in done.stderr
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


def test_job_files_that_no_sync_has_read_count_in_what_changes(store, dump):
    store_run(store, a_job("1", MARCH, 3600), host=steady_host())
    done = kpulse_in_process("import", "sacct", dump("1|ada|biology"), "--dry-run")
    lines = [line.split()[:3] for line in done.stdout.splitlines()]
    assert lines[-2:] == [["biology", "+1", "+4.00"], ["physics", "-1", "-4.00"]]
    assert "Job 1 would move from ada/physics to ada/biology." in done.stderr
    made, _ = load(store, a_run(account="biology"))
    said = kpulse_in_process("import", "undo", made.id).stderr
    assert "Job 1 moved from ada/biology to ada/physics." in said


def test_changes_that_leave_the_allocated_hours_alone_are_said(store):
    load(store, *(a_run(job_id, cpu_seconds=3600.0) for job_id in "1234"))
    made, effect = load(
        store,
        a_run("1", cpu_seconds=9000.0),
        a_run("2", memory_bytes=1 << 30, partition="dear"),
        a_run("3", memory_bytes=1 << 30, memory_peak_bytes=1 << 20),
        a_run("4", cpu_seconds=3600.0),
    )
    assert effect.accounts == [("physics", 0, 0, 0, 1.5)]
    assert effect.details == [
        ("partition or QOS", 1, "2"),
        ("CPU time", 1, "1"),
        ("allocated memory", 2, "2"),
        ("peak memory", 1, "3"),
    ]
    done = kpulse_in_process("import", "undo", made.id)
    assert "-1.50" in done.stdout
    assert "Job 2 and 1 other run: the allocated memory changed." in done.stderr


def test_a_changed_payer_is_said_aloud_and_can_be_taken_back(store, dump):
    add_records(store, from_slurm(a_run("2"), 1))
    files = dump("1|ada|physics"), dump("1|bob|biology", "2|bob|biology")
    kpulse_in_process("import", "sacct", files[0])
    said = kpulse_in_process("import", "sacct", files[1]).stderr
    assert "Job 1 moved from ada/physics to bob/biology." in said
    assert "Job 2: this dump says bob/biology, but ada/physics stands" in said
    assert ledger_rows(store, "id, account") == [("1", "biology"), ("2", "physics")]
    first, second = listed()
    assert [(row["file"], row["records"]) for row in (first, second)] == [
        (files[0], 1),
        (files[1], 2),
    ]
    assert f"kpulse import undo {second['id']}" in said

    said = kpulse_in_process("import", "undo", second["id"]).stderr
    assert "Job 1 moved from bob/biology to ada/physics." in said
    assert listed() == [first]
    assert "undone already" in kpulse("import", "undo", second["id"], status=1).stderr
    assert "no import ../7" in kpulse("import", "undo", "../7", status=1).stderr
    kpulse_in_process("import", "sacct", files[1])
    assert ledger_rows(store, "id, account") == [("1", "biology"), ("2", "physics")]


def test_undoing_gives_the_ledger_that_there_would_be_without_it(store, tmp_path):
    task = a_run("10_1", raw_id="11")
    earlier = [a_run("3", **PENDING), a_run("4", qos="low"), task._replace(id="11")]
    wrong = [
        *(a_run(job_id, account="law", name="x", cpu_seconds=1.0) for job_id in "1234567"),
        a_run("8", MARCH + 90 * 86400),
        a_run("9", seconds=60, state="RESIZING", cpus=8),
        task,
    ]
    later = [a_run("4", user="bob"), a_run("9")]

    def build(store, middle):
        store_run(store, a_job("7"), host=steady_host())
        kpulse_in_process("sync", "--store", str(store))
        add_records(store, a_run("1"), from_slurm(a_run("2", **PENDING), 1))
        made = [load(store, *runs) for runs in (earlier, middle, later)]
        add_records(store, from_slurm(a_run("5"), 2e9))
        return made[1]

    build(without := tmp_path / "without", [])
    made, _ = build(store, wrong)
    columns = "* EXCLUDE (profile)"
    assert ledger_rows(store, columns) != ledger_rows(without, columns)
    Imports(Store(store)).undo(made.id)
    assert ledger_rows(store, columns) == ledger_rows(without, columns)

    # A compaction that was killed before it removed its segments leaves them to be read again.
    with Ledger(Store(store)) as ledger:
        ledger.add_facts(Imports(Store(store)).records_file(made))
        ledger.save()
    assert ledger_rows(store, columns) == ledger_rows(without, columns)


def killed_import(store, monkeypatch, owner, step):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, killed)
        with pytest.raises(KeyboardInterrupt):
            load(store, a_run())


def lose(store, *patterns):
    for pattern in patterns:
        for path in store.glob(f"ledger/v1/{pattern}"):
            path.unlink()


def test_an_import_that_is_killed_early_is_neither_listed_nor_added_later(store, monkeypatch):
    load(store, a_run("2"))
    killed_import(store, monkeypatch, Ledger, "write")
    assert (len(listed()), ledger_rows(store, "id")) == (1, [("2",)])
    lose(store, "runs/*")
    kpulse_in_process("verify", "--repair")
    assert (len(listed()), ledger_rows(store, "id")) == (1, [("2",)])
    load(store, a_run())
    assert (len(listed()), ledger_rows(store, "id")) == (2, [("1",), ("2",)])


def test_an_import_that_is_killed_late_is_listed_and_can_be_undone(store, monkeypatch):
    killed_import(store, monkeypatch, Imports, "_describe")
    (row,) = listed()
    assert (row["records"], ledger_rows(store, "id")) == (1, [("1",)])
    kpulse_in_process("import", "undo", row["id"])
    assert (listed(), ledger_rows(store)) == ([], [])


def test_a_lost_description_comes_back_whole(store, dump):
    file = dump("1|ada|physics")
    kpulse_in_process("import", "sacct", file)
    before = listed()
    lose(store, "imports/*.json")
    assert listed() == before
    kpulse_in_process("verify", "--repair")
    assert listed() == before
    assert "all were in" in kpulse_in_process("import", "sacct", file).stdout


def test_an_import_without_its_copy_is_made_whole_by_its_dump(store):
    made, _ = load(store, a_run())
    lose(store, "imports/*.parquet", "runs/*")
    assert "Import its dump again" in kpulse_in_process("verify", "--repair").stdout
    assert [row["can_undo"] for row in listed()] == [False]
    load(store, a_run())
    assert [(row["id"], row["can_undo"]) for row in listed()] == [(made.id, True)]
    assert ledger_rows(store, "id") == [("1",)]


def test_the_list_agrees_with_the_bills_after_all_files_of_imports_are_lost(store):
    kept, undone = (load(store, a_run(job_id)).made.id for job_id in "12")
    kpulse_in_process("import", "undo", undone)
    shutil.rmtree(store / "ledger/v1/imports")
    assert "--repair" in kpulse_in_process("import", "list", status=1).stderr
    done = kpulse_in_process("verify", "--repair", "--format", "json")
    (loss,) = json.loads(done.stdout)["repaired"]["not_recovered"]
    assert kept in loss
    line = f"{kept}  its copy is lost, so it cannot be undone\n"
    assert kpulse_in_process("import", "list").stdout == line
    assert ledger_rows(store, "id") == [("1",)]


def test_an_import_of_the_first_release_cannot_be_undone(store, dump):
    shutil.copytree(DATA / "formats/1-more/compacted-ledger", store / "ledger")
    kpulse_in_process("import", "sacct", dump("1|ada|physics"))
    *old, new = listed()
    assert ([row["can_undo"] for row in old], new["can_undo"]) == ([False], True)
    assert "first release made it" in kpulse("import", "undo", old[0]["id"], status=1).stderr


def test_another_undated_job_of_an_id_is_not_called_a_move(store):
    load(store, a_run(start=None))
    effect = load(store, a_run(start=None, account="law")).effect
    assert effect == ([("law", 1, 4, 0, None)], [], [], [])


def test_any_name_survives_being_merged_and_undone(store):
    name = "a \"b\" 'c' \\ {d}\n\t\x01 é 💥"
    load(store, a_run(name=name, account=name, seconds=0.1))
    Imports(Store(store)).undo(load(store, a_run(name="x")).made.id)
    assert ledger_rows(store, "name, account, elapsed_seconds") == [(name, name, 0.1)]
