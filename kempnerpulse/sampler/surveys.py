"""Running the surveys. Each has a thread of its own, since its reads may block or take long."""

from __future__ import annotations

import math
import threading
import time
from typing import TYPE_CHECKING

from kempnerpulse.sources.host import registry
from kempnerpulse.sources.host.collector import Roots, Survey
from kempnerpulse.sources.host.scope import JobScope

from .declarations import stream_event, table_event
from .gaps import Gaps
from .journal import Journal

if TYPE_CHECKING:
    from .resume.earlier import Earlier

STUCK = "a read of the kernel's files did not return"

_STUCK_SECONDS = 10.0
_LAST_WAIT_SECONDS = 0.5
_CREDIT_SECONDS = 0.05  # The CPU time that a survey may use ahead of its share of the budget.


class _SurveyThread:
    """Reads one survey whenever it is asked to, and writes the reading to the journal."""

    def __init__(self, name: str, survey: Survey, journal: Journal) -> None:
        self.survey = survey
        self.cpu_seconds = 0.0
        self.continued = False  # An earlier sampler has written readings.
        self._journal = journal
        self._gaps = Gaps(journal, name)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._asked = threading.Event()
        self._lock = threading.Lock()  # For the gaps and the journal. No read is made under it.
        self._reading_since = math.inf
        self._last = False
        self._closed = False
        self._measured = False
        self._allowed_cpu_seconds = _CREDIT_SECONDS
        self._asked_at = time.monotonic()
        self._first_asked = 0.0, 0.0  # On both clocks.

    def ask(self, cores: float) -> None:
        """Have it read, unless that would take more than `cores` on average."""
        now = time.monotonic()
        earned = self._allowed_cpu_seconds + cores * (now - self._asked_at)
        self._allowed_cpu_seconds = min(earned, self.cpu_seconds + _CREDIT_SECONDS)
        self._asked_at = now
        if now - self._reading_since > _STUCK_SECONDS:
            with self._lock:
                self._gaps.failed(STUCK)
        elif self.used_cpu_seconds() <= self._allowed_cpu_seconds:
            if not self._first_asked[0]:
                self._first_asked = now, time.time()
                self._start()
            self._asked.set()

    def used_cpu_seconds(self) -> float:
        if self._thread.ident is None or not self._thread.is_alive():
            return self.cpu_seconds
        return time.clock_gettime(time.pthread_getcpuclockid(self._thread.ident))

    def ask_last(self) -> None:
        self._last = True
        self._asked.set()

    def close(self, deadline: float) -> None:
        """Wait for the last reading until a time on the monotonic clock."""
        if self._thread.is_alive():
            self._thread.join(max(0.0, deadline - time.monotonic()))
        with self._lock:
            if self._thread.is_alive():
                if time.monotonic() - self._reading_since > 2 * _LAST_WAIT_SECONDS:
                    self._gaps.failed(STUCK)
                self._write_rows(last=True)
            self._gaps.close()
            self._closed = True

    def _start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError as error:  # The node is out of threads or memory.
            self._gaps.failed(error)

    def _serve(self) -> None:
        last = False
        while not last and self._asked.wait():
            self._asked.clear()
            last = self._last
            self._reading_since = time.monotonic()
            try:
                self._record((self._reading_since, time.time()), last)
            except Exception as error:
                with self._lock:
                    self._gaps.failed(error)
            self._reading_since = math.inf
            self.cpu_seconds = time.thread_time()

    def _record(self, times: tuple[float, float], last: bool) -> None:
        values = self.survey.read()
        with self._lock:
            if self._closed:
                return
            if not all(map(math.isnan, values)):
                if not self._measured:
                    self._begin()
                self._journal.row(self.survey.stream.number, (*times, *values))
            self._write_rows(last)
            self._gaps.succeeded()

    def _begin(self) -> None:
        """Declare the stream and the table. A node with nothing to read is spared them."""
        self._measured = True
        survey = self.survey
        metrics = [metric._replace(slow=True) for metric in survey.stream.metrics]
        self._journal.declare(stream_event(survey.stream, metrics, [survey.entity]))
        if survey.table:
            self._journal.declare(table_event(survey.table))
        if survey.from_zero and not self.continued:
            zeros = (0.0 if metric.kind == "counter" else math.nan for metric in metrics)
            self._journal.row(survey.stream.number, (*self._first_asked, *zeros))

    def _write_rows(self, last: bool) -> None:
        if self._measured and self.survey.table and (rows := self.survey.rows(last)):
            self._journal.event({"kind": "rows", "table": self.survey.table.name, "rows": rows})


class Surveys:
    """All of the registry's surveys. Nothing here waits for one, except briefly at the end."""

    def __init__(self, journal: Journal, job: JobScope, roots: Roots) -> None:
        self._threads = {
            name: _SurveyThread(name, registry.open_survey(name, job, roots), journal)
            for name in registry.SURVEYS
        }

    @property
    def seconds(self) -> dict[str, float]:
        """The CPU time that each has used for its finished readings."""
        return {name: round(thread.cpu_seconds, 6) for name, thread in self._threads.items()}

    def used_cpu_seconds(self) -> float:
        """What all have used so far, with any reading that is under way."""
        return sum(thread.used_cpu_seconds() for thread in self._threads.values())

    def carry_on(self, earlier: Earlier) -> None:
        """Go on from the totals of the run's earlier samplers."""
        for thread in self._threads.values():
            survey = thread.survey
            if values := earlier.last_values(survey.stream.number):
                survey.carry_on(values, earlier.rows(survey.table.name) if survey.table else ())
                thread.continued = True

    def ask(self, cores: float) -> None:
        """Have each read, as far as they can within `cores` of CPU on average."""
        for thread in self._threads.values():
            thread.ask(cores / len(self._threads))

    def close(self) -> None:
        for thread in self._threads.values():
            thread.ask_last()
        deadline = time.monotonic() + _LAST_WAIT_SECONDS
        for thread in self._threads.values():
            thread.close(deadline)
