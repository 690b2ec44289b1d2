"""Arrays that are too large to read whole, on simulated runs."""

import random

import pytest

from kempnerpulse.archive.jobfile import header
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.finding_settings import FindingSettings
from kempnerpulse.ledger import array_runs
from kempnerpulse.reports import gather
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.findings.needs import Needs
from tests.support import kpulse_in_process
from tests.support.many_jobs import a_wasteful_run, store_array, store_copy, sync_files
from tests.support.runs import GIB, a_job, steady_gpu, store_run

TASKS = 260


@pytest.fixture
def reads(monkeypatch):
    """The job files whose summaries reports have read. An array of TASKS counts as large."""
    monkeypatch.setattr(gather, "LARGE_ARRAY", 20)
    paths = []

    def read_summary(path):
        paths.append(path)
        return header.read_summary(path)

    for module in ("build", "earlier_runs", "find", "gather", "large_array"):
        monkeypatch.setattr(f"kempnerpulse.reports.{module}.read_summary", read_summary)
    return paths


def lines(text, *starts):
    return [line for line in text.splitlines() if line.startswith(starts)]


def test_one_task_reads_no_sibling_and_cuts_nothing(store, tmp_path, reads):
    store_array(store, a_wasteful_run(tmp_path), 1000, TASKS, {9: {"peak_bytes": 50 * GIB}})
    text = " ".join(kpulse_in_process("report", "1000_7").stdout.split())
    assert len(reads) == 1
    assert "#SBATCH" not in text
    assert "[excess-memory]" in text
    assert "its array has 260 runs, which `kpulse report 1000` weighs together" in text


def test_the_ledger_gives_the_same_totals_and_block_as_every_file(
    store, tmp_path, reads, monkeypatch
):
    summary = a_wasteful_run(tmp_path)
    store_array(store, summary, 1000, TASKS, {209: {"peak_bytes": 9 * GIB}})
    sync_files(store)
    late = {"id": "1000_999", "raw_id": "1999", "array_job_id": "1000", "array_task_id": "999"}
    store_copy(store, summary, 11 * GIB, name="sweep", **late)

    text = kpulse_in_process("report", 1000).stdout
    assert len(reads) < TASKS / 2
    assert "All else is of all 261." in " ".join(text.split())
    assert "NOT PROFILED" not in text
    monkeypatch.setattr(gather, "LARGE_ARRAY", 1000)
    whole = kpulse_in_process("report", 1000).stdout
    same = "CPU", "Memory", "Time", "most", "median", "least", "In all", "Replace", "#SBATCH"
    assert lines(text, *same) == lines(whole, *same)
    assert "peak 11.0 GiB" in lines(text, "#SBATCH --mem")[0]


def test_a_failed_task_is_named_and_stops_every_cut_and_the_page_is_drawn(store, tmp_path, reads):
    store_array(store, a_wasteful_run(tmp_path), 1000, 100)
    failed = {"array_job_id": "1000", "array_task_id": "100", "name": "sweep", "state": "FAILED"}
    store_run(
        store, a_job("1100", **failed) | {"id": "1000_100"}, host=lambda t: {"cpu_seconds": t}
    )
    sync_files(store)
    text = kpulse_in_process("report", 1000).stdout
    assert "1 of 101 failed: 1000_100" in text
    assert "#SBATCH" not in text
    assert "All else is of all 101." in kpulse_in_process("report", 1000, "--format", "html").stdout


def a_task(chance):
    """The samples of a task whose every need is independent of its others."""
    cores, burst = chance.uniform(0.5, 2), chance.uniform(0, 5)
    memory = {"memory_bytes": chance.randrange(GIB), "cache_bytes": chance.randrange(GIB)}
    memory["kernel_peak_bytes"] = chance.randrange(GIB, 3 * GIB)

    def gpu(busy):
        used = {"gpu_framebuffer_used_mebibytes": chance.randrange(50_000)}
        return lambda t: steady_gpu(busy=busy)(t) | used

    return {
        "host": lambda t: memory | {"cpu_seconds": cores * t + burst * min(t, 20)},
        "gpus": [gpu(chance.random()), gpu(0.001 * (chance.random() < 0.05))],
        "step": 20,
    }


def test_the_files_that_are_read_have_all_that_any_task_needed(store, reads, monkeypatch):
    monkeypatch.setattr(array_runs, "_SAMPLED", 0)
    monkeypatch.setattr(array_runs, "_OF_EACH", 1)
    chance = random.Random(1)
    for task in range(40):
        facts = {"array_job_id": "1000", "array_task_id": str(task), "cpus": 8, "gpus": 2}
        job = a_job(str(1001 + task), seconds=chance.randrange(300, 600), **facts)
        store_run(store, job | {"id": f"1000_{task}"}, **a_task(chance))
    sync_files(store)
    few, every = (
        find_reports("1000", load_settings(), pytest.fail, for_people=flag)
        for flag in (True, False)
    )
    assert sum("unread_file" in report for report in few) >= 20
    assert Needs.of(few, FindingSettings()) == Needs.of(every, FindingSettings())
    assert Needs.of(few, FindingSettings()).gpus == 2
