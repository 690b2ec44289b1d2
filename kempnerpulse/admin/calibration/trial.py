"""The calibration of one allocation, stage by stage."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from kempnerpulse.reports.calibration import Evidence, MeasuredSlowdown, Probes, Round, Slowdown

from .bench import Bench, ChildFailed
from .plan import TICK_SECONDS, Candidate, Level
from .selection import AGAIN, BUILTIN, NO_SAMPLER, scaled, select, slowdown, too_noisy, validate

_CHANGEOVER_SECONDS = 0.01  # What a window takes beyond its length.
_PROBE_TICK_SECONDS = 0.25  # What the probes need for each tick, in their two children together.
_BASELINES: dict[str, Candidate | None] = {
    BUILTIN: Candidate(),
    AGAIN: Candidate(),
    NO_SAMPLER: None,
}


class Inconclusive(Exception):
    """Nothing may be published. The message says why."""


class Trial:
    """The stages of one allocation's calibration, on its bench.

    `evidence` grows with each stage, and keeps what was measured if a later one fails.
    """

    def __init__(
        self, level: Level, bench: Bench, deadline: float, progress: Callable[[str], None]
    ) -> None:
        self.evidence = Evidence(
            window_seconds=None,
            noise_fraction=None,
            validation=None,
            slowdown=None,
            candidates={},
            rounds={},
            skipped=[],
        )
        self._level = level
        self._bench = bench
        self._deadline = deadline
        self._progress = progress
        self._window_seconds = 0.0

    def probe(self) -> None:
        """Measure what each collector and a whole tick cost. It is light enough for a busy node."""
        ticks = 2 + 2 * self._level.rounds
        with self._stage("probes", "Timing each collector", _PROBE_TICK_SECONDS * ticks):
            probes = self._bench.costs(ticks)
            self.evidence["probes"] = probes
            self._bench.start([Candidate()])
            used = self._bench.tick_cost(Candidate(), ticks * TICK_SECONDS)
            if used["samples"] and used["cpu_seconds"]:
                probes["tick_cpu_seconds"] = used["cpu_seconds"] / used["samples"]

    def choose(self, candidates: Sequence[Candidate], finish_by: float) -> tuple[Candidate, str]:
        """The settings to publish, and why. Windows are shortened to be done by `finish_by`."""
        by_name = {candidate.name: candidate for candidate in candidates}
        rounds = self._compare(by_name, finish_by)
        selection = select(rounds)
        self.evidence["noise_fraction"] = selection.noise_fraction
        self.evidence["candidates"] = selection.verdicts
        self._note_slowdown(rounds, BUILTIN)
        winner = selection.winner
        fresh = self._validation_rounds(by_name[winner]) if winner else self._slowdown_rounds()
        self._note_slowdown(rounds + fresh, BUILTIN)
        if reason := too_noisy(rounds + fresh):
            raise Inconclusive(reason)
        if winner is None:
            return Candidate(), "no candidate beat the built-in settings by more than the noise"
        validation = validate(fresh, winner)
        self.evidence["validation"] = validation
        if not validation["confirmed"]:
            return Candidate(), f"{winner} won at first but not on fresh rounds"
        self._note_slowdown(fresh, winner)  # The rounds that chose it would flatter it.
        return by_name[winner], f"{winner} won every round, and again on fresh ones"

    def skip(self, stage: str, reason: str) -> Inconclusive:
        """Note that a stage was left out, and give what to raise if that ends the trial."""
        self.evidence["skipped"].append({"stage": stage, "reason": reason})
        return Inconclusive(reason)

    def _compare(self, candidates: Mapping[str, Candidate], finish_by: float) -> list[Round]:
        """Start the children, and time the selection's rounds."""
        selection_turns = len(_BASELINES) + len(candidates)
        validation_turns = len(_BASELINES) + 1
        least_seconds = self._stage_seconds(selection_turns, TICK_SECONDS)
        with self._stage("selection", f"Comparing {len(candidates)} candidates", least_seconds):
            self._bench.start([Candidate(), *candidates.values()])
            self._bench.start_workloads(self._level.problems)
            self._fit_windows(selection_turns + validation_turns, finish_by)
            reserved_seconds = self._level.reserve * (self._deadline - time.monotonic())
            return self._rounds("selection", candidates, self._deadline - reserved_seconds)

    def _validation_rounds(self, winner: Candidate) -> list[Round]:
        with self._stage("validation", f"Validating {winner.name}", 0):
            return self._rounds("validation", {winner.name: winner}, self._deadline)

    def _slowdown_rounds(self) -> list[Round]:
        """More rounds without a candidate, if there is time. They only narrow an interval."""
        try:
            with self._stage("slowdown", "Measuring the slowdown", 0):
                return self._rounds("slowdown", {}, self._deadline)
        except Inconclusive as why:
            if isinstance(why.__cause__, ChildFailed):
                raise
            return []

    @contextmanager
    def _stage(self, name: str, text: str, least_seconds: float) -> Iterator[None]:
        """Announce a stage. It is skipped, as Inconclusive, if time runs out or a child fails."""
        try:
            if time.monotonic() + least_seconds > self._deadline:
                raise TimeoutError
            self._progress(text)
            yield
        except TimeoutError:
            raise self.skip(name, f"too little time for the {name} stage") from None
        except ChildFailed as error:
            raise self.skip(name, str(error)) from error

    def _stage_seconds(self, turns_per_round: int, window_seconds: float) -> float:
        windows = self._level.rounds * turns_per_round * len(self._level.problems)
        return windows * (window_seconds + _CHANGEOVER_SECONDS)

    def _fit_windows(self, turns_per_round: int, finish_by: float) -> None:
        """Set the windows' length, in whole ticks so that each holds as many as the next."""
        left_seconds = finish_by - time.monotonic()
        ticks = max(1, round(self._level.window / TICK_SECONDS))
        while (
            ticks > 1 and self._stage_seconds(turns_per_round, ticks * TICK_SECONDS) > left_seconds
        ):
            ticks -= 1
        self._window_seconds = ticks * TICK_SECONDS
        self.evidence["window_seconds"] = self._window_seconds

    def _rounds(self, stage: str, candidates: Mapping[str, Candidate], until: float) -> list[Round]:
        """All the level's rounds, or TimeoutError as soon as they cannot be finished."""
        samplers = _BASELINES | dict(candidates)
        level, window_seconds = self._level, self._window_seconds
        round_seconds = self._stage_seconds(len(samplers), window_seconds) / level.rounds
        rounds: list[Round] = []
        while len(rounds) < level.rounds:
            if time.monotonic() + (level.rounds - len(rounds)) * round_seconds > until:
                raise TimeoutError
            timings = {}
            for name in random.sample(list(samplers), len(samplers)):
                timings[name] = self._bench.time(samplers[name], level.problems, window_seconds)
            rounds.append(timings)
        self.evidence["rounds"][stage] = rounds
        return rounds

    def _note_slowdown(self, rounds: Sequence[Round], name: str) -> None:
        self.evidence["slowdown"] = MeasuredSlowdown(
            settings=name,
            interval_seconds=self._bench.interval_seconds(name),
            workloads={one: slowdown(rounds, name, one) for one in self._level.problems},
        )


def scaled_slowdowns(
    measured: Slowdown | None, intervals_seconds: Iterable[float]
) -> list[Slowdown]:
    """The slowdown at each interval that is longer than the measured one."""
    if measured is None:
        return []
    slowdowns = []
    for seconds in sorted(set(intervals_seconds)):
        share = measured["interval_seconds"] / seconds
        if share < 1:
            workloads = {name: scaled(one, share) for name, one in measured["workloads"].items()}
            slowdowns.append(Slowdown(interval_seconds=seconds, workloads=workloads))
    return slowdowns


def finest_interval_seconds(probes: Probes | None, allowed_cores: float) -> float | None:
    """The shortest interval, in tenths of a second, at which ticks fit the budget and the clock."""
    if probes is None or probes["tick_cpu_seconds"] is None or allowed_cores <= 0:
        return None
    by_budget_seconds = probes["tick_cpu_seconds"] / allowed_cores
    by_clock_seconds = sum(one["wall_seconds"] for one in probes["collectors"] if not one["slow"])
    return max(1, math.ceil(10 * max(by_budget_seconds, by_clock_seconds))) / 10
