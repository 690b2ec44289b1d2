import re

import pytest

from tests.support import kpulse, kpulse_json
from tests.support.findings import block, ids, stored
from tests.support.runs import GIB, MARCH, a_run, load, report_of
from tests.support.scenarios import (
    HOUR,
    LENGTH,
    TWO,
    between,
    cpu_job,
    gpu,
    gpu_job,
    host,
)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (cpu_job(cores=1), ["--cpus-per-task=1", "--mem=64G"]),
        (cpu_job(cores=between(0, 60, 4.5, 2)), ["--cpus-per-task=5", "--mem=64G"]),
        (
            cpu_job(TWO | {"tasks": 16}, {"n2": {"host": host(0)}}),
            ["--nodes=1", "--ntasks=8", "--mem=64G"],
        ),
        (cpu_job(gib=4, kernel_gib=10), ["--mem=12G"]),
        (cpu_job({"seconds": 20 * HOUR, "time_limit_seconds": 7 * 86400}), ["--time=1-06:00:00"]),
    ],
)
def test_the_block_keeps_what_was_seen_to_be_needed(store, case, options):
    report = report_of(stored(store, case))
    assert block(report) == options
    assert all(line["certain"] for line in report["suggestion"]["lines"])


def test_a_cut_that_the_kernels_peak_does_not_support_is_uncertain(store):
    stored(store, cpu_job(gib=4, kernel_gib=63))
    text = kpulse("report", "1").stdout
    assert "#SBATCH --mem=5G  # uncertain: was 64.0 GiB; peak 4.00 GiB" in text
    assert "kernel saw 63.0 GiB" in " ".join(text.split())


def test_the_block_is_drawn_from_every_run_of_the_name(store):
    def run(job_id, gib, seconds=LENGTH, **facts):
        facts = {"job_id": job_id, "seconds": seconds, "time_limit_seconds": 48 * HOUR} | facts
        stored(store, cpu_job(facts | {"start": MARCH + int(job_id) * 86400}, gib=gib))

    run("1", 10)
    run("2", 4, 4 * HOUR)
    run("3", 30, 12 * HOUR, name="other")
    run("4", 30, 12 * HOUR, uid=5002, user="bob")
    run("5", 4)
    (report,) = kpulse_json("report", "5")
    assert (block(report), report["suggestion"]["runs"]) == (["--mem=12G", "--time=06:00:00"], 3)
    run("6", 20, state="OUT_OF_MEMORY", memory_bytes=40 * GIB)
    assert ids(kpulse_json("report", "5")[0]) == ["excess-time"]


def test_a_task_is_advised_from_its_siblings(store):
    for task, gib in enumerate((4, 20, 8)):
        facts = {
            "job_id": f"{10 + task}",
            "id": f"9_{task}",
            "array_job_id": "9",
            "name": f"t{task}",
        }
        stored(store, cpu_job(facts, gib=gib))
    assert block(kpulse_json("report", "9_0")[0]) == ["--mem=24G"]
    assert re.findall("#SBATCH (\\S+)", kpulse("report", "9").stdout) == ["--mem=24G"]


def test_accounting_alone_gives_uncertain_cuts_from_all_runs(store):
    facts = {
        "name": "fit",
        "cpus": 8,
        "cpu_seconds": 3500,
        "memory_bytes": 64 * GIB,
        "node_list": "n1",
    }
    load(
        store,
        a_run("1", memory_peak_bytes=10 * GIB, **facts),
        a_run("2", MARCH + 9999, memory_peak_bytes=GIB, **facts),
    )
    (report,) = kpulse_json("report", "2")
    assert sorted(ids(report)) == ["excess-memory", "serial-code"]
    lines = {line["option"]: line["certain"] for line in report["suggestion"]["lines"]}
    assert (lines["--mem=12G"], lines["--cpus-per-task=1"]) == (False, False)


def test_accounting_cannot_clear_a_gpu_job(store):
    load(store, a_run("1", gpus=1, cpus=1, cpu_seconds=3500))
    assert "accounting does not show what the GPUs did" in kpulse("report", "1").stdout


def test_a_cut_respects_runs_known_only_from_accounting(store):
    facts = {"name": "train", "memory_bytes": 64 * GIB, "node_count": 1}
    tasks = [
        a_run(f"8_{task}", MARCH - 10**5, raw_id=None, memory_peak_bytes=gib * GIB, **facts)
        for task, gib in enumerate((2, 20, 2))
    ]
    load(store, *tasks)
    stored(store, cpu_job(gib=4))
    (report,) = kpulse_json("report", "1")
    assert (block(report), report["suggestion"]["runs"]) == (["--mem=24G"], 4)


def test_memory_is_by_the_node_even_without_a_node_list(store):
    load(store, a_run(state="OUT_OF_MEMORY", node_count=4, memory_bytes=256 * GIB))
    assert block(kpulse_json("report", "1")[0]) == ["--mem=128G"]


def test_a_job_that_did_not_get_far_is_not_cut(store):
    report = report_of(stored(store, gpu_job(gpu(), gpu(0), facts={"state": "FAILED"})))
    assert (ids(report), report["suggestion"]) == (["idle-gpu"], None)
    killed = gpu_job(gpu(0), gib=62, facts={"state": "OUT_OF_MEMORY"})
    assert block(report_of(stored(store, killed))) == ["--mem=128G"]


def test_a_pause_does_not_hide_serial_code_and_ranks_are_not_taken_for_granted(store):
    report = report_of(stored(store, cpu_job({"tasks": 8}, cores=between(1000, 2100, 0, 1))))
    assert ids(report) == ["serial-code", "hang"]
    assert report["suggestion"]["lines"][0]["certain"] is False
    assert "# Delete any --ntasks-per-node, --cpus-per-gpu," in kpulse("report", "1").stdout


def test_accounting_cannot_clear_a_peak_near_the_limit(store):
    load(store, a_run("1", cpu_seconds=14000, node_count=1, memory_peak_bytes=8 * GIB - 2**20))
    (report,) = kpulse_json("report", "1")
    assert ["near-memory-limit"] in [kind["ids"] for kind in report["unchecked"]]
