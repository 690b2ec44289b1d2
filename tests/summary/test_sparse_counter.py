"""A GPU's energy where only some rows have its counter."""

import random
import sys

import numpy as np
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.core.metrics.gpu import ENERGY, POSITION, POWER
from kempnerpulse.sources.gpu.energy_counter import EnergyDifferencer
from kempnerpulse.sources.gpu.rows import carry_energy_on, in_canonical_order
from kempnerpulse.summary.sparse_counter import SparseCounter
from tests.support import kpulse, kpulse_in_process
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
            joules = spread.joules(*ends, np.ones(len(rows)), integrated[rows], true[rows] / 9)
            total += np.where(joules >= 0, joules, integrated[rows]).sum()
        assert total == approx(true.sum(), rel=1e-9)


def test_work_before_an_outage_keeps_its_energy_if_the_gpu_then_idles():
    # Nine seconds at 700 W have only power. Then nobody watches for 100 s at 70 W.
    counter = np.array([0, *[np.nan] * 9, 9 * 700 + 100 * 70])
    seconds, integrated = np.array([1.0] * 9 + [100]), np.array([700] * 9 + [np.nan])
    joules = SparseCounter().joules(counter[:-1], counter[1:], seconds, integrated, 0 * seconds)
    assert joules == approx([700] * 9 + [7000])


def test_a_reset_loses_none_of_the_ticks_since_the_counter_was_read():
    counter, readings = EnergyDifferencer(), {0: 1e6, 70: 5.0}
    for seconds in *range(10), 70:  # The driver is away for a minute.
        row = in_canonical_order({POWER: 700, ENERGY: readings.get(seconds, np.nan)})
        carry_energy_on(row, seconds, counter)
    assert row[POSITION[ENERGY]] == approx(1e6 + 9 * 700)


def test_pruning_thins_the_rows_and_keeps_the_counters_whole_rise(store):
    def gpu(t):
        return {POWER.name: 400, ENERGY.name: 420 * t if t % 10 == 0 else None}

    store_run(store, a_job(seconds=3005, gpus=1), host=steady_host(), gpus=[gpu], step=1)
    kpulse_in_process("prune", "--older-than", "2026-04-01", "--interval", 300)
    with open_job(1) as job:
        counter = job.gpu_arrays(job.nodes[0])[ENERGY.name]
    assert len(counter) <= 25
    assert (np.nanmin(counter), np.nanmax(counter)) == (0, 420 * 3000)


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


def test_the_counter_corrects_the_tick_in_which_the_power_fell_and_not_the_steady_ones():
    # The power fell from 500 to 100 W just after the first reading.
    counter = np.array([0, *[np.nan] * 9, 1000])
    integrated, doubt = np.array([300.0, *[100] * 9]), np.array([200.0, *[0] * 9])
    joules = SparseCounter().joules(counter[:-1], counter[1:], np.ones(10), integrated, doubt)
    assert joules == approx([100] * 10)
