"""What the findings about waiting, ranks and step counters say, and what they hide."""

import os
import sys

import pytest

from kempnerpulse.views import phrases
from tests.support import kpulse, kpulse_in_process, kpulse_json
from tests.support.findings import block, ids, stored
from tests.support.programs import program, surveyed
from tests.support.runs import report_of
from tests.support.scenarios import (
    BLOCKED,
    CANCELLED,
    HOUR,
    LENGTH,
    SCENARIOS,
    TIMED_OUT,
    between,
    counting,
    cpu_job,
    gpu,
    gpu_job,
    integral,
    ranks,
    stalling,
)


@pytest.mark.parametrize(
    ("name", "at", "words"),
    [
        ("io-bound", 0, "wrote 67.1 GiB; python3 waited for I/O for 100% of the run"),
        ("io-bound", 1, "python3 spent 20m 00s on reading and writing alone"),
        ("memory-thrashing", 0, "Pages of python3 were evicted and fetched again: 671 GiB"),
        ("bad-binding", 0, "solver (ranks 0 and 1) were pinned to CPU 0."),
        ("cpu-contention", 0, "python3 spent 75% of their time in the queue"),
        ("cpu-contention", 0, "32.0 were ready to run, on 8 CPUs"),
        ("rank-imbalance", 0, "solver (rank 2): it needed 100% of a core, against 30%"),
        ("rank-imbalance", 2, "solver (rank 2): it needed 20% of a core, against 100%"),
        ("data-starved", 2, "a worker of python3, process 4242, ran flat out"),
        ("hang", 6, "stayed at 60 for the last 1h 00m; until then, a step took 1m 00s"),
    ],
)
def test_the_evidence_names_the_process_and_the_figures(store, name, at, words):
    report = report_of(stored(store, SCENARIOS[name][0][at]))
    (finding,) = report["findings"]
    assert words in finding["evidence"]
    if name == "memory-thrashing":
        assert block(report) == ["--mem=128G"]
    else:
        assert report["suggestion"] is None


@pytest.mark.parametrize(
    ("loads", "name", "words"),
    [
        ([[0.3, 0.3], [1, 0.3]], "rank-imbalance", "solver (rank 2 on n2)"),
        ([[1], [1], [0.2]], "node-imbalance", "n3 (rank 2)"),
    ],
)
def test_a_straggler_on_another_node_is_named_once(store, loads, name, words):
    each = len(loads[0])
    on = {}
    for node, own in enumerate(loads):
        programs = [program("solver", each * node + at, load) for at, load in enumerate(own)]
        on[f"n{node + 1}"] = surveyed(cpu_job(cores=sum(own)), *programs)[1]
        del on[f"n{node + 1}"]["on"]
    case = cpu_job({"nodes": len(loads), "cpus": each * len(loads)}, on)
    (finding,) = report_of(stored(store, case))["findings"]
    assert finding["id"] == name
    assert words in finding["evidence"]


@pytest.mark.parametrize(
    ("case", "found"),
    [
        # It is blocked, but moves nothing.
        (
            surveyed(
                cpu_job(CANCELLED, cores=between(0, HOUR, 7.5)),
                BLOCKED,
                blocked_seconds=integral(between(HOUR, LENGTH, 1)),
            ),
            ["hang"],
        ),
        # One thread computes while another program waits.
        (
            surveyed(
                cpu_job(cores=1),
                program(),
                program("cat", cores=0, blocked_seconds=HOUR),
                blocked_seconds=0.5,
            ),
            ["serial-code"],
        ),
        # A main thread that spins on CUDA does not hide the shape of the GPUs' work.
        (surveyed(gpu_job(gpu(stalling(360)), cores=1), program()), ["periodic-stalls"]),
        (surveyed(gpu_job(gpu(between(0, 900, 0.95, 0.35)), cores=1), program()), ["slowdown"]),
        (gpu_job(gpu(), facts=TIMED_OUT, events=counting(LENGTH)), ["timeout"]),
        (
            surveyed(cpu_job(cores=8, gib=1), program(cores=8), cpu_wait_seconds=24),
            ["cpu-contention", "excess-memory"],
        ),
    ],
)
def test_the_cause_is_told_from_what_looks_like_it(store, case, found):
    assert ids(report_of(stored(store, case))) == found


def test_the_idle_start_of_gpus_says_that_data_moved(store):
    job = gpu_job(gpu(between(HOUR, LENGTH, 0.95)))
    case = surveyed(job, io_read_bytes=integral(between(0, HOUR, 1e8)))
    (finding,) = report_of(stored(store, case))["findings"]
    assert finding["evidence"].endswith("first 1h 00m, while the job read or wrote data.")


def test_a_job_without_a_survey_says_that_waiting_was_not_checked(store):
    report = report_of(stored(store, cpu_job()))
    assert phrases.no_findings(report).endswith("waits for I/O or a CPU (not measured).")


def test_an_executables_name_stays_text(store):
    hostile = BLOCKED | {"executable": "[red]<script>x\x1b[2J"}
    stored(store, surveyed(cpu_job(cores=0.3), hostile, blocked_seconds=0.7))
    text = kpulse_in_process("report", "1").stdout
    assert "; [red]<script>x" in text
    assert "\x1b[2J" not in text
    kpulse_in_process("report", "1", "--format", "html", "-o", page := store / "page.html")
    assert "<script>x" not in page.read_text()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="no other CPU could be free")
def test_real_ranks_that_are_pinned_to_one_core(config):
    config.write_text("[findings]\nmin_runtime_seconds = 1\nmin_coverage_fraction = 0.3\n")
    cpu = min(os.sched_getaffinity(0))
    spin = "import time\nend = time.monotonic() + 3\nwhile time.monotonic() < end: pass"
    script = f'for r in 0 1; do RANK=$r taskset -c {cpu} "$0" -c "$1" & done; wait'
    kpulse("run", "--quiet", "--job-id", "1", "--", "sh", "-c", script, sys.executable, spin)
    (report,) = kpulse_json("report", "1")
    evidence = {finding["id"]: finding["evidence"] for finding in report["findings"]}
    assert f"(ranks 0 and 1) were pinned to CPU {cpu}." in evidence["bad-binding"]
    assert not evidence.keys() & {"serial-code", "low-cpu"}


@pytest.mark.parametrize(("period", "stall"), [(240, 100), (600, 480)])
def test_findings_that_hide_each_other_leave_their_cause(store, period, stall):
    job = gpu_job(gpu(lambda t: 0.95 * (t % period >= stall)), cores=0.3)
    case = surveyed(job, BLOCKED, blocked_seconds=stall / period, io_read_bytes=1e8)
    assert ids(report_of(stored(store, case))) == ["io-bound"]


@pytest.mark.parametrize("gpus", [[], [gpu(between(0, HOUR, 0.95))]])
def test_work_while_a_hung_job_is_ended_does_not_earn_it_more_time(store, gpus):
    case = gpu_job(*gpus, facts=TIMED_OUT, cores=between(HOUR, LENGTH - 20, 0, 7.5))
    report = report_of(stored(store, case))
    assert (ids(report), report["suggestion"]) == (["hang"], None)
    assert "for 59m 40s, until just before its end" in report["findings"][0]["evidence"]


def test_the_waste_of_a_straggler_counts_the_ranks_beyond_the_table(store):
    (finding,) = report_of(stored(store, ranks(1, *[0.3] * 63, tasks=64)))["findings"]
    assert finding["waste"]["core_hours"] == pytest.approx(63 * 0.7 * 2)
