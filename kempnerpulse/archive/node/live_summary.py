"""A journal that is still growing, summarised without reading it from the start each time."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from kempnerpulse.archive.jobfile.journal_reader import JournalContents
from kempnerpulse.archive.store.node_files import RunNow
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import Job
from kempnerpulse.sampler.events import RunEvent
from kempnerpulse.summary.model import NodeSummary, Part
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.recent import RecentTotals
from kempnerpulse.summary.series import Span

from .run_now import run_now

_ROOM = 1.25  # Trends are cut for a span this much longer; beyond it, they are cut afresh.


class _SoFar(NamedTuple):
    contents: JournalContents
    totals: NodeTotals
    recent: RecentTotals
    span: Span


class LiveSummary:
    """Follows the journal of one running job on this node."""

    def __init__(self, path: str, settings: Settings | None = None, reserved: bool = True) -> None:
        """The CPUs are not `reserved` for a command of `kpulse run`."""
        self._reserved = reserved
        self._path = path
        self._settings = settings or Settings()
        self._so_far: _SoFar | None = None
        self._before: NodeSummary | None = None
        self.now: RunNow | None = None  # As of the last `catch_up`, once there are two samples.

    def catch_up(self) -> tuple[Job, Part]:
        """The run, and this node's part of its summary, until the latest sample."""
        with open(self._path, "rb") as journal:
            self._so_far = self._continue(journal) or _from_the_start(journal, self._settings)
            contents, totals, recent, span = self._so_far
            totals.facts = replace(_facts(contents), reserved=self._reserved)
            contents.outline(totals)
            for block in contents.blocks():
                totals.add(block, contents.to_unix_seconds)
                recent.add(block, contents.to_unix_seconds)
        job = _run(contents)["job"].copy()
        job["end_unix_seconds"] = totals.facts.end_unix_seconds
        job["elapsed_seconds"] = job["end_unix_seconds"] - job["start_unix_seconds"]
        part = totals.part()
        for trend in part["node"]["trends"].values():
            del trend[span.parts_until(_last_sampled(contents)) :]
        node = part["node"]
        if latest := recent.recent(node["progress"] and node["progress"]["last_rise_unix_seconds"]):
            interval_seconds = self._settings.sampler.live_interval_seconds
            self.now = run_now(job, node, self._before, latest, interval_seconds)
        self._before = node
        return job, part

    def _continue(self, journal: BinaryIO) -> _SoFar | None:
        """What is known, with the journal's new events. None if its totals no longer fit."""
        if self._so_far is None:
            return None
        contents = self._so_far.contents
        before = _declarations(contents)
        contents.advance(journal)
        if before != _declarations(contents) or _last_sampled(contents) > self._so_far.span.last:
            return None
        return self._so_far


def _from_the_start(journal: BinaryIO, settings: Settings) -> _SoFar:
    contents = JournalContents(journal)
    if contents.host is None:
        raise KpulseError("its journal has no samples yet")
    first, last = contents.sampled_span(time.time())
    span = Span(first, first + (last - first) * _ROOM, contents.longest_gap_seconds)
    facts = _facts(contents)
    window_seconds = 2 * settings.sampler.live_interval_seconds
    recent = RecentTotals(facts, span, window_seconds, settings.findings.spin_power_fraction)
    return _SoFar(contents, NodeTotals(facts, span), recent, span)


def _declarations(contents: JournalContents) -> list[object]:
    return [contents.host, contents.gpu, contents.allocation, contents.layouts.copy()]


def _last_sampled(contents: JournalContents) -> float:
    return contents.sampled_span(time.time())[1]


def _run(contents: JournalContents) -> RunEvent:
    if contents.run is None:
        raise KpulseError("its journal names no job")
    return contents.run


def _facts(contents: JournalContents) -> NodeFacts:
    run = _run(contents)
    start = run["job"]["start_unix_seconds"]
    end = max(start, _last_sampled(contents))
    return contents.facts(NodeFacts(run["node"], start, end, run["cpus"], run["gpus"]))
