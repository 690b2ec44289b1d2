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


def test_an_import_that_was_killed_is_finished_by_the_next(store, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "write", killed)
        with pytest.raises(KeyboardInterrupt):
            load(store, a_run())
    assert ledger_rows(store) == []
    load(store, a_run())
    assert (len(listed()), ledger_rows(store, "id")) == (1, [("1",)])


def test_an_import_of_the_first_release_cannot_be_undone(store, dump):
    shutil.copytree(DATA / "formats/1-more/compacted-ledger", store / "ledger")
    kpulse_in_process("import", "sacct", dump("1|ada|physics"))
    *old, new = listed()
    assert ([row["can_undo"] for row in old], new["can_undo"]) == ([False], True)
    assert "first release made it" in kpulse("import", "undo", old[0]["id"], status=1).stderr


def test_another_undated_job_of_an_id_is_not_called_a_move(store):
    load(store, a_run(start=None))
    effect = load(store, a_run(start=None, account="law")).effect
    assert effect == ([("law", 1, 4, 0)], [], [])


def test_any_name_survives_being_merged_and_undone(store):
    name = "a \"b\" 'c' \\ {d}\n\t\x01 é 💥"
    load(store, a_run(name=name, account=name, seconds=0.1))
    Imports(Store(store)).undo(load(store, a_run(name="x")).made.id)
    assert ledger_rows(store, "name, account, elapsed_seconds") == [(name, name, 0.1)]
