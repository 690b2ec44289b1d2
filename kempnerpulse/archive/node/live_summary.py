"""A journal that is still growing, summarised without reading it from the start each time."""

from __future__ import annotations

import time

from kempnerpulse.archive.jobfile.journal_reader import Replay
from kempnerpulse.core.job import Job
from kempnerpulse.summary.model import Part
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.series import Span

_ROOM = 1.25  # Trends are cut for a span this much longer; beyond it, they are cut afresh.


class Follower:
    def __init__(self, path: str) -> None:
        self._path = path
        self._known: tuple[Replay, NodeTotals, Span] | None = None

    def catch_up(self) -> tuple[Job, Part]:
        """The run until its latest sample."""
        with open(self._path, "rb") as journal:
            if self._known:
                replay, totals, span = self._known
                layout = _layout(replay)
                replay.advance(journal)
                if layout != _layout(replay) or _sampled(replay)[1] > span.last:
                    self._known = None
            if self._known is None:
                replay = Replay(journal)
                first, last = _sampled(replay)
                gap_seconds = replay.latest["host"]["longest_gap_seconds"]
                span = Span(first, first + (last - first) * _ROOM, gap_seconds)
                totals = NodeTotals(_facts(replay), span)
                self._known = replay, totals, span
            totals.facts = _facts(replay)
            replay.outline(totals)
            for stream, block in replay.blocks():
                replay.feed(totals, stream, block)
        job = replay.latest["run"]["job"].copy()
        job["end_unix_seconds"] = totals.facts.end_unix_seconds
        job["elapsed_seconds"] = job["end_unix_seconds"] - job["start_unix_seconds"]
        part, now = totals.part(), _sampled(replay)[1]
        for trend in part["node"]["trends"].values():
            del trend[span.parts_until(now) :]
        return job, part


def _layout(replay: Replay) -> list[object]:
    return [replay.latest.get(kind) for kind in ("host", "gpu", "allocation")]


def _sampled(replay: Replay) -> tuple[float, float]:
    return replay.sampled_span(time.time())


def _facts(replay: Replay) -> NodeFacts:
    run = replay.latest["run"]
    start = run["job"]["start_unix_seconds"]
    end = max(start, _sampled(replay)[1])
    return replay.facts(NodeFacts(run["node"], start, end, run["cpus"], run["gpus"]))
