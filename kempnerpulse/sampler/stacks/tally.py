"""Adds up a run's looks into a recording whose size is bounded."""

from __future__ import annotations

from collections import Counter

from kempnerpulse.sources.stacks import problems
from kempnerpulse.sources.stacks.encoding import TooLarge, encode
from kempnerpulse.sources.stacks.model import (
    ELIDED,
    Look,
    Outline,
    Sample,
    StackRecording,
    own_frame,
)

_MOST_SAMPLES = 2000  # Of different ones.
_LATEST_LOOKS = 4  # The very last may have caught the job while it was being killed.
_MOST_EARLIER_LOOKS = 40  # At least half as many stay, so a tenth of the run has two.
_MOST_PROBLEMS = 4
_PASSING = (problems.TOO_SHORT, problems.NO_PYTHON)  # The next look may prove these wrong.


class Tally:
    """The looks so far. It may go on from the recording of an earlier recorder."""

    def __init__(self, node: str, earlier: StackRecording | None = None) -> None:
        earlier = earlier or StackRecording(Outline(node, 0, (), 0.0), (), {})
        self._node = node
        self._looks_taken = earlier.outline.looks_taken
        self._earlier_cpu_seconds = earlier.outline.cpu_seconds
        self._problems = [one for one in earlier.outline.problems if one not in _PASSING]
        self._earlier = list(earlier.looks[:-_LATEST_LOOKS])
        self._latest = list(earlier.looks[-_LATEST_LOOKS:])
        self._counts = Counter(earlier.counts)

    @property
    def is_empty(self) -> bool:
        """Whether no look has been added."""
        return not self._latest

    def add(self, look: Look) -> None:
        """Count a look."""
        self._looks_taken += any(process.threads for process in look.processes)
        for process in look.processes:
            for at, thread in enumerate(process.threads):
                if at == 0 or thread.running:  # Most other threads only ever wait.
                    self._counts[Sample(process.role, at == 0, thread.running, thread.stack)] += 1
        if len(self._counts) > _MOST_SAMPLES:
            self._fold_rare(_MOST_SAMPLES // 2)
        self._note_lasting_problems(look)
        self._latest.append(look)
        if len(self._latest) > _LATEST_LOOKS:
            self._earlier.append(_main_threads_only(self._latest.pop(0)))
        if len(self._earlier) > _MOST_EARLIER_LOOKS:
            self._drop_closest_look()

    def encoded(self, cpu_seconds: float) -> bytes:
        """The recording as bytes. Whatever does not fit is given up, the least telling first."""
        while True:
            try:
                return encode(self._recording(cpu_seconds))
            except TooLarge:
                if self._earlier or len(self._counts) > 100:
                    del self._earlier[::2]
                    self._fold_rare(len(self._counts) // 4)
                elif self._latest:
                    del self._latest[0]
                else:
                    self._fold_rare(0)
                    self._note(problems.TOO_LARGE)

    def _recording(self, cpu_seconds: float) -> StackRecording:
        said = self._problems
        if not self._looks_taken and not said and self.is_empty:
            said = [problems.TOO_SHORT]
        elif not self._looks_taken and not said:
            last = self._latest[-1].processes
            said = [next((one.problem for one in last if one.problem), problems.NO_PYTHON)]
        cpu_seconds = round(self._earlier_cpu_seconds + cpu_seconds, 3)
        outline = Outline(self._node, self._looks_taken, tuple(said), cpu_seconds)
        return StackRecording(outline, (*self._earlier, *self._latest), self._counts)

    def _note_lasting_problems(self, look: Look) -> None:
        """Keep what went wrong twice in a row. Once may be a process that was just starting."""
        before = {(p.pid, p.problem) for last in self._latest[-1:] for p in last.processes}
        for process in look.processes:
            if process.problem and (process.pid, process.problem) in before:
                self._note(process.problem)

    def _note(self, problem: str) -> None:
        if problem not in self._problems and len(self._problems) < _MOST_PROBLEMS:
            self._problems.append(problem)

    def _drop_closest_look(self) -> None:
        """Drop the earlier look that leaves the shortest gap, so that the rest stay spread."""
        times = [look.unix_seconds for look in self._earlier]
        del self._earlier[min(range(1, len(times) - 1), key=lambda i: times[i + 1] - times[i - 1])]

    def _fold_rare(self, keep: int) -> None:
        """Leave at most half as many again as `keep` different samples, and the same total.

        The rarer ones first lose their calls into libraries, and then their whole stack.
        """
        for sample, count in self._counts.most_common()[keep:]:
            if sample.stack and (depth := sample.stack.index(own_frame(sample.stack))) > 1:
                self._move(sample, sample._replace(stack=(ELIDED, *sample.stack[depth:])), count)
        for sample, count in self._counts.most_common()[keep * 3 // 2 :]:
            self._move(sample, sample._replace(stack=()), count)

    def _move(self, source: Sample, target: Sample, count: int) -> None:
        self._counts[source] -= count
        self._counts[target] += count
        if not self._counts[source]:
            del self._counts[source]


def _main_threads_only(look: Look) -> Look:
    processes = (process._replace(threads=process.threads[:1]) for process in look.processes)
    return look._replace(processes=tuple(processes))
