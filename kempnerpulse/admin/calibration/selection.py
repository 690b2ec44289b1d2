"""The pure functions that turn a calibration's timings into decisions and estimates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from kempnerpulse.reports.calibration import Estimate, Round, Timings, Validation, Verdict

# Every round has these three turns, beside one for each candidate.
BUILTIN = "built-in"
AGAIN = "built-in again"
NO_SAMPLER = "no sampler"

_MOST_NOISE_FRACTION = 0.05  # Beyond this, finding no winner would say nothing.
_LEAST_NOISE_FRACTION = 0.002  # A few pairs can agree by luck.
_FEWEST_ROUNDS = 3
# Student's t for a 95% interval, from 1 degree of freedom up. The last errs wide for any more.
_T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16)


class Selection(NamedTuple):
    """The candidate that won, if any did, and how each one fared."""

    winner: str | None
    noise_fraction: float
    verdicts: dict[str, Verdict]


def noise(rounds: Sequence[Round], workload: str | None = None) -> float:
    """The most that the built-in settings differed from themselves within a round."""
    apart = (
        abs(_log_time(one[BUILTIN], workload) - _log_time(one[AGAIN], workload)) for one in rounds
    )
    return max(_LEAST_NOISE_FRACTION, math.expm1(max(apart)))


def too_noisy(rounds: Sequence[Round]) -> str | None:
    """Why the rounds decide nothing, if over a third of them are noisy.

    Even on a quiet node a daemon wakes now and then, and holds up every synchronised worker.
    """
    noisy = sum(noise([one]) > _MOST_NOISE_FRACTION for one in rounds)
    if 3 * noisy <= len(rounds):
        return None
    apart = f"over {_MOST_NOISE_FRACTION:.0%} in {noisy} of {len(rounds)} rounds"
    return f"the machine is noisy: the same settings differed by {apart}"


def select(rounds: Sequence[Round]) -> Selection:
    """Admit each candidate that wins every round by more than the noise, and pick among those.

    The winner is the one whose worst round is best. Only timings of one round are ever compared,
    so a machine that drifts favours nobody.
    """
    noise_fraction = noise(rounds)
    verdicts = {}
    for name in rounds[0]:
        if name not in (BUILTIN, AGAIN, NO_SAMPLER):
            gains = [_gain_fraction(one, name) for one in rounds]
            admitted = len(rounds) >= _FEWEST_ROUNDS and min(gains) > noise_fraction
            verdicts[name] = Verdict(admitted=admitted, gain_fractions=gains)
    winner = max(
        (name for name, verdict in verdicts.items() if verdict["admitted"]),
        key=lambda name: min(verdicts[name]["gain_fractions"]),
        default=None,
    )
    return Selection(winner, noise_fraction, verdicts)


def validate(rounds: Sequence[Round], winner: str) -> Validation:
    """Whether the winner wins again on fresh rounds, and loses no window by more than its noise."""
    again = select(rounds)
    lost = [workload for workload in rounds[0][winner] if _ever_loses(rounds, winner, workload)]
    return Validation(
        candidate=winner,
        confirmed=again.verdicts[winner]["admitted"] and not lost,
        noise_fraction=again.noise_fraction,
        gain_fractions=again.verdicts[winner]["gain_fractions"],
        lost_workloads=lost,
    )


def slowdown(rounds: Sequence[Round], name: str, workload: str) -> Estimate:
    """How much longer a workload takes beside a sampler than alone, with its 95% interval."""
    turns = (BUILTIN, AGAIN) if name == BUILTIN else (name,)
    log_ratios = [
        fmean(_log_time(one[turn], workload) for turn in turns)
        - _log_time(one[NO_SAMPLER], workload)
        for one in rounds
    ]
    mean = fmean(log_ratios)
    degrees_of_freedom = min(len(rounds) - 1, len(_T_95))
    margin = _T_95[degrees_of_freedom - 1] * stdev(log_ratios) / math.sqrt(len(rounds))
    low, high = math.expm1(mean - margin), math.expm1(mean + margin)
    return _estimate(math.expm1(mean), low, high, len(rounds))


def scaled(measured: Estimate, samples_fraction: float) -> Estimate:
    """What a slowdown would be with only this fraction of the samples, if each costs the same."""

    def scale(fraction: float) -> float:
        share_of_time = samples_fraction * fraction / (1 + fraction)
        return share_of_time / (1 - share_of_time)

    low, high = scale(measured["low_fraction"]), scale(measured["high_fraction"])
    return _estimate(scale(measured["fraction"]), low, high, measured["rounds"])


def _gain_fraction(one: Round, name: str) -> float:
    """How much faster the workloads ran beside a candidate than in the better built-in turn."""
    built_in = min(_log_time(one[BUILTIN]), _log_time(one[AGAIN]))
    return math.expm1(built_in - _log_time(one[name]))


def _ever_loses(rounds: Sequence[Round], name: str, workload: str) -> bool:
    allowed = 1 + noise(rounds, workload)
    return any(
        one[name][workload] > max(one[BUILTIN][workload], one[AGAIN][workload]) * allowed
        for one in rounds
    )


def _estimate(fraction: float, low: float, high: float, rounds: int) -> Estimate:
    return Estimate(
        fraction=fraction,
        low_fraction=low,
        high_fraction=high,
        below_noise=low <= 0,  # A sampler speeds nothing up, so a gain is noise too.
        noise_fraction=max(abs(low), abs(high)),
        rounds=rounds,
    )


def _log_time(timings: Timings, workload: str | None = None) -> float:
    """The logarithm of one workload's timing, or of the geometric mean of all."""
    return math.log(timings[workload]) if workload else fmean(map(math.log, timings.values()))
