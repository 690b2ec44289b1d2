"""Planted timings for the real controller: `python planted.py WINNER calibrate [OPTION...]`."""

import random
import sys

from kempnerpulse.admin.calibration import controller, trial
from kempnerpulse.admin.calibration.idle_check import Observation
from kempnerpulse.sampler.tuning import IdlePower

UNKNOWN = IdlePower()


def plant(set_attribute, winner=None, jitter=0.001, busy=0.0, idle=UNKNOWN, wins=10**6):
    """`winner` is 10% faster in its first `wins` turns. Returns the list of turns taken."""
    turns, chance = [], random.Random(1)

    class Bench:
        def __init__(self, cpus, environ, deadline):
            pass

        def costs(self, ticks):
            nothing = {"gpus": [], "gpu_driver": None, "simulated": True, "collectors": []}
            return nothing | {"tick_cpu_seconds": None}

        def tick_cost(self, sampler, seconds):
            return {"samples": 10, "cpu_seconds": 0.07}

        def time(self, sampler, workloads, seconds):
            turns.append(name := sampler and sampler.name)
            won = name == winner and turns.count(name) <= wins
            factor = 0.8 if name is None else 0.9 if won else 1
            return {one: factor * (1 + chance.uniform(-jitter, jitter)) for one in workloads}

        def interval_seconds(self, name):
            return 0.125

        start = start_workloads = close = lambda *_: None

    reason = "planted" if idle == UNKNOWN else ""
    set_attribute(trial, "random", random.Random(1))  # The order of the turns.
    set_attribute(controller, "Bench", Bench)
    set_attribute(controller, "observe", lambda *_: Observation(busy, busy, idle, reason))
    return turns


if __name__ == "__main__":
    from kempnerpulse.cli import main

    plant(setattr, sys.argv[1], idle=IdlePower(40, 5))
    main(sys.argv[2:])
