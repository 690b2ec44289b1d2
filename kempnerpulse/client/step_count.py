"""Counting the steps of a counter that may start again, as with each epoch.

Only the program can do this, since it sends its sampler just one of many quick steps.
"""

from __future__ import annotations

_MOST_PHASES = 64


class StepCount:
    """Turns one process's step numbers into a number that never falls."""

    def __init__(self) -> None:
        self._total = 0
        self._last: int | None = None
        self._stride = 1
        self._last_by_phase: dict[str, int] = {}

    def total(self, step: int, phase: str) -> int:
        """The first step, plus all steps that have been taken since."""
        self._total += step if self._last is None else self._taken(step, self._last, phase)
        self._last = step
        if phase in self._last_by_phase or len(self._last_by_phase) < _MOST_PHASES:
            self._last_by_phase[phase] = step
        return self._total

    def _taken(self, step: int, last: int, phase: str) -> int:
        """Phases may share one counter or each have their own, so the smaller rise counts."""
        own_last = self._last_by_phase.get(phase, last)
        if step == last and step != own_last + 1 and step >= own_last:
            return 0
        if rises := [step - before for before in (last, own_last) if step > before]:
            self._stride = min(rises)
            return self._stride
        if step == own_last:
            return 0 if step else 1  # A phase goes on where it stood, or has a single step.
        # A program that names every tenth step names 10 first. More is a return to a checkpoint.
        return step if 0 < step <= self._stride else 1
