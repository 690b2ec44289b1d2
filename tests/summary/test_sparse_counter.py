"""A GPU's energy where only some rows have its counter."""

import random
import sys

import numpy as np
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.core.metrics.gpu import ENERGY, POWER
from kempnerpulse.summary.sparse_counter import SparseCounter
from tests.support import kpulse
from tests.support.bills import as_json
from tests.support.runs import a_job, steady_host, store_run
from tests.support.spools import CLOCK
from tests.support.standin import true_joules


def test_the_total_is_the_counters_however_the_rows_come_in_blocks():
    chance = random.Random(1)
    for _ in range(200):
        true = np.array([chance.uniform(300, 700) for _ in range(60)])
        counter = np.append(0, np.cumsum(true)) + 1e6
        counter[[at for at in range(1, 60) if at % 10 and chance.random() < 0.9]] = np.nan
        integrated = true * chance.uniform(0.95, 1.05)  # The power reading has its own error.
        spread, total = SparseCounter(), 0
        for rows in np.split(np.arange(60), sorted(chance.choices(range(60), k=3))):
            ends = counter[rows], counter[rows + 1]
            joules = spread.joules(*ends, np.ones(len(rows)), integrated[rows])
            total += np.where(joules >= 0, joules, integrated[rows]).sum()
        assert total == approx(true.sum(), rel=1e-9)


def stored_joules(store, counter, job_id="1"):
    def gpu(t):
        return {POWER.name: 400, ENERGY.name: counter(t) if t % 10 == 0 else None}

    store_run(store, a_job(job_id, seconds=105, gpus=1), host=steady_host(), gpus=[gpu], step=1)
    return as_json("report", job_id)[0]["gpus"][0]["energy_joules"]


def test_the_counter_wins_over_power_unless_it_is_stuck_or_reset(store):
    assert stored_joules(store, lambda t: 420 * t) == approx(420 * 100 + 400 * 5)
    assert stored_joules(store, lambda t: 7, "2") == approx(400 * 105)
    assert stored_joules(store, lambda t: 420 * (t % 50), "3") == approx(420 * 80 + 400 * 25)


PHASES = """
import time, kempnerpulse
for name in "abc":
    kempnerpulse.annotate(phase=name)
    print(time.monotonic())
    time.sleep(2.3)
kempnerpulse.annotate(phase="end")
print(time.monotonic())
time.sleep(0.3)
"""


def test_a_job_and_its_phases_have_their_energy_though_most_ticks_spare_the_counter(store, gpus):
    # Its power reading is a fifth too low, so only the counter can give the right figures.
    device = {"watts": 500, "swing": 100, "power_mw": 400_000, "costly": 1}
    gpus(device)
    done = kpulse("run", "--job-id", "1", "--", sys.executable, "-c", PHASES)
    edges = list(map(float, done.stdout.split()))
    with open_job(1) as job:
        report, arrays = job.report(), job.gpu_arrays(job.nodes[0])
    assert np.isnan(arrays[ENERGY.name]).sum() >= 4
    assert not np.isnan(arrays[POWER.name]).any()
    whole = true_joules(device, *arrays[CLOCK][[0, -1]])
    assert report["gpus"][0]["energy_joules"] == approx(whole, rel=0.01)
    phases = {phase["name"]: phase["gpu_joules"] for phase in report["phases"]}
    true = [true_joules(device, *edges[at : at + 2]) for at in range(3)]
    assert [phases[name] for name in "abc"] == approx(true, rel=0.01)
