"""A job's part of one of the node's RAPL counters."""

from __future__ import annotations

import numpy as np

from .model import MeterReading
from .series import Array, Bins, Intervals, Span, crossing


class _Energy:
    """Joules, and the time that they cover, by the hour."""

    def __init__(self, span: Span) -> None:
        self.joules = span.hours()
        self.seconds = span.hours()
        self.intervals = Intervals()
        self.node_joules = 0.0
        self._span = span

    def add(self, starts: Array, ends: Array, node_joules: Array, own_joules: Array) -> None:
        # Over an outage the total stands still if the counter may have wrapped more than once.
        unknown = crossing(self._span.outages, starts, ends) & (node_joules <= 0)
        self.joules.add(starts, ends, np.where(unknown, np.nan, own_joules))
        self.seconds.add(starts, ends, np.where(unknown, np.nan, ends - starts))
        self.node_joules += float(node_joules.sum())


class RaplShare:
    """The job's part of one node-wide energy counter. All jobs' parts never exceed the whole.

    Idle power is shared by the CPUs reserved, and the rest by the CPU time used. Where either is
    not known at all, everything is shared by the CPUs reserved.
    """

    def __init__(
        self, span: Span, node_share: float | None, node_cpus: int | None, idle_watts: float | None
    ) -> None:
        self._node_share = node_share
        self._node_cpus = node_cpus or 1
        self._idle_watts = idle_watts
        self._by_use = _Energy(span)
        self._by_reservation = _Energy(span)

    @property
    def joules(self) -> Bins:
        """The job's energy."""
        return self._energy.joules

    @property
    def metered_seconds(self) -> Bins:
        """The time that `joules` covers."""
        return self._energy.seconds

    @property
    def of_node(self) -> MeterReading | None:
        """The counter's own mean power, before it is shared out."""
        seconds = self.metered_seconds.total
        return (
            {"watts": self._energy.node_joules / seconds, "seconds": seconds} if seconds else None
        )

    @property
    def _energy(self) -> _Energy:
        return self._by_use if self._by_use.joules.measured else self._by_reservation

    def add(self, times: Array, joules: Array, job_cpu: Array, node_cpu: Array) -> None:
        """Take in the next rows of the counter, and of the job's and the node's CPU time."""
        share = self._node_share
        if share is None or (share < 1 and self._idle_watts is not None):
            self._add_by_use(times, joules, job_cpu, node_cpu)
        if share is not None and not self._by_use.joules.measured:
            energy = self._by_reservation
            (starts, before), (ends, after) = energy.intervals(~np.isnan(joules), times, joules)
            energy.add(starts, ends, after - before, (after - before) * share)

    def add_joules(self, starts: Array, ends: Array, joules: Array) -> None:
        """Take in the node's energy over intervals, from a meter that has no counter."""
        if self._node_share is not None:
            self._by_reservation.add(starts, ends, joules, joules * self._node_share)

    def _add_by_use(self, times: Array, joules: Array, job_cpu: Array, node_cpu: Array) -> None:
        # Both are counters, so the next row that has both covers a time in which one was missing.
        known = ~np.isnan(joules) & ~np.isnan(job_cpu)
        before, after = self._by_use.intervals(known, times, joules, job_cpu, node_cpu)
        seconds, node_joules, used, node_used = after - before
        reserved: Array | float | None = self._node_share
        if reserved is None:
            reserved = _share(used, seconds * self._node_cpus)
        # Until idle power is known, no energy can be told apart as caused by work.
        idle = node_joules
        if self._idle_watts is not None:
            idle = np.minimum(node_joules, self._idle_watts * seconds)
        own = idle * reserved + (node_joules - idle) * _share(used, node_used)
        self._by_use.add(before[0], after[0], node_joules, own)


def _share(part: Array, total: Array) -> Array:
    return np.clip(part / np.where(total > 0, total, np.inf), 0, 1)
