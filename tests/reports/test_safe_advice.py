"""Blocks keep the form of the request, and hold back cuts that could break or slow the job."""

import pytest

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.slurm_records import Request, StepTotals
from kempnerpulse.reports.arrays import common_suggestion
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.findings import add_findings
from kempnerpulse.sources.host.paging import METRICS
from kempnerpulse.sources.slurm import client
from kempnerpulse.views.sbatch_block import sbatch_heading, sbatch_lines
from tests.support.findings import block, ids, stored
from tests.support.programs import surveyed
from tests.support.runs import GIB, MARCH, a_run, load, report_of
from tests.support.scenarios import (
    TIMED_OUT,
    TWO,
    XID,
    between,
    cpu_job,
    gpu,
    gpu_job,
    host,
    with_metric,
)

PAGING = {metric.name: metric for metric in METRICS}
SHORT = {"seconds": 600, "time_limit_seconds": 900}
CASES = {
    "idle-node": cpu_job(SHORT | TWO | {"tasks": 4}, {"n2": {"host": host(0)}}),
    "idle-gpu": gpu_job(gpu(), gpu(0), facts=SHORT | {"gpus": 2}),
    "no-gpu": gpu_job(gpu(0), gpu(0), facts=SHORT | {"gpus": 2}),
    "low-cpu": cpu_job(SHORT, cores=2),
    "ranks": cpu_job(SHORT | {"tasks": 2}, cores=2),
    "memory": cpu_job(SHORT | {"tasks": 2}, gib=4),
}


def request(*written, **given):
    usual = dict.fromkeys(Request.__annotations__)
    usual |= {"interactive": False, "exclusive": False, "other_gres": [], "required_nodes": 0}
    usual |= {"memory_option": "--mem", "memory_bytes": 64 * GIB}
    return {"request": usual | {"script_options": list(written), "command_options": []} | given}


def steps(**given):
    usual = StepTotals(
        count=1, failed_count=0, least_tasks=2, most_tasks=2, task_imbalance=None, own_options=[]
    )
    return {"step_totals": usual | given}


def by_cpu(*written):
    return request(*written, memory_option="--mem-per-cpu", memory_bytes=8 * GIB)


def gpus(option, *written, **given):
    return request(option, *written, **{"gpu_option": option, "gpu_count": 2} | given)


@pytest.fixture
def advised(store):
    def advised(name, facts):
        report = report_of(stored(store, CASES[name]))
        report["job"] |= facts
        add_findings(report, Settings())
        return report

    return advised


@pytest.mark.parametrize(
    ("name", "facts", "options", "remove"),
    [
        (
            "idle-node",
            request("--ntasks-per-node", tasks_per_node=2),
            ["--nodes=1", "--ntasks-per-node=2"],
            [],
        ),
        ("idle-node", request("--ntasks"), ["--nodes=1", "--ntasks=2"], []),
        (
            "idle-node",
            {},
            ["--nodes=1", "--ntasks=2", "--mem=64G"],
            ["--mem-per-cpu", "--mem-per-gpu"],
        ),
        (
            "idle-gpu",
            gpus("--gres", gpu_type="h100", other_gres=["nvme:1"]),
            ["--gres=gpu:h100:1,nvme:1"],
            [],
        ),
        ("idle-gpu", gpus("--gpus-per-node", gpu_type="h100"), ["--gpus-per-node=h100:1"], []),
        (
            "idle-gpu",
            gpus("--gpus", "--mem-per-gpu", cpus_per_gpu=4, memory_option="--mem-per-gpu"),
            ["--cpus-per-gpu=8", "--gpus=1", "--mem-per-gpu=64G"],
            [],
        ),
        (
            "no-gpu",
            gpus("--gpus", "--mem-per-gpu", cpus_per_gpu=4, memory_option="--mem-per-gpu"),
            ["--cpus-per-task=8", "--gres=none", "--mem=64G"],
            ["--gpus", "--cpus-per-gpu", "--mem-per-gpu"],
        ),
        ("low-cpu", by_cpu("--mem-per-cpu"), ["--cpus-per-task=2", "--mem-per-cpu=32G"], []),
        ("low-cpu", by_cpu(), ["--cpus-per-task=2", "--mem=64G"], []),  # The site's default.
        ("ranks", request() | steps(), ["--cpus-per-task=1"], []),
        ("ranks", request() | steps(task_imbalance=2), ["--cpus-per-task=2"], []),
        ("memory", by_cpu("--mem-per-cpu"), ["--mem-per-cpu=640M"], []),
    ],
)
def test_the_block_keeps_the_form_of_the_request(advised, name, facts, options, remove):
    report = advised(name, facts)
    assert (block(report), report["suggestion"]["remove"]) == (options, remove)


@pytest.mark.parametrize(
    ("name", "facts", "why"),
    [
        ("idle-node", request(required_nodes=2), "--nodelist"),
        ("idle-node", steps(own_options=["--nodes"]), "srun lines give --nodes"),
        ("idle-gpu", gpus("--gpus", tasks_per_gpu=1), "--ntasks-per-gpu"),
        ("idle-gpu", gpus("--gpus-per-task", gpu_count=1), "--gpus-per-task"),
        ("idle-gpu", steps(failed_count=1), "Cut nothing yet: a step failed"),
        ("low-cpu", request(exclusive=True), "whole nodes"),
        ("memory", by_cpu("--mem-per-cpu") | steps(least_tasks=1), "only its share"),
    ],
)
def test_a_cut_that_needs_other_changes_is_explained_and_not_offered(advised, name, facts, why):
    report = advised(name, facts | {"highest_step_exit_code": 1, **steps()} | facts)
    assert report["suggestion"] is None
    assert why in report["findings"][-1]["action"]


def test_a_gpu_that_the_program_chose_by_number_is_kept(store):
    report = report_of(stored(store, gpu_job(gpu(0), gpu(), facts=SHORT)))
    assert (ids(report), report["suggestion"]) == (["idle-gpu"], None)


def test_the_block_fits_how_the_job_was_started(advised, store):
    suggestion = advised("memory", request(interactive=True))["suggestion"]
    assert "salloc or srun" in sbatch_heading(suggestion)
    assert sbatch_lines(suggestion)[0].startswith("--mem=5G")
    suggestion = advised("memory", request(command_options=["--mem"]))["suggestion"]
    assert "Change --mem on sbatch's command line" in sbatch_lines(suggestion)[-1]
    for name in ("memory", "idle-gpu", "no-gpu"):
        report = advised(name, {"source": "run", "cluster": "local"})
        assert report["suggestion"] is None
        assert not any("ask for" in one["action"].lower() for one in report["findings"])


@pytest.mark.parametrize(
    "used", ["memory_mapped_bytes", "memory_active_file_bytes", "memory_refault_bytes"]
)
def test_files_in_use_count_as_needed(store, used):
    case = cpu_job(SHORT, gib=4, kernel_gib=63)
    for name, metric in PAGING.items():
        case = with_metric(case, metric, lambda t, name=name: 16 * GIB * (name == used and t > 0))
    report = report_of(stored(store, case))
    (line,) = report["suggestion"]["lines"]
    assert (line["option"], line["reason"]) == ("--mem=24G", "was 64.0 GiB; peak 20.0 GiB")
    assert "peaked at 20.0 GiB of 64.0 GiB, with the files" in report["findings"][0]["evidence"]


def test_an_older_file_counts_all_its_page_cache(store):
    report = report_of(stored(store, cpu_job(SHORT, gib=4, kernel_gib=63)))
    report["nodes"][0]["memory_cache_bytes"] = 50 * GIB
    add_findings(report, Settings())
    assert (report["findings"], report["suggestion"]) == ([], None)


def test_a_finding_quotes_the_peak_of_its_block(store):
    report = report_of(stored(store, cpu_job(SHORT | TWO, gib=4, kernel_gib=10)))
    assert report["suggestion"]["lines"][0]["reason"].endswith("peak 10.0 GiB")
    assert "10.0 GiB of 64.0 GiB a node, with page cache" in report["findings"][0]["evidence"]


def test_an_array_is_not_cut_until_every_task_has_shown_its_needs(store, monkeypatch):
    def report():
        return find_reports("9_0", load_settings(), print)[0]

    def down(*_):
        raise client.SlurmUnavailable("squeue gave no answer")

    stored(store, cpu_job(SHORT | {"job_id": "10", "id": "9_0", "array_job_id": "9"}, gib=4))
    assert block(report()) == ["--mem=5G"]
    with monkeypatch.context() as patch:
        patch.setattr(client, "query_queue", down)
        assert report()["suggestion"] is None
    running = {"state": "RUNNING", "end_unix_seconds": None, "name": "train", "raw_id": "11"}
    load(store, a_run("9_1", MARCH, **running))
    assert (report()["findings"], report()["suggestion"]) == ([], None)


def test_an_amount_for_each_cpu_is_not_mixed_with_another_tasks_cpus(advised):
    tasks = [advised(name, by_cpu("--mem-per-cpu")) for name in ("memory", "low-cpu")]
    assert common_suggestion(tasks) == tasks[0]["suggestion"]


@pytest.mark.parametrize("state", ["FAILED", "OUT_OF_MEMORY", "TIMEOUT", "NODE_FAIL"])
def test_an_array_is_not_cut_if_a_task_ended_before_its_work(store, state):
    def task(number, **facts):
        names = {"job_id": f"1{number}", "id": f"9_{number}", "array_job_id": "9"}
        stored(store, cpu_job(SHORT | names | {"time_limit_seconds": 86400} | facts, gib=4))

    task(0)
    task(1, state=state)
    assert find_reports("9_0", load_settings(), print)[0]["suggestion"] is None
    task(1, start=MARCH + 1000, restart_count=1)  # It was requeued, and then completed.
    assert "--time=00:15:00" in block(find_reports("9_0", load_settings(), print)[0])


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (cpu_job(TWO | TIMED_OUT, {"n2": {"host": host(0)}}), ["--time=03:00:00"]),
        (gpu_job(gpu(0), gpu(0), facts=TIMED_OUT), ["--time=03:00:00"]),
        (cpu_job({"time_limit_seconds": 86400}, cores=2, oom_kills=1), ["--mem=128G"]),
        (gpu_job(gpu(), gpu(0, last_xid_code=79, **XID)), None),
    ],
)
def test_work_that_was_cut_short_is_no_measure_of_its_needs(store, case, options):
    report = report_of(stored(store, case))
    assert (report["suggestion"] and block(report)) == options


@pytest.mark.parametrize(("cores", "threads", "cpus"), [(4.5, 8, 7), (2, 8, 6), (2, 3, 2)])
def test_bursts_shorter_than_a_sample_keep_their_cpus(store, cores, threads, cpus):
    case = surveyed(cpu_job(SHORT, cores=cores), runnable_threads=lambda t: threads * (t % 40 == 0))
    report = report_of(stored(store, case))
    assert block(report)[0] == f"--cpus-per-task={cpus}"
    for text in (report["findings"][0]["evidence"], report["suggestion"]["lines"][0]["reason"]):
        assert ("8 threads at once" in text) == (threads == 8)


def test_a_node_that_worked_briefly_is_kept(store):
    report = report_of(stored(store, cpu_job(TWO, {"n2": {"host": host(between(50, 60, 6))}})))
    assert (ids(report), report["suggestion"]) == (["unused-node"], None)
    assert report["findings"][0]["evidence"].startswith("Next to nothing ran on n2")


@pytest.mark.parametrize(
    ("facts", "second", "usage", "options"),
    [
        ({}, 0, {"cores": 13}, ["--nodes=1", "--ntasks=14"]),
        ({"state": "OUT_OF_MEMORY"}, 2, {"cores": 13, "kernel_gib": 56}, ["--mem-per-cpu=8G"]),
        ({}, 2, {"cores": 13, "gib": 7}, None),
    ],
)
def test_tasks_that_were_spread_unevenly(store, facts, second, usage, options):
    """Slurm put 14 of the 16 tasks on the first node."""
    case = cpu_job(SHORT | TWO | {"tasks": 16} | facts, {"n2": {"host": host(second, 1)}}, **usage)
    report = report_of(stored(store, case))
    report["job"] |= by_cpu("--ntasks", "--mem-per-cpu")
    for node, cpus in zip(report["nodes"], (14, 2), strict=True):
        node["cpus"] = cpus
        node["cpu_efficiency"] = node["cpu_seconds"] / cpus / 600
        node["memory_limit_bytes"] = cpus * 4 * GIB
    add_findings(report, Settings())
    lines = report["suggestion"] and [one for one in block(report) if one != "--mem-per-cpu=4G"]
    assert lines == options
