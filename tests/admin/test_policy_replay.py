"""What counts as idle in real job files, as `kpulse policy replay` shows it."""

import json

import pytest

from kempnerpulse.core.metrics.gpu import SHARE
from tests.support import kpulse_in_process
from tests.support.runs import MARCH, said, store_run
from tests.support.scenarios import (
    FIRST_HOUR,
    HOUR,
    LENGTH,
    SPINNING,
    TWO,
    between,
    cpu_job,
    gpu,
    gpu_job,
)

TRY = "--warn-after", "20", "--cancel-after", "40"


def replay(store, case, *options):
    job, samples = case
    store_run(store, job | {"gpus": len(samples.get("gpus", ())) * len(job["nodes"])}, **samples)
    done = kpulse_in_process("policy", "replay", *options, "--format", "json")
    return json.loads(done.stdout)


def minutes(row):
    times = row["warned_unix_seconds"], row["cancelled_unix_seconds"]
    return tuple(at and round((at - MARCH) / 60) for at in times)


def blip(t):
    return 0.05 if t % 900 == 0 else 0


def with_holes(t):
    return None if t % 1000 > 900 else 0


def pausing(t):
    return 0 if HOUR < t <= 1.5 * HOUR else 1


@pytest.mark.parametrize(
    ("finding", "case", "expected"),
    [
        ("idle-gpu", gpu_job(gpu(0), gpu(0)), (20, 40)),
        ("idle-gpu", gpu_job(gpu(FIRST_HOUR)), (80, 100)),
        ("idle-gpu", gpu_job(gpu(), gpu(0)), None),  # To cancel it would end the other's work.
        ("idle-gpu", gpu_job(gpu(blip)), None),
        ("idle-gpu", gpu_job(gpu(with_holes)), None),
        ("idle-gpu", gpu_job(gpu(0, **{SHARE: 0.5})), None),
        ("idle-gpu", gpu_job(gpu(0), facts=TWO, on={"n2": {"gpus": [gpu()]}}), None),
        ("idle-gpu", gpu_job(gpu(0), facts={"elapsed_seconds": 1500}), (115, None)),  # Suspended.
        ("idle-start", gpu_job(gpu(FIRST_HOUR)), None),
        ("idle-start", cpu_job(cores=0), (20, 40)),
        ("idle-tail", gpu_job(gpu(0)), None),
        ("idle-tail", cpu_job(cores=between(0, HOUR, 8)), (80, 100)),
        ("hang", gpu_job(gpu(FIRST_HOUR), cores=between(0, HOUR, 3)), (80, 100)),
        ("hang", gpu_job(gpu(FIRST_HOUR)), None),  # Its CPUs go on.
        ("hang", gpu_job(gpu(1, **SPINNING)), (80, 100)),
        ("hang", gpu_job(gpu(1)), None),
        ("hang", gpu_job(gpu(pausing, **SPINNING)), (110, None)),  # Its CPUs worked in the pause.
        (  # One node's GPU waits for the CPUs of the other, which are at work.
            "hang",
            gpu_job(gpu(1, **SPINNING), facts=TWO, on={"n2": {"gpus": [gpu(FIRST_HOUR)]}}),
            None,
        ),
        (
            "hang",
            gpu_job(
                gpu(1, **SPINNING), events=[said(t, "a", steps=t) for t in range(1, LENGTH, 600)]
            ),
            None,
        ),
    ],
)
def test_only_sampled_idleness_of_the_whole_job_counts(store, finding, case, expected):
    rows = replay(store, case, "--finding", finding, *TRY)
    assert [minutes(row) for row in rows] == ([expected] if expected else [])


def test_it_says_what_would_be_freed_and_what_would_be_lost(store, config):
    config.write_text('[[policy]]\nfinding = "idle-gpu"\nwarn_after_minutes = 20\n')
    replay(store, gpu_job(gpu(0), gpu(0)))
    late = gpu_job(gpu(between(HOUR, LENGTH, 0.9)), facts={"job_id": "2"})
    assert [minutes(row) for row in replay(store, late)] == [(20, None)] * 2
    options = "policy replay --cancel-after 30 --format json"
    rows = json.loads(kpulse_in_process(*options.split()).stdout)
    assert [(row["id"], row["freed_gpu_hours"], row["worked_later"]) for row in rows] == [
        ("1", 3.0, False),
        ("2", 1.5, True),
    ]
    text = " ".join(kpulse_in_process("policy", "replay", "--cancel-after", "30").stdout.split())
    assert "would have freed 4.50 GPU-hours and 24.0 core-hours" in text
    assert "1 of the cancelled went back to work later" in text


def test_a_job_whose_samples_end_early_may_have_worked_later(store):
    job, samples = gpu_job(gpu(0))
    (row,) = replay(store, (job, samples | {"times": range(0, HOUR, 10)}), *TRY)
    assert (minutes(row), row["worked_later"]) == ((20, 40), None)


def test_it_says_that_a_job_which_completed_on_its_cpus_would_have_been_lost(store):
    replay(store, gpu_job(gpu(FIRST_HOUR), cores=8), *TRY)
    text = " ".join(kpulse_in_process("policy", "replay", *TRY).stdout.split())
    assert "1 of the cancelled stayed idle and yet ended as COMPLETED" in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [((), "no such [[policy]]"), (("--warn-after", "9", "--cancel-after", "9"), "must be later")],
)
def test_thresholds_that_cannot_be_tried_are_refused(options, cause):
    assert cause in kpulse_in_process("policy", "replay", *options, status=2).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[policy]]\nfinding = "idle"\nwarn_after_minutes = 5', "one of idle-gpu"),
        ('[[policy]]\nfinding = "hang"', "warn_after_minutes is missing"),
        ('[[policy]]\nfinding = "hang"\nwarn_after_minutes = 9\ncancel_after_minutes = 5', "later"),
        ('[policy]\nfinding = "hang"', "each written [[policy]]"),
        ("[mail]\nsmtp_port = 0", "a port from 1"),
        ('[mail]\nsmtp_hots = "x"', "mail.smtp_host"),
    ],
)
def test_a_mistake_is_named_by_doctor_and_stops_only_its_section(store, config, text, cause):
    job, samples = gpu_job(gpu())
    store_run(store, job, **samples)
    config.write_text(text)
    assert "Job 1" in kpulse_in_process("report", "1").stdout
    assert cause in kpulse_in_process("policy", "run", status=1).stderr
    checks = json.loads(kpulse_in_process("doctor", "--format", "json", status=1).stdout)
    (named,) = (check for check in checks if cause in check["message"])
    assert named["status"] == "failed"
