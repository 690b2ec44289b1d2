"""Made-up stacks beside simulated jobs: in findings, on the page, and under pruning."""

import json
import os
from pathlib import Path

import pytest

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.stack_files import node_file_name, write_stacks
from kempnerpulse.sampler.stacks.tally import Tally
from kempnerpulse.sources.stacks import problems
from kempnerpulse.sources.stacks.model import Look
from tests.support import kpulse_in_process
from tests.support.browser import HOSTILE, PHONE, opened, overflows
from tests.support.runs import store_run
from tests.support.scenarios import HOUR, TIMED_OUT, between, cpu_job, gpu, gpu_job
from tests.support.stacks import a_process

HUNG = cpu_job(cores=between(0, HOUR, 7.5), facts=TIMED_OUT)
STARVED = gpu_job(gpu(0.2), cores=7.9)


def record(store, job, processes_at):
    """Store the stacks that a function of the seconds since the start gives."""
    tally = Tally("n1")
    for at in range(5, int(job["elapsed_seconds"]), 10):
        tally.add(Look(job["start_unix_seconds"] + at, tuple(processes_at(at))))
    write_stacks(Store(store), job, node_file_name(job, "n1"), tally.encoded(2.5))


def stored(store, case, processes_at):
    job, samples = case
    store_run(store, job, **samples)
    record(store, job, processes_at)


def report(*options):
    (one,) = json.loads(kpulse_in_process("report", 1, "--format", "json", *options).stdout)
    return one


def evidence(finding_id, *options):
    return next(one["evidence"] for one in report(*options)["findings"] if one["id"] == finding_id)


def ranks(*places):
    return [a_process(n, "lib.wait", at, "main:30") for n, at in enumerate(places) if at]


def loading(at):
    worker = "augment:20" if at % 100 == 5 else f"{HOSTILE}:{12 + (at % 100 == 15)}"
    main = (
        ("lib.get", "lib.fetch", "lib.__next__", "train:30")
        if at % 40 != 5
        else ("step:8", "train:31")
    )
    return [
        a_process(0, *main, "<module>:40"),
        a_process(0, "lib.resize", worker, "lib._worker_loop", role="child", running=True),
        a_process(0, "lib.poll", "lib._worker_loop", role="child"),
    ]


def test_a_final_hang_names_the_odd_rank_first(store):
    stuck = ranks("barrier:9", "barrier:9", "save:6", "barrier:9")
    stored(store, HUNG, lambda at: stuck if at > HOUR else ranks(*["step:3"] * 4))
    assert evidence("hang").endswith(
        " Its stacks showed rank 2 on n1 in save (train.py:6); "
        "ranks 0, 1 and 3 on n1 in barrier (train.py:9)."
    )
    assert "stacks" not in evidence("hang", "--no-stacks")
    assert report("--no-stacks")["stacks"] is None


def test_a_rank_that_died_is_named(store):
    stored(store, HUNG, lambda at: ranks("barrier:9", at < HOUR and "step:3", "barrier:9"))
    assert evidence("hang").endswith("in barrier (train.py:9). By then, rank 1 on n1 had ended.")


@pytest.mark.parametrize(
    "case",
    [
        cpu_job(cores=between(1000, 3000, 0, 7.5)),
        gpu_job(gpu(1, dram=between(1000, 3000, 0, 0.4), power=between(1000, 3000, 130, 700))),
    ],
    ids=["idle", "spinning"],
)
def test_a_hang_in_the_middle_is_named_from_its_own_time(store, case):
    stored(store, case, lambda at: ranks("download:4" if 1000 < at < 3000 else "step:3"))
    assert evidence("hang").endswith("showed rank 0 on n1 in download (train.py:4).")


def test_a_hang_that_no_look_fell_into_names_nothing(store):
    job, samples = HUNG
    store_run(store, job, **samples)
    record(store, job | {"elapsed_seconds": HOUR}, lambda at: ranks("step:3"))
    assert evidence("hang") == evidence("hang", "--no-stacks")


def test_data_starved_and_the_page_name_the_loaders_function(store, tmp_path):
    stored(store, STARVED, loading)
    assert evidence("data-starved").endswith(
        f"Of its workers' running time, 90% was in {HOSTILE} (train.py:12). "
        "Of its main threads' time, 75% was in train (train.py:30)."
    )
    kpulse_in_process("report", 1, "--format", "html", "-o", path := tmp_path / "page.html")
    with opened(path, viewport=PHONE) as page:
        main, workers = page.locator(".flame").all()
        assert main.locator("span").all_inner_texts() == [
            *("<module>", "train", "__next__", "get", "step")
        ]
        width = workers.get_by_text(HOSTILE).bounding_box()["width"]
        assert width / workers.bounding_box()["width"] == pytest.approx(0.9, abs=0.01)
        assert not overflows(page)


def test_another_runs_stacks_under_the_same_id_are_not_taken(store):
    job, samples = STARVED
    store_run(store, job, **samples)
    record(store, job | {"start_unix_seconds": job["start_unix_seconds"] - 9 * HOUR}, loading)
    record(store, job | {"restart_count": 1}, loading)
    assert report()["stacks"] is None


def test_problems_and_damage_are_said(store):
    stored(store, HUNG, lambda at: [])
    assert report()["stacks"]["problems"] == [f"Stacks are missing from n1: {problems.NO_PYTHON}"]
    (path,) = store.rglob("*.stacks")
    path.write_bytes(b"")
    assert "Cannot read the stacks in" in kpulse_in_process("report", 1).stdout


def test_only_dropping_samples_removes_stacks_and_only_old_ones(store):
    stored(store, STARVED, loading)
    path = Path(report()["stacks"]["files"][0])
    assert (path.stat().st_mode & 0o7, (store / "stacks/5001").stat().st_mode & 0o7) == (0, 0)
    kpulse_in_process("sync")
    kpulse_in_process("verify")
    prune = "prune", "--older-than", "1d"
    assert "stack file" not in kpulse_in_process(*prune, "--drop", "--dry-run").stdout
    os.utime(path, (0, 0))
    kpulse_in_process(*prune)
    assert "1 stack file too" in kpulse_in_process(*prune, "--drop", "--dry-run").stdout
    assert path.exists()
    kpulse_in_process(*prune, "--drop")
    assert not path.parent.exists()
    assert "Of its" not in evidence("data-starved")
