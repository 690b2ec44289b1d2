"""When a GPU or a node worked, and when it did not. Only sampled time counts as either."""

from __future__ import annotations

import math

import numpy as np

from .gpu_model import Activity
from .series import Array, Intervals, Span

_PEAK_WINDOW_SECONDS = 9.5  # A tick of the late cadence, so that early and late peaks compare.
_STAGES = 16


class ActivityTotals:
    """Adds up active time, idle time at both ends, and the pauses in between."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._seconds = self._active_seconds = 0.0
        self._lead_seconds: float | None = None
        self._rested_at = 0.0, 0.0  # The last activity's end, in sampled and in Unix seconds.
        self._pauses, self._longest_pause = 0, (0.0, 0.0)

    def add(self, starts: Array, ends: Array, active: Array) -> None:
        seconds = np.where(self._span.gaps(starts, ends), 0, ends - starts)
        clock = self._seconds + np.concatenate([[0], np.cumsum(seconds)])
        self._seconds = float(clock[-1])
        if not len(at := np.flatnonzero(active)):
            return
        self._active_seconds += float(seconds[at].sum())
        pauses = clock[at] - np.concatenate([[self._rested_at[0]], clock[at + 1][:-1]])
        began = np.concatenate([[self._rested_at[1]], ends[at][:-1]])
        if self._lead_seconds is None:
            self._lead_seconds, pauses[0] = float(pauses[0]), 0
        self._pauses += int((pauses > 0).sum())
        longest = pauses.argmax()
        self._longest_pause = max(self._longest_pause, (pauses[longest], began[longest]))
        self._rested_at = float(clock[at[-1] + 1]), float(ends[at[-1]])

    def summary(self) -> Activity | None:
        if not self._seconds:
            return None
        lead = self._seconds if self._lead_seconds is None else self._lead_seconds
        longest, began = self._longest_pause
        return Activity(
            active_seconds=round(self._active_seconds, 3),
            idle_start_seconds=round(lead, 3),
            idle_tail_seconds=round(self._seconds - self._rested_at[0], 3),
            pauses=self._pauses,
            longest_pause_seconds=round(float(longest), 3),
            longest_pause_unix_seconds=round(float(began), 3) if longest else None,
        )


class GaugeActivity(ActivityTotals):
    """The activity of a gauge, which is active while it reads at least some value."""

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._intervals = Intervals()

    def add_readings(self, times: Array, values: Array, least: float) -> None:
        (starts, _), (ends, readings) = self._intervals(~np.isnan(values), times, values)
        self.add(starts, ends, np.round(readings, 4) >= least)


class StagePeaks:
    """A gauge's highest reading in each of a few equal parts of the span."""

    def __init__(self, span: Span) -> None:
        self._starts = np.linspace(span.first, span.last, _STAGES, endpoint=False)
        self._peaks = np.full(_STAGES, np.nan)
        self._stages_begun = 0  # The span of a running job reaches into the future.

    def add(self, times: Array, values: Array) -> None:
        stages = np.searchsorted(self._starts[1:], times)
        firsts = np.flatnonzero(np.diff(stages, prepend=-1))
        np.fmax.at(self._peaks, stages[firsts], np.fmax.reduceat(values, firsts))
        self._stages_begun = int(stages.max(initial=self._stages_begun - 1)) + 1

    def peaks(self) -> list[float | None]:
        """The peak of each stage so far. The list is empty if there was no reading at all."""
        if np.isnan(self._peaks).all():
            return []
        begun = self._peaks[: self._stages_begun]
        return [None if math.isnan(peak) else float(peak) for peak in begun]


class PeakRate:
    """A counter's highest rate over about ten seconds. Shorter windows show only jitter."""

    def __init__(self) -> None:
        self._recent = np.empty((2, 0))
        self._peak = -math.inf

    def add(self, times: Array, counter: Array) -> None:
        times, counter = rows = np.concatenate([self._recent, [times, counter]], axis=1)
        firsts = np.searchsorted(times, times - _PEAK_WINDOW_SECONDS, "right") - 1
        whole = firsts >= 0
        if whole.any():
            firsts = firsts[whole]
            rates = (counter[whole] - counter[firsts]) / (times[whole] - times[firsts])
            self._peak, rows = max(self._peak, float(rates.max())), rows[:, firsts[-1] :]
        self._recent = rows

    @property
    def peak(self) -> float | None:
        if self._peak > -math.inf:
            return round(self._peak, 3)
        times, counter = self._recent
        if len(times) and times[-1] - times[0] >= 1:
            return round(float((counter[-1] - counter[0]) / (times[-1] - times[0])), 3)
        return None
