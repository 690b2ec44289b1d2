"""The calibration of one allocation, stage by stage."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .bench import Bench, ChildFailed
from .plan import TICK_SECONDS, Candidate, Level
from .selection import (
    AGAIN,
    BUILTIN,
    NO_SAMPLER,
    Round,
    scaled,
    select,
    slowdown,
    too_noisy,
    validate,
)

_CHANGEOVER_SECONDS = 0.01  # What a window takes beyond its length.
_BASELINES: dict[str, Candidate | None] = {
    BUILTIN: Candidate(),
    AGAIN: Candidate(),
    NO_SAMPLER: None,
}


class Inconclusive(Exception):
    """Nothing may be published. The message says why."""


class Trial:
    """`evidence` grows with each stage, and keeps what was measured if a later one fails."""

    def __init__(
        self, level: Level, bench: Bench, deadline: float, progress: Callable[[str], None]
    ) -> None:
        self.evidence: dict[str, Any] = {
            **dict.fromkeys(("window_seconds", "noise_fraction", "validation", "slowdown")),
            "candidates": {},
            "rounds": {},
            "skipped": [],
        }
        self._level, self._bench, self._deadline, self._progress = level, bench, deadline, progress
        self._window_seconds = 0.0

    def probe(self) -> None:
        """What each collector and a whole tick cost. Light enough for a busy node."""
        ticks = 2 + 2 * self._level.rounds
        with self._stage("probes", "Timing each collector", 0.25 * ticks):
            self.evidence["probes"] = probes = self._bench.costs(ticks)
            self._bench.start([Candidate()])
            used = self._bench.tick_cost(Candidate(), ticks * TICK_SECONDS)
            if used["samples"] and used["cpu_seconds"]:
                probes["tick_cpu_seconds"] = used["cpu_seconds"] / used["samples"]

    def choose(self, field: Sequence[Candidate], aim: float) -> tuple[Candidate, str]:
        """The settings to publish, and why. Windows are cut to be done by `aim`, if they can."""
        named = {candidate.name: candidate for candidate in field}
        seconds = self._seconds(len(_BASELINES) + len(field), TICK_SECONDS)
        with self._stage("selection", f"Comparing {len(field)} candidates", seconds):
            self._bench.start([Candidate(), *field])
            self._bench.start_workloads(self._level.problems)
            self._fit_windows(2 * len(_BASELINES) + len(field) + 1, aim)
            kept = self._level.reserve * (self._deadline - time.monotonic())
            rounds = self._rounds("selection", named, self._deadline - kept)
        selection = select(rounds)
        self.evidence["noise_fraction"] = selection.noise_fraction
        self.evidence["candidates"] = {n: v._asdict() for n, v in selection.verdicts.items()}
        self._note_slowdown(rounds, BUILTIN)
        winner = selection.winner
        try:
            text = f"Validating {winner}" if winner else "Measuring the slowdown"
            with self._stage(stage := "validation" if winner else "slowdown", text, 0):
                fresh = self._rounds(
                    stage, {winner: named[winner]} if winner else {}, self._deadline
                )
        except Inconclusive as why:
            if winner or isinstance(why.__cause__, ChildFailed):
                raise
            fresh = []  # They would only have narrowed the slowdown's interval.
        self._note_slowdown(rounds + fresh, BUILTIN)
        if reason := too_noisy(rounds + fresh):
            raise Inconclusive(reason)
        if winner is None:
            return Candidate(), "no candidate beat the built-in settings by more than the noise"
        self.evidence["validation"] = validation = validate(fresh, winner)
        if validation["confirmed"]:
            self._note_slowdown(fresh, winner)  # The rounds that chose it would flatter it.
            return named[winner], f"{winner} won every round, and again on fresh ones"
        return Candidate(), f"{winner} won at first but not on fresh rounds"

    def skip(self, stage: str, reason: str) -> Inconclusive:
        self.evidence["skipped"].append({"stage": stage, "reason": reason})
        return Inconclusive(reason)

    @contextmanager
    def _stage(self, name: str, text: str, least_seconds: float) -> Iterator[None]:
        try:
            if time.monotonic() + least_seconds > self._deadline:
                raise TimeoutError
            self._progress(text)
            yield
        except TimeoutError:
            raise self.skip(name, f"too little time for the {name} stage") from None
        except ChildFailed as error:
            raise self.skip(name, str(error)) from error

    def _seconds(self, contestants: int, window_seconds: float) -> float:
        windows = self._level.rounds * contestants * len(self._level.problems)
        return windows * (window_seconds + _CHANGEOVER_SECONDS)

    def _fit_windows(self, contestants: int, aim: float) -> None:
        """A whole number of ticks, so that every window holds as many as the next."""
        left = aim - time.monotonic()
        ticks = max(1, round(self._level.window / TICK_SECONDS))
        while ticks > 1 and self._seconds(contestants, ticks * TICK_SECONDS) > left:
            ticks -= 1
        self.evidence["window_seconds"] = self._window_seconds = ticks * TICK_SECONDS

    def _rounds(self, stage: str, field: Mapping[str, Candidate], until: float) -> list[Round]:
        """All the level's rounds, or TimeoutError as soon as they cannot be finished."""
        contestants, level = _BASELINES | dict(field), self._level
        round_seconds = self._seconds(len(contestants), self._window_seconds) / level.rounds
        rounds: list[Round] = []
        while len(rounds) < level.rounds:
            if time.monotonic() + (level.rounds - len(rounds)) * round_seconds > until:
                raise TimeoutError
            order = random.sample(list(contestants), len(contestants))
            rounds.append(
                {
                    n: self._bench.time(contestants[n], level.problems, self._window_seconds)
                    for n in order
                }
            )
        self.evidence["rounds"][stage] = rounds
        return rounds

    def _note_slowdown(self, rounds: Sequence[Round], name: str) -> None:
        self.evidence["slowdown"] = {
            "settings": name,
            "interval_seconds": self._bench.interval_seconds(name),
            "workloads": {one: slowdown(rounds, name, one) for one in self._level.problems},
        }


def scaled_slowdowns(
    measured: Mapping[str, Any] | None, intervals_seconds: Iterable[float]
) -> list[dict[str, Any]]:
    """The slowdown at each interval that is longer than the measured one."""
    if measured is None:
        return []
    return [
        {
            "interval_seconds": seconds,
            "workloads": {name: scaled(one, share) for name, one in measured["workloads"].items()},
        }
        for seconds in sorted(set(intervals_seconds))
        if (share := measured["interval_seconds"] / seconds) < 1
    ]


def finest_interval_seconds(probes: Mapping[str, Any], allowed_cores: float) -> float | None:
    """The shortest interval, in tenths of a second, at which ticks fit the budget and the clock."""
    if probes["tick_cpu_seconds"] is None or allowed_cores <= 0:
        return None
    waited = sum(one["wall_seconds"] for one in probes["collectors"] if not one["slow"])
    return max(1, math.ceil(10 * max(probes["tick_cpu_seconds"] / allowed_cores, waited))) / 10
