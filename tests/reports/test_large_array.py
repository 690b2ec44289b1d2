"""Arrays that are too large to read whole, on simulated runs."""

import random

import pytest

from kempnerpulse.archive.jobfile import header
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.finding_settings import FindingSettings
from kempnerpulse.ledger import array_runs
from kempnerpulse.reports import earlier_runs, gather
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.findings.needs import Needs
from tests.support import kpulse_in_process
from tests.support.many_jobs import a_wasteful_run, store_array, store_copy, sync_files
from tests.support.runs import GIB, MARCH, a_job, steady_gpu, steady_host, store_run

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
    return [" ".join(line.split()) for line in text.splitlines() if line.startswith(starts)]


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


FIGURES = "CPU", "Memory", "Time", "most", "median", "least", "In all", "#SBATCH"


def as_from_every_file(monkeypatch, *options):
    """The text of array 1000, whose figures must be those that all its files give."""
    text = kpulse_in_process("report", 1000, *options).stdout
    monkeypatch.setattr(gather, "LARGE_ARRAY", 1000)
    whole = kpulse_in_process("report", 1000, *options).stdout
    assert lines(text, *FIGURES) == lines(whole, *FIGURES)
    return text


@pytest.fixture
def no_sample(monkeypatch):
    """Only the files that are chosen for a reason are read, and no earlier run of the same name."""
    monkeypatch.setattr(array_runs, "_SAMPLED", 0)
    monkeypatch.setattr(array_runs, "_OF_EACH", 1)
    monkeypatch.setattr(earlier_runs, "MOST_OF_SAME_NAME", 0)


@pytest.mark.parametrize(
    "other", [{"cluster": "far"}, *({"start": MARCH + days * 86400} for days in (-200, 9))]
)
def test_another_array_with_the_id_hides_no_task(
    store, tmp_path, reads, no_sample, monkeypatch, other
):
    summary = a_wasteful_run(tmp_path)
    store_array(store, summary, 1000, 30)
    hidden = with_node(summary, memory_cache_bytes=20 * GIB)
    store_copy(store, hidden, GIB + GIB // 2, **as_task(40))
    store_copy(store, summary, **as_task(41))  # The last task wins every tie, and is read.
    larger = with_node(a_wasteful_run(tmp_path, **other), memory_cache_bytes=30 * GIB)
    store_array(store, larger, 1000, 30, name="else")
    sync_files(store)
    assert "#SBATCH --mem=3G" not in as_from_every_file(monkeypatch, "--cluster", "lab")


def test_a_renamed_task_counts_in_the_block_of_its_array(store, tmp_path, reads, monkeypatch):
    renamed = {17: {"peak_bytes": 60 * GIB, "name": "large input"}}
    store_array(store, a_wasteful_run(tmp_path), 1000, 30, renamed)
    sync_files(store)
    assert "#SBATCH --mem" not in as_from_every_file(monkeypatch)


def test_commands_that_were_profiled_inside_tasks_are_not_counted_again(
    store, tmp_path, reads, no_sample, monkeypatch
):
    summary = a_wasteful_run(tmp_path)
    store_array(store, summary, 1000, 30)
    for task in range(4):
        ids = {"id": f"1000_{task}", "raw_id": str(1001 + task), "array_task_id": str(task)}
        inside = {"source": "run", "start_unix_seconds": MARCH + 5, "array_job_id": "1000"}
        store_copy(store, summary, **ids, **inside)
    sync_files(store)
    assert "of 240 core-hours" in as_from_every_file(monkeypatch)


def with_node(summary, **figures):
    return summary | {"nodes": [summary["nodes"][0] | figures, *summary["nodes"][1:]]}


def as_task(task):
    ids = {"id": f"1000_{task}", "raw_id": str(1001 + task), "array_task_id": str(task)}
    return ids | {"array_job_id": "1000", "name": "sweep"}


def test_a_deleted_file_does_not_hide_the_next_most_demanding(
    store, tmp_path, reads, no_sample, monkeypatch
):
    summary = a_wasteful_run(tmp_path)
    store_array(store, summary, 1000, 30)
    store_copy(
        store, with_node(summary, memory_cache_bytes=20 * GIB), GIB + GIB // 2, **as_task(40)
    )
    deleted = store_copy(store, with_node(summary, memory_cache_bytes=30 * GIB), **as_task(41))
    sync_files(store)
    deleted.unlink()
    assert "#SBATCH --mem=3G" not in as_from_every_file(monkeypatch)


def test_a_node_that_reported_after_the_sync_counts(store, tmp_path, reads, no_sample, monkeypatch):
    summary = a_wasteful_run(tmp_path, nodes=["n1", "n2"])
    store_array(store, summary, 1000, 30)
    for task in (40, 41, 42):
        store_copy(store, summary | {"nodes": summary["nodes"][1:]}, GIB + task, **as_task(task))
    sync_files(store)
    store_copy(store, summary, 9 * GIB, **as_task(41))
    assert "largest peak 11.0 GiB" in as_from_every_file(monkeypatch)


def test_a_task_with_light_work_on_more_nodes_is_read(store, reads, no_sample):
    for task in range(25):
        job = a_job(seconds=600, nodes=["n1", "n2", "n3"], cpus=12) | as_task(task)
        on = {"n1": {"host": steady_host(1 + task / 10)}}
        if task == 12:
            on["n2"] = {"host": steady_host(0.05)}
        store_run(store, job, on, host=steady_host(0.0001), step=20)
    sync_files(store)
    few = find_reports("1000", load_settings(), pytest.fail, for_people=True)
    assert Needs.of(few, FindingSettings()).nodes == 2
