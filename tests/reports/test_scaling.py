"""`kpulse compare` of many runs and of arrays, and the pace of phases."""

from pytest import approx

from tests.support import kpulse_in_process
from tests.support.bills import HOUR, RATES, as_json
from tests.support.runs import MARCH, a_job, a_run, load, said, steady_gpu, steady_host, store_run


def train(store, job_id, gpus, tokens):
    """A run that loads for 100 s, and then trains for 500 s at 300 W a GPU."""
    events = [said(0, "load"), said(100, "train"), said(600, "train", tokens, 250)]
    job = a_job(job_id, MARCH + int(job_id) * HOUR, 600, name=f"train_{gpus}gpu", gpus=gpus)
    store_run(store, job, host=steady_host(), gpus=[steady_gpu()] * gpus, events=events, step=20)


def test_one_task_at_three_sizes(store, config):
    config.write_text("[energy]\nwatts_per_core = 0\nwatts_per_gib = 0\n[cost]\nper_gpu_hour = 3.6")
    for job_id, gpus, tokens in (("1", 2, 1_000_000), ("2", 1, 500_000), ("3", 4, 1_500_000)):
        train(store, job_id, gpus, tokens)
    keys = "tokens_per_second", "speed_up", "scaling_efficiency", "joules_per_work", "cost_per_work"
    assert [[row[key] for key in keys] for row in as_json("compare", 1, 2, 3)["runs"]] == [
        approx([2000, 2, 1, 0.3, 1e-6]),
        approx([1000, 1, 1, 0.3, 1e-6]),
        approx([3000, 3, 0.75, 0.4, 4e-6 / 3]),
    ]
    assert "3.00×" in kpulse_in_process("compare", 1, 2, 3).stdout
    pair = as_json("compare", 2, 3)
    assert (pair["changes"]["tokens_per_second"]["ratio"], pair["runs"][1]["speed_up"]) == approx(
        (3, 3)
    )
    phase = pair["a"]["phases"][-1]
    assert (phase["tokens_per_second"], phase["seconds_per_step"]) == approx((1000, 2))
    report = kpulse_in_process("report", 3).stdout
    assert ("Tokens/s" in report, "s/step" in report) == (True, True)
    assert max(map(len, report.splitlines())) <= 80


def test_only_whole_runs_of_one_task_have_a_speed_up(store, config):
    config.write_text(RATES)
    load(
        store,
        a_run("1", name="solve-4", seconds=4 * HOUR),
        a_run("2", name="solve-16", seconds=2 * HOUR, cpus=16),
        a_run("3", name="solve-64", seconds=60, cpus=64, state="FAILED"),
        a_run("4", name="plot", cpus=8),
    )
    found = as_json("compare", 1, 2, 3)["runs"]
    assert [(row["speed_up"], row["cost_per_work"]) for row in found] == [
        (1, 8),
        (2, 16),
        (None, None),
    ]
    assert {row["speed_up"] for row in as_json("compare", 1, 2, 4)["runs"]} == {None}


def test_an_array_counts_as_one_and_alone_stands_for_its_tasks(store):
    for array, cpus in ((10, 1), (20, 2)):
        tasks = (a_run(f"{array}_{n}", raw_id=str(array + n), name="x", cpus=cpus) for n in (1, 2))
        load(store, *tasks)
    assert [row["id"] for row in as_json("compare", 10)["runs"]] == ["10_1", "10_2"]
    assert [(r["id"], r["runs"], r["core_hours"]) for r in as_json("compare", 10, 20)["runs"]] == [
        ("10", 2, 2),
        ("20", 2, 4),
    ]
    assert "two jobs or more" in kpulse_in_process("compare", "10_1", status=2).stderr


def test_the_rest_of_a_requeued_job_is_no_whole_run(store):
    load(
        store,
        a_run("1", name="solve-4", seconds=4 * HOUR),
        a_run("2", name="solve-8", seconds=2 * HOUR, cpus=8, state="REQUEUED"),
        a_run("2", MARCH + 3 * HOUR, 600, name="solve-8", cpus=8),
    )
    assert [row["speed_up"] for row in as_json("compare", 1, 2)["runs"]] == [None, None]


def test_a_faster_model_of_gpu_is_not_scaling(store, config):
    config.write_text("[cost]\nper_core_hour = 1")
    load(
        store,
        a_run("1", name="solve", seconds=4 * HOUR, gpus=1, gpu_model="v100"),
        a_run("2", name="solve", seconds=HOUR, gpus=2, gpu_model="h100"),
    )
    _, faster = as_json("compare", 1, 2)["runs"]
    assert (faster["speed_up"], faster["scaling_efficiency"]) == (4, None)
    assert "hours that no rate prices" in kpulse_in_process("compare", 1, 2, 1).stdout
