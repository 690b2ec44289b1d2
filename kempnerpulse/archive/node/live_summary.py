"""A journal that is still growing, summarised without reading it from the start each time."""

from __future__ import annotations

import time

from kempnerpulse.archive.jobfile.journal_reader import JournalContents
from kempnerpulse.core.job import Job
from kempnerpulse.summary.model import Part
from kempnerpulse.summary.node import NodeFacts, NodeTotals
from kempnerpulse.summary.series import Span

_ROOM = 1.25  # Trends are cut for a span this much longer; beyond it, they are cut afresh.


class LiveSummary:
    def __init__(self, path: str) -> None:
        self._path = path
        self._known: tuple[JournalContents, NodeTotals, Span] | None = None

    def catch_up(self) -> tuple[Job, Part]:
        """The run until its latest sample."""
        with open(self._path, "rb") as journal:
            if self._known:
                contents, totals, span = self._known
                layout = _layout(contents)
                contents.advance(journal)
                if layout != _layout(contents) or _sampled(contents)[1] > span.last:
                    self._known = None
            if self._known is None:
                contents = JournalContents(journal)
                first, last = _sampled(contents)
                gap_seconds = contents.latest["host"]["longest_gap_seconds"]
                span = Span(first, first + (last - first) * _ROOM, gap_seconds)
                totals = NodeTotals(_facts(contents), span)
                self._known = contents, totals, span
            totals.facts = _facts(contents)
            contents.outline(totals)
            for stream, block in contents.blocks():
                contents.feed(totals, stream, block)
        job = contents.latest["run"]["job"].copy()
        job["end_unix_seconds"] = totals.facts.end_unix_seconds
        job["elapsed_seconds"] = job["end_unix_seconds"] - job["start_unix_seconds"]
        part, now = totals.part(), _sampled(contents)[1]
        for trend in part["node"]["trends"].values():
            del trend[span.parts_until(now) :]
        return job, part


def _layout(contents: JournalContents) -> list[object]:
    return [contents.latest.get(kind) for kind in ("host", "gpu", "allocation")]


def _sampled(contents: JournalContents) -> tuple[float, float]:
    return contents.sampled_span(time.time())


def _facts(contents: JournalContents) -> NodeFacts:
    run = contents.latest["run"]
    start = run["job"]["start_unix_seconds"]
    end = max(start, _sampled(contents)[1])
    return contents.facts(NodeFacts(run["node"], start, end, run["cpus"], run["gpus"]))
