"""What the sampler itself costs, kept within the site's budget."""

from __future__ import annotations

import math

from .cadence import Cadence

_START_UP_SECONDS = 2.0  # Slurm is still building the cgroup, and ticks are close together.
_SHORTEST_WINDOW_SECONDS = 3.0
# The surveys' share of the budget: at first, at least, and at most together with the rest.
_FIRST_SPARE, _LEAST_SPARE, _MOST_USED = 0.5, 0.1, 0.8
_ROOM_TO_RECOVER = 4  # Halving the interval doubles the cost, which must still fit easily.


class Overhead:
    """Counts ticks, and slows the cadence down while the sampler uses too much CPU time."""

    def __init__(self, cadence: Cadence, budget_fraction: float) -> None:
        self.ticks = self.missed_ticks = 0
        self.slowed = False
        self._cadence, self._budget_fraction = cadence, budget_fraction
        self._spare_share = _FIRST_SPARE
        self._grid = math.nan, 0  # The last tick's interval, and its number on that grid.
        self._window: tuple[float, float] | None = None  # The clock and our CPU time at its start.

    def count(self, now: float, gpus_behind: bool = False) -> None:
        """Count a sample, and the ticks that went by since the last without one."""
        interval = self._cadence.interval_seconds()
        number = int((now - self._cadence.origin) / interval)
        if interval == self._grid[0] and number > self._grid[1]:
            self.missed_ticks += number - self._grid[1] - 1 + gpus_behind
        self._grid = interval, number
        self.ticks += 1

    def spare_cores(self, job_cpus: int) -> float:
        """How much of a CPU the ticks leave of the budget, for the surveys."""
        return self._spare_share * self._budget_fraction * job_cpus

    def due(self, now: float) -> bool:
        """Whether enough time has passed to judge the sampler's cost."""
        if self._window is None:
            return now - self._cadence.origin >= _START_UP_SECONDS
        return now - self._window[0] >= max(_SHORTEST_WINDOW_SECONDS, 1.9 * self._grid[0])

    def judge(self, now: float, cpu_seconds: float, job_cpus: int) -> bool:
        """Close one window and open the next. True if the sampler has just slowed down."""
        before, self._window = self._window, (now, cpu_seconds)
        if before is None:
            return False
        then, cpu_seconds_then = before
        used = cpu_seconds - cpu_seconds_then
        allowed = self._budget_fraction * job_cpus * (now - then)
        if allowed:
            self._spare_share = max(_LEAST_SPARE, _MOST_USED - used / allowed)
        if used > allowed and self._cadence.slow_down():
            self.slowed = True
            return True
        if used * _ROOM_TO_RECOVER < allowed:
            self._cadence.speed_up()
        return False
