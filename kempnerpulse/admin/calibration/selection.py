"""From timings to decisions. Pure functions; a timing is seconds per unit of a workload."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

Timings = Mapping[str, float]  # By workload.
Round = Mapping[str, Timings]  # By contestant: a candidate's name, or one of these three.
BUILTIN, AGAIN, NO_SAMPLER = "built-in", "built-in again", "no sampler"

_MOST_NOISE_FRACTION = 0.05  # Beyond this, finding no winner would say nothing.
_LEAST_NOISE_FRACTION = 0.002  # A few pairs can agree by luck.
_FEWEST_ROUNDS = 3
# Student's t for a 95% interval, from 1 degree of freedom up. The last errs wide for any more.
_T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16)


class Verdict(NamedTuple):
    admitted: bool
    gain_fractions: list[float]  # In each round, over the faster of the two built-in timings.


class Selection(NamedTuple):
    winner: str | None
    noise_fraction: float
    verdicts: dict[str, Verdict]


def noise(rounds: Sequence[Round], workload: str | None = None) -> float:
    """The most that the built-in settings differed from themselves within a round."""
    apart = (abs(_log(r[BUILTIN], workload) - _log(r[AGAIN], workload)) for r in rounds)
    return max(_LEAST_NOISE_FRACTION, math.expm1(max(apart)))


def too_noisy(rounds: Sequence[Round]) -> str | None:
    """Why the rounds decide nothing, if over a third are noisy.

    Even on a quiet node a daemon wakes now and then, and holds up every synchronised worker.
    """
    noisy = sum(noise([one]) > _MOST_NOISE_FRACTION for one in rounds)
    if 3 * noisy <= len(rounds):
        return None
    apart = f"over {_MOST_NOISE_FRACTION:.0%} in {noisy} of {len(rounds)} rounds"
    return f"the machine is noisy: the same settings differed by {apart}"


def select(rounds: Sequence[Round]) -> Selection:
    """Admit whoever wins every round by more than the noise. The best worst round wins.

    Only timings of one round are ever compared, so a machine that drifts favours nobody.
    """
    bar, verdicts = noise(rounds), {}
    for name in rounds[0]:
        if name not in (BUILTIN, AGAIN, NO_SAMPLER):
            gains = [
                math.expm1(min(_log(r[BUILTIN]), _log(r[AGAIN])) - _log(r[name])) for r in rounds
            ]
            verdicts[name] = Verdict(len(rounds) >= _FEWEST_ROUNDS and min(gains) > bar, gains)
    admitted = [name for name, verdict in verdicts.items() if verdict.admitted]
    winner = max(admitted, key=lambda name: min(verdicts[name].gain_fractions), default=None)
    return Selection(winner, bar, verdicts)


def validate(rounds: Sequence[Round], winner: str) -> dict[str, Any]:
    """On fresh rounds the winner must win again, and lose no window by more than its noise."""
    again = select(rounds)
    lost = [
        workload
        for workload in rounds[0][winner]
        if any(
            r[winner][workload]
            > max(r[BUILTIN][workload], r[AGAIN][workload]) * (1 + noise(rounds, workload))
            for r in rounds
        )
    ]
    return {
        "candidate": winner,
        "confirmed": again.verdicts[winner].admitted and not lost,
        "noise_fraction": again.noise_fraction,
        "gain_fractions": again.verdicts[winner].gain_fractions,
        "lost_workloads": lost,
    }


def slowdown(rounds: Sequence[Round], name: str, workload: str) -> dict[str, Any]:
    """How much longer a workload takes beside a sampler than alone, with its 95% interval."""
    names = (BUILTIN, AGAIN) if name == BUILTIN else (name,)
    logs = [
        fmean(_log(r[n], workload) for n in names) - _log(r[NO_SAMPLER], workload) for r in rounds
    ]
    mean = fmean(logs)
    margin = _T_95[min(len(logs) - 1, len(_T_95)) - 1] * stdev(logs) / math.sqrt(len(logs))
    low, high = math.expm1(mean - margin), math.expm1(mean + margin)
    return _estimate(math.expm1(mean), low, high, len(logs))


def scaled(measured: Mapping[str, Any], samples_fraction: float) -> dict[str, Any]:
    """A `slowdown` with only this fraction of the samples, if each costs the same time."""

    def scale(key: str) -> float:
        lost: float = samples_fraction * measured[key] / (1 + measured[key])
        return lost / (1 - lost)

    ends = scale("low_fraction"), scale("high_fraction")
    return _estimate(scale("fraction"), *ends, measured["rounds"])


def _estimate(fraction: float, low: float, high: float, rounds: int) -> dict[str, Any]:
    return {
        "fraction": fraction,
        "low_fraction": low,
        "high_fraction": high,
        # A sampler speeds nothing up, so a gain is noise too.
        "below_noise": low <= 0,
        "noise_fraction": max(abs(low), abs(high)),
        "rounds": rounds,
    }


def _log(timings: Timings, workload: str | None = None) -> float:
    """Of one workload's timing, or of the geometric mean of all."""
    return math.log(timings[workload]) if workload else fmean(map(math.log, timings.values()))
