"""`kpulse workflow`, and advice that goes by the kind of task."""

import itertools

import duckdb
import pytest
from pytest import approx

from kempnerpulse.core.caller import user_name
from tests.support import kpulse_in_process
from tests.support.bills import DAY, HOUR, RATES, as_json
from tests.support.runs import GIB, MARCH, a_job, a_run, load, steady_gpu, store_run

MIB = 2**20
RUN = "0b9f6a5e-abcd-4e1f-9c3d-7a2b4c6d8e0f"


@pytest.fixture
def profiled(store):
    """Call to store a run of ten minutes that has this peak, of 8 GiB and four CPUs for a day."""
    numbers = itertools.count(1)

    def run(name, peak_mib, cores=4, kernel_mib=None, gpus=(), **facts):
        def host(t):
            peaks = {"memory_bytes": peak_mib, "kernel_peak_bytes": kernel_mib or peak_mib}
            return {"cpu_seconds": cores * t} | {key: mib * MIB for key, mib in peaks.items()}

        number = next(numbers)
        start = MARCH + number * HOUR
        known = {"uid": 5001, "tasks": 1, "time_limit_seconds": DAY, "submit_unix_seconds": MARCH}
        job = a_job(str(number), start, 600, name=name, **known | facts)
        return store_run(store, job, host=host, gpus=gpus, step=20)

    return run


def rows(*arguments):
    return {row["task"]: row for row in as_json("workflow", *arguments)}


def text(*arguments, status=0):
    return kpulse_in_process("workflow", *arguments, status=status)


def memory_line(job):
    (report,) = as_json("report", job)
    lines = report["suggestion"]["lines"]
    return next(line["option"] for line in lines if line["option"].startswith("--mem"))


def test_a_sample_is_advised_by_its_siblings_and_not_by_other_rules(profiled):
    profiled("nf-ALIGN_(liver)", 50)
    profiled("nf-ALIGN_(brain)", 400)
    profiled(RUN, 50, rule="plot")
    profiled(RUN, 2000, rule="assemble")
    assert [memory_line(job) for job in "1234"] == [
        f"--mem={m}" for m in ("500M", "500M", "100M", "3G")
    ]
    assert "kpulse workflow --format nextflow" in kpulse_in_process("report", "1").stdout.replace(
        "\n#", ""
    )


def test_the_ledger_finds_siblings_that_were_linked_under_other_patterns(profiled, config):
    profiled("align-liver", 50)
    profiled("align-brain", 400)
    kpulse_in_process("sync")
    assert memory_line("1") == "--mem=100M"
    config.write_text("[tasks]\npatterns = ['(align)-']")
    assert memory_line("1") == "--mem=500M"


def test_totals_equal_those_of_accounts(profiled, store, config):
    config.write_text(RATES + "[[rate]]\nsince = 2026-03-01T02:05:00\nper_core_hour = 3\npue = 2")
    for name in ("sweep-1", "sweep-2", "plot"):
        profiled(name, 100, cores=1, gpus=[steady_gpu()])
    load(store, a_run("4", name="sweep-4", state="FAILED"), a_run("5", name="other", user="bob"))
    for period in ((), ("--since", "2026-03-01T01:03")):
        found = rows("--user", "ada", *period)
        (whole,) = as_json("accounts", "--user", "ada", *period)
        for key in ("jobs", "core_hours", "gpu_hours", "energy_kwh", "co2_kg", "cost"):
            assert sum(row[key] for row in found.values()) == approx(whole[key]), key
    sweep = rows("1-4")["sweep"]
    assert (sweep["jobs"], sweep["failed_runs"], sweep["median_seconds"]) == (3, 1, 600)
    assert (sweep["unused_core_hours"], sweep["idle_gpu_hours"]) == approx((1, 1 / 6))


def test_jobs_are_chosen_by_ids_ranges_and_globs(store):
    names = ["a_1", "a_2", "b_1", "nf-C_(x)"]
    load(store, *(a_run(str(n), name=name) for n, name in enumerate(names, 9)))
    load(store, *(a_run(f"20_{n}", raw_id=f"2{n}", name="array") for n in (1, 2)))

    def jobs(*arguments):
        return {task: row["jobs"] for task, row in rows(*arguments).items()}

    assert jobs("9-11") == jobs("9,10", "11") == {"a": 2, "b": 1}
    assert jobs("20") == {"array": 2}
    assert jobs("20_1") == {"array": 1}
    assert jobs("--match", "nf-*") == jobs("--match", "C") == {"C": 1}
    assert jobs("9-20", "--match", "*_1") == {"a": 1, "b": 1}
    assert jobs(*map(str, range(5000))) == {"a": 2, "b": 1, "C": 1, "array": 2}
    assert "known under 99 and 30-40" in text("9", "99", "30-40").stderr
    assert "runs backwards" in text("11-9", status=1).stderr
    assert "not a job id" in text("1' OR '1", status=1).stderr
    assert "No job matches" in text("--match", "nothing", status=1).stderr
    assert rows("--match", "nothing") == {}


def test_ones_own_and_the_latest_job_of_an_id_come_first(store):
    mine = {"user": user_name(), "name": "mine"}
    load(store, a_run("1", MARCH - 400 * DAY, **mine), a_run("1", **mine), a_run("2", name="hers"))
    assert {task: row["runs"] for task, row in rows("1", "2").items()} == {"mine": 1, "hers": 1}
    assert (list(rows("1-2")), len(rows("1-2", "--all")), list(rows("2-3"))) == (
        ["mine"],
        2,
        ["hers"],
    )
    assert (list(rows()), len(rows("--all"))) == (["mine"], 2)
    assert "jobs of ada" in text("--match", "hers", "--format", "methods").stderr


def test_only_the_rule_of_a_comment_is_kept(store, tmp_path):
    (dump := tmp_path / "dump.txt").write_text(
        "JobID|State|Start|Elapsed|NCPUS|Comment|JobName\n"
        f"1|COMPLETED|2026-03-01T00:00:00|01:00:00|1|rule_map_wildcards_SECRET|{RUN}\n"
        f"2|COMPLETED|2026-03-01T00:00:00|01:00:00|1|my key is\nSECRET|{RUN}\n"
    )
    kpulse_in_process("import", "sacct", dump)
    assert list(rows("1-2")) == [RUN, "map"]
    stored = duckdb.sql(f"FROM read_parquet('{store}/ledger/**/*.parquet', union_by_name = true)")
    assert "SECRET" not in str(stored.fetchall())


def suggested(task):
    row = rows("--match", task)[task]
    mib = row["suggested_memory_bytes"] and row["suggested_memory_bytes"] // MIB
    return mib, row["suggested_seconds"], row["suggested_cpus"]


def test_suggestions_fit_the_largest_run_and_leave_a_full_one_alone(profiled):
    for peak_mib in (50, 300, 550):
        profiled("usual", peak_mib)
    profiled("spiky", 100, kernel_mib=1000)
    profiled("cached", 100, kernel_mib=8192)
    profiled("fitting", 7000, time_limit_seconds=900)
    profiled("full", 8100)
    assert [suggested(task)[:2] for task in ("usual", "spiky", "cached", "fitting", "full")] == [
        (700, 900),
        (1200, 900),
        (150, 900),
        (None, None),
        (10240, 900),
    ]
    assert rows("--match", "cached")["cached"]["suggestion_is_certain"] is False


def test_requests_that_follow_each_input_are_not_made_flat(profiled):
    for peak_mib in (100, 100, 100, 4000):
        profiled("sized", peak_mib, memory_bytes=2 * peak_mib * MIB)
    assert suggested("sized")[0] is None


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("FAILED", (None, None, None)),
        ("CANCELLED", (None, None, None)),
        ("RUNNING", (None, None, None)),
        ("OUT_OF_MEMORY", (16384, None, None)),
        ("TIMEOUT", (None, 2 * 2700, None)),
    ],
)
def test_nothing_is_cut_while_a_sibling_has_not_succeeded(profiled, store, state, expected):
    load(store, a_run("9", name="task", state=state, node_count=1, time_limit_seconds=HOUR))
    profiled("task", 100)
    assert suggested("task") == expected
    assert "Nothing is cut for task" in text("--match", "task").stdout


def test_a_second_attempt_makes_a_failure_good_and_brief_accounting_shows_nothing(profiled, store):
    load(
        store,
        a_run("9", name="task", state="OUT_OF_MEMORY", seconds=60, node_count=1, memory_bytes=GIB),
    )
    profiled("task", 1500, submit_unix_seconds=MARCH + 100)
    load(store, a_run("10", name="brief", seconds=20, node_count=1, memory_peak_bytes=MIB))
    assert (suggested("task")[0], suggested("brief")[0]) == (1800, None)


def timed(job_id, at=0, **facts):
    known = {"name": "task", "node_count": 1, "time_limit_seconds": DAY, "seconds": 600}
    return a_run(job_id, None if at is None else MARCH + at * HOUR, **known | facts)


@pytest.mark.parametrize(
    "runs",
    [
        [timed("1", name=RUN, rule="a", state="FAILED"), timed("2", 1, name=RUN, rule="a")],
        [timed("1", name=RUN, state="FAILED"), timed("2", 1, name=RUN)],
        [timed("1_3", raw_id="1", state="FAILED"), timed("2_4", 1, raw_id="2")],
        [timed("1"), timed("2", None, seconds=0, state="CANCELLED", submit_unix_seconds=MARCH)],
        [timed("1"), timed("2", elapsed_seconds=None, end_unix_seconds=None)],
    ],
)
def test_one_samples_success_shows_nothing_of_another(store, runs):
    load(store, *runs)
    (row,) = rows("1-2").values()
    assert row["suggested_seconds"] is None


def test_a_raise_takes_nothing_from_a_second_attempt_that_still_runs(store):
    load(
        store,
        timed("1", state="TIMEOUT", time_limit_seconds=600),
        timed("2", state="OUT_OF_MEMORY", time_limit_seconds=600, memory_bytes=GIB),
        timed("3", 1, state="RUNNING", memory_bytes=64 * GIB),
    )
    assert suggested("task") == (65536, DAY, None)


def test_a_sample_that_the_ids_leave_out_still_fits(profiled, store):
    profiled("nf-ALIGN_(liver)", 50)
    profiled("nf-ALIGN_(brain)", 400)
    large = {"name": "nf-ALIGN_(x)", "memory_peak_bytes": 6 * GIB}
    load(
        store,
        timed("7", name="nf-ALIGN_(skin)", seconds=HOUR, memory_peak_bytes=MIB),
        timed("8", user="bob", **large),
        timed("9", -24 * 30, **large),
    )
    row = rows("1")["ALIGN"]
    assert (row["jobs"], row["suggested_memory_bytes"], row["suggested_seconds"]) == (
        1,
        500 * MIB,
        5400,
    )


def test_settings_for_both_managers(profiled):
    profiled(RUN, 400, rule="no")
    profiled("nf-WF_ALIGN_(a)", 400)
    profiled("evil\n}", 400)
    snakemake = text("1-3", "--format", "snakemake").stdout
    assert (
        'set-resources:\n  "no":\n    mem_mb: 500  # was 8.00 GiB; peak 400 MiB\n    runtime: 15'
        in snakemake
    )
    nextflow = text("1-3", "--format", "nextflow").stdout
    assert "withName: 'WF[:_]ALIGN' {\n        memory = 500.MB" in nextflow
    assert [line for line in nextflow.splitlines() if line.startswith("}")] == ["}"]
    assert "job_comment" in text("2", "--format", "snakemake", status=1).stderr


def test_the_paragraph_has_its_figures_and_what_they_leave_out(store, config):
    config.write_text("[energy]\npue = 1.5\nwatts_per_gib = 0\n[carbon]\ngrams_per_kwh = 200")
    gpu = {"gpus": 1, "gpu_model": "a100", "seconds": 10 * HOUR, "cpu_seconds": 0}
    load(store, a_run("1", **gpu), a_run("2", state="TIMEOUT", **gpu))
    paragraph = text("1-2", "--format", "methods").stdout
    for words in (
        "2 jobs, which held 20.0 GPU-hours on A100 GPUs and 80.0 CPU core-hours",
        "12.0 kWh of electricity, at a power usage effectiveness (PUE) of 1.5",
        "None of that was measured",
        "200 g CO₂e/kWh",
        "that is 2.40 kg CO₂e",
        "1 run that failed or did not finish, with 10.0 GPU-hours, 40.0 core-hours, 6.00 kWh and",
        "leave out the nodes' fans and disks, shared storage",
    ):
        assert words in paragraph
    load(store, a_run("3", gpus=2, gpu_model="odd", cpu_seconds=0, state="RUNNING"))
    paragraph = text("1-3", "--format", "methods").stdout
    for words in ("at least 12.0 kWh", "leaves out 2.00 GPU-hours", "1 job had not ended"):
        assert words in paragraph


def test_a_step_that_failed_in_a_dump_is_found_and_stops_every_cut(tmp_path):
    (dump := tmp_path / "dump.txt").write_text(
        "JobID|State|ExitCode|Elapsed|Timelimit|AllocTRES|TotalCPU|MaxRSS|NTasks\n"
        "1|COMPLETED|0:0|01:00:00|1-00:00:00|cpu=1,mem=64G,node=1|59:00||\n"
        "1.0|COMPLETED|0:0|00:59:00||cpu=1,mem=64G,node=1|59:00|1G|1\n"
        "1.1|CANCELLED|0:11|00:00:01||cpu=1,mem=64G,node=1|00:00|1M|1\n"
    )
    kpulse_in_process("import", "sacct", dump)
    (report,) = as_json("report", "1")
    assert ([one["id"] for one in report["findings"]], report["suggestion"]) == (
        ["failed-step"],
        None,
    )
    assert rows("1")["unknown"]["suggested_seconds"] is None


def test_a_selector_never_cuts_a_larger_process_of_the_same_name(profiled):
    profiled("nf-ALIGN_(a)", 50)
    profiled("nf-RNA_ALIGN_(a)", 7000, time_limit_seconds=900)
    profiled("nf-ALIGNED_(a)", 50)
    nextflow = text("1-3", "--format", "nextflow").stdout
    assert "withName: 'ALIGN'" not in nextflow
    assert "ALIGN is left out: its selector may also apply to RNA_ALIGN" in nextflow
    assert "withName: 'ALIGNED'" in nextflow


def paragraph(*arguments):
    return text(*arguments, "--format", "methods").stdout


def test_the_paragraph_says_which_work_it_does_not_count(store):
    load(
        store,
        a_run("1", seconds=10 * HOUR, cpu_seconds=HOUR),
        a_run("2", None, 0, state="CANCELLED", submit_unix_seconds=MARCH),
        a_run("3", None, 0, state="PENDING", submit_unix_seconds=MARCH),
        a_run("4", gpus=None),
        a_run("5", gpus=1, cpus=None),
    )
    assert "ran as 1 job," in paragraph("1-3")
    assert "not counted" not in paragraph("1", "--since", "2026-02")
    assert "Their time before 2026-03-01 05:00 is" in paragraph("1", "--since", "2026-03-01T05:00")
    assert "Only runs in the state COMPLETED" in paragraph("--state", "completed")
    assert "Any GPUs of 1 run were not recorded" in paragraph("1-4")
    assert "The core-hours leave out 1 run" in paragraph("1-5")


def test_the_paragraph_has_the_pue_that_was_applied_and_claims_no_more_than_was_measured(
    profiled, config
):
    for _ in range(2):
        profiled("train", 100, cores=0.1, gpus=[steady_gpu()])
    config.write_text(
        "[energy]\npue = 1.2\nwatts_per_gib = 0\n[[rate]]\nsince = 2026-03-01T02:00:00\npue = 1.6"
    )
    assert "at a power usage effectiveness (PUE) of 1.2." in paragraph("1")
    assert "at a mean power usage effectiveness (PUE) of 1.4." in paragraph("1-2")
    assert "Of the computers' own energy, over 99% was measured" in paragraph("1")
    assert "on Simulated H100 GPUs" in paragraph("1")
